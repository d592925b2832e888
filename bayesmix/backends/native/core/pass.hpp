// Running a tape over a table of rows.
#pragma once

#include <list>
#include <memory>
#include <string>

#include "links.hpp"
#include "tape.hpp"
#include "team.hpp"

namespace bayesmix {

// The instruction sets that this processor has, widest first. The first is used unless another is chosen.
std::vector<const Kernels*> supported_kernels();
void choose_kernels(const std::string& name);
const Kernels& kernels();

// Rows in tiles, which the caller owns. Each tile belongs to one group.
struct Rows {
    struct Chunk {
        std::size_t group, first, end;
    };

    Rows(std::size_t n_features, Values features, Values weight, Values label, const Ids& group,
         std::size_t n_group_inputs, Values group_inputs);

    std::size_t n_tiles, n_features, n_group_inputs;
    Values features;      // [tiles, features, tile_rows]
    Values weight;        // [tiles, tile_rows]
    Values label;         // the same, or empty
    Values group_inputs;  // [groups, group inputs]
    std::vector<bool> weighted, labelled;
    std::vector<Chunk> chunks;   // summed apart and added in order, so that threads don't change the rounding
    std::optional<Links> links;  // where the rows are not independent. Each then has its unit's weight

    // Where a tile starts in the table that `smooth` takes.
    std::size_t linked_at(std::size_t tile) const { return tile * (links->n_entries() + 1) * tile_rows; }
};

struct Interrupted {};

// What a call may use, and a byte that another thread sets to stop it.
struct Allowance {
    std::size_t threads;
    const std::uint8_t* stop;

    void check() const {
        if (__atomic_load_n(stop, __ATOMIC_RELAXED)) throw Interrupted{};
    }
};

// One thread's values and registers.
class Workspace {
public:
    // `state` is [tiles, entries, tile_rows], and each pass rewrites it.
    Workspace(const Tape& tape, const Rows& rows, std::span<double> state = {});

    void start(Values inputs);
    // Writes the chunk's log-likelihood, and then its term of each sum over groups. Linked rows take their
    // seeds from a table that has been smoothed.
    void sum_chunk(const Rows::Chunk& chunk, double* totals, const double* linked);
    void finish(const double* totals, std::span<double> outputs);

    // For each tile, writes [entries, tile_rows] with `stride` between entries: the table, or if it has seeds its
    // softmax and then its logsumexp.
    void tabulate(const Rows::Chunk& chunk, double* result, std::size_t stride);

    // Writes the chunk's part of the table that `smooth` takes.
    void tabulate_linked(const Rows::Chunk& chunk, double* linked);

private:
    struct alignas(64) Line {
        double values[max_lanes];
    };

    static double* doubles(std::vector<Line>& lines) { return reinterpret_cast<double*>(lines.data()); }
    void run(const Scalars& scalars) { scalars.run(values_.data(), scratch_, kernels_); }
    void enter(std::size_t group);
    Tile forward(std::size_t tile);
    Normalisation normalisation(std::size_t tile) const;
    double seed_linked(std::size_t number, const Tile& tile, const double* linked) const;

    const Tape& tape_;
    const Rows& rows_;
    std::span<double> state_;
    const Kernels& kernels_ = kernels();
    std::vector<double> values_, coefficients_, scratch_;
    std::vector<Line> registers_, uniforms_, sums_;
    std::optional<std::size_t> group_;
};

// Rows of another form, with the tape that gives their terms of some sums.
struct Addend {
    const Tape& tape;
    const Rows& rows;
};

// A tape as a function from its inputs to its outputs.
class Pass {
public:
    // Each addend takes the same inputs, and the tape takes the total of their outputs after those. `state` holds the
    // addends' tiles in order, and then those of `rows`.
    Pass(const Tape& tape, const Rows& rows, Allowance allowance, const std::vector<Addend>& addends = {},
         std::span<double> state = {});

    void operator()(Values inputs, std::span<double> outputs);

    const Tape& tape;

private:
    // Linked rows take all three in turn, and others only the last.
    enum class Phase { Tabulate, Smooth, Sum };

    void run(Phase phase);
    void work(std::size_t member);
    Values with_addends(Values inputs);

    const FlushSubnormals flush_;
    const Rows& rows_;
    const Allowance allowance_;
    const std::size_t width_;
    std::list<Pass> addends_;
    std::vector<double> terms_, extended_;  // one addend's outputs; the inputs with their total
    std::vector<Workspace> workspaces_;
    std::vector<double> totals_;  // [chunks, width]
    std::vector<double> linked_;
    std::vector<std::vector<double>> scratch_;  // of each member
    Values inputs_;
    Phase phase_;
    std::atomic<std::size_t> next_;  // chunk, or stretch of units
    Team team_;
};

// `Workspace::tabulate` for each of n sets of inputs, into [n, entries, tiles * tile_rows].
void tabulate(const Tape& tape, const Rows& rows, Values inputs, std::size_t n, double* result, Allowance allowance);

// For each of n sets of inputs, linked rows' first `n_kept` probabilities and then their log-likelihoods, into
// [n, n_kept + 1, rows]. `messages` [n, 2, M] are those of `smooth`.
void tabulate_smoothed(const Tape& tape, const Rows& rows, Values inputs, std::size_t n, std::size_t n_kept,
                       double* result, double* messages, Allowance allowance);

}  // namespace bayesmix
