// Rows whose classes depend on each other through a hidden state, and the two sweeps that sum it out.
//
// A linked row has K + M + M K entries in its table: the log density of its cells in each component, the probability
// of each state if the row is its unit's first, and that of each component given each state.
#pragma once

#include "graph.hpp"
#include "kernels.hpp"

namespace bayesmix {

using Values = std::span<const double>;

enum class Coupling {
    Chain,  // the state is the component of the row before
    Nest,   // all rows of a unit have one state
};

// The rows in order, unit after unit. The caller owns the arrays.
struct Links {
    Links(Coupling coupling, std::size_t n_components, std::size_t n_states, std::span<const Id> slot, Values first,
          Values copies, std::size_t n_slots);

    std::size_t n_entries() const { return n_components + n_states * (1 + n_components); }

    Coupling coupling;
    std::size_t n_components, n_states;
    std::span<const Id> slot;         // where each row lies in the tiles
    Values first;                     // whether it starts a unit
    Values copies;                    // how often its cells count within the unit; in a chain, 0 or 1
    std::vector<std::size_t> bounds;  // of stretches of whole units, which threads may take apart
};

// What the sweeps leave in place of each entry.
enum class Wanted {
    Slopes,         // the derivative of the unit's log-likelihood
    Probabilities,  // the posterior probability of that component, first state or pair
};

// `table` is [tiles, entries + 1, tile_rows], with each row's densities as their softmax, and last their logsumexp.
// That last becomes the row's log-likelihood given the rows before it. `before` and `after` [M] are the logs of what
// the unit's earlier and later rows say of the state, and become the same for the rows that follow and precede these.
void smooth(const Links& links, std::size_t begin, std::size_t end, Wanted wanted, double* table,
            std::span<double> before, std::span<double> after, std::vector<double>& scratch);

}  // namespace bayesmix
