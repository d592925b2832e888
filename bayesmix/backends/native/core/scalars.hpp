// The work that is not done for each row, in batches of one operation whose results lie side by side.
#pragma once

#include "graph.hpp"
#include "kernels.hpp"

namespace bayesmix {

class Scalars {
public:
    Scalars() = default;

    // Schedules these nodes, which are in the graph's order. Each is given the next free slot among `n_slots` values.
    Scalars(const Graph& graph, const Ids& nodes, Ids& slots, Id& n_slots);

    void run(double* values, std::vector<double>& scratch, const Kernels& kernels) const;

    std::size_t work() const { return places_.size(); }

private:
    struct Batch {
        Op op;
        Id result, count;
        Id n_terms, width;  // of each dot product or entry; the columns of a matrix product
        Id places;          // where the slots of its operands begin
    };

    std::vector<Batch> batches_;
    Ids places_;
    std::size_t scratch_size_ = 3 * tile_rows;
};

}  // namespace bayesmix
