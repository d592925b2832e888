#include "pass.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace bayesmix {
namespace {

constexpr std::size_t chunk_tiles = 32;
constexpr std::size_t work_for_a_thread = 300'000;  // multiplications; less is not worth handing over

std::atomic<const Kernels*> chosen = nullptr;

std::size_t useful_threads(const Tape& tape, const Rows& rows, std::size_t allowed) {
    const std::size_t work = rows.n_tiles * tile_rows * tape.row_work + 5 * rows.chunks.size() * tape.group_end.work();
    return std::max<std::size_t>(1, std::min({allowed, rows.chunks.size(), work / work_for_a_thread}));
}

void copy_column(Operand operand, const Tile& tile, double* to) {
    const double* const banks[] = {tile.registers, tile.features, tile.uniforms, tile.state};
    const double* const from = banks[static_cast<int>(operand.bank)] + operand.offset;
    if (operand.bank == Bank::Uniform)
        std::fill_n(to, tile_rows, *from);
    else if (from != to)
        std::copy_n(from, tile_rows, to);
}

// A pass for each addend, which takes its part from the front of `state`.
std::list<Pass> passes_of(const std::vector<Addend>& addends, Allowance allowance, std::span<double>& state) {
    std::list<Pass> passes;
    for (const auto& [tape, rows] : addends) {
        const std::size_t size = rows.n_tiles * tape.ports.state.size() * tile_rows;
        require(size <= state.size(), "the state doesn't fill the tiles");
        passes.emplace_back(tape, rows, allowance, std::vector<Addend>{}, state.first(size));
        state = state.subspan(size);
    }
    return passes;
}

}  // namespace

std::vector<const Kernels*> supported_kernels() {
    std::vector<const Kernels*> found;
#if defined(BAYESMIX_X86)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) found.push_back(&avx512_kernels);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.push_back(&avx2_kernels);
#endif
    found.push_back(&baseline_kernels);
    return found;
}

void choose_kernels(const std::string& name) {
    const auto supported = supported_kernels();
    const auto found = std::ranges::find(supported, name, &Kernels::name);
    require(found != supported.end(), "this processor lacks that instruction set");
    chosen = *found;
}

const Kernels& kernels() {
    if (!chosen) chosen = supported_kernels().front();
    return *chosen;
}

Rows::Rows(std::size_t n_features, Values features, Values weight, Values label, const Ids& group,
           std::size_t n_group_inputs, Values group_inputs)
    : n_tiles(group.size()),
      n_features(n_features),
      n_group_inputs(n_group_inputs),
      features(features),
      weight(weight),
      label(label),
      group_inputs(group_inputs) {
    require(n_tiles > 0, "there are no rows");
    require(features.size() == n_tiles * n_features * tile_rows, "the features don't fill the tiles");
    require(weight.size() == n_tiles * tile_rows, "every row needs a weight");
    require(label.empty() || label.size() == weight.size(), "every row needs a label, or none does");
    for (std::size_t tile = 0; tile < n_tiles; ++tile) {
        require(!n_group_inputs || group[tile] < group_inputs.size() / n_group_inputs, "a group has no inputs");
        const auto any = [&](Values values, double usual) {
            return std::ranges::any_of(values.subspan(tile * tile_rows, tile_rows),
                                       [&](double v) { return v != usual; });
        };
        weighted.push_back(any(weight, 1));
        labelled.push_back(!label.empty() && any(label, -1));
        if (chunks.empty() || chunks.back().group != group[tile] || tile - chunks.back().first == chunk_tiles)
            chunks.push_back({group[tile], tile, tile});
        ++chunks.back().end;
    }
}

Workspace::Workspace(const Tape& tape, const Rows& rows, std::span<double> state)
    : tape_(tape),
      rows_(rows),
      state_(state),
      values_(tape.n_values),
      coefficients_(tape.coefficients.size()),
      registers_(std::size_t{tape.n_registers} * tile_rows / max_lanes),
      uniforms_(tape.uniforms.size()),
      sums_((tape.row_sums.size() * kernels_.lanes + max_lanes - 1) / max_lanes) {
    require(rows.n_features == tape.ports.features.size(), "the rows and the tape differ in their features");
    require(rows.n_group_inputs == tape.ports.group_inputs.size(), "the rows and the tape differ in their groups");
    require(state.size() == rows.n_tiles * tape.ports.state.size() * tile_rows, "the state doesn't fill the tiles");
    require(!rows.links || rows.links->n_entries() == tape.seeds.size(), "the links and the tape differ in entries");
    std::ranges::copy(tape.given_values, values_.begin());
    for (int line = 0; line < tile_rows / max_lanes; ++line) std::ranges::fill(registers_[line].values, 1);
}

void Workspace::start(Values inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) values_[tape_.ports.inputs[i]] = inputs[i];
    run(tape_.start);
    group_.reset();
}

void Workspace::enter(std::size_t group) {
    if (std::exchange(group_, group) == group) return;
    for (std::size_t i = 0; i < rows_.n_group_inputs; ++i)
        values_[tape_.ports.group_inputs[i]] = rows_.group_inputs[group * rows_.n_group_inputs + i];
    run(tape_.group_start);
    for (std::size_t i = 0; i < uniforms_.size(); ++i)
        std::ranges::fill(uniforms_[i].values, values_[tape_.uniforms[i]]);
    for (std::size_t i = 0; i < coefficients_.size(); ++i) coefficients_[i] = values_[tape_.coefficients[i]];
}

Tile Workspace::forward(std::size_t number) {
    const Tile tile{doubles(registers_),  rows_.features.data() + number * rows_.n_features * tile_rows,
                    doubles(uniforms_),   state_.data() + number * tape_.ports.state.size() * tile_rows,
                    coefficients_.data(), doubles(sums_)};
    kernels_.run(tape_.forward.data(), tape_.forward.size(), tape_.operands.data(), tile);
    return tile;
}

Normalisation Workspace::normalisation(std::size_t tile) const {
    return {tape_.table.data(),
            tape_.seeds.data(),
            rows_.links ? rows_.links->n_components : tape_.seeds.size(),
            rows_.labelled[tile] ? &rows_.label[tile * tile_rows] : nullptr,
            rows_.weighted[tile] ? &rows_.weight[tile * tile_rows] : nullptr,
            nullptr};
}

// Returns the tile's log-likelihood.
double Workspace::seed_linked(std::size_t number, const Tile& tile, const double* linked) const {
    const double *const weight = &rows_.weight[number * tile_rows], *slopes = linked + rows_.linked_at(number);
    for (const Operand seed : tape_.seeds) {
        std::transform(slopes, slopes + tile_rows, weight, tile.registers + seed.offset, std::multiplies{});
        slopes += tile_rows;
    }
    return kernels_.inner(slopes, weight, tile_rows);
}

void Workspace::sum_chunk(const Rows::Chunk& chunk, double* totals, const double* linked) {
    enter(chunk.group);
    totals[0] = 0;
    for (std::size_t number = chunk.first; number < chunk.end; ++number) {
        const Tile tile = forward(number);
        if (rows_.links)
            totals[0] += seed_linked(number, tile, linked);
        else if (!tape_.seeds.empty())
            totals[0] += kernels_.normalise(normalisation(number), tile);
        kernels_.run(tape_.backward.data(), tape_.backward.size(), tape_.operands.data(), tile);
        for (std::size_t i = 0; i < tape_.next_state.size(); ++i)
            copy_column(tape_.next_state[i], tile, tile.state + i * tile_rows);
    }
    kernels_.collect(doubles(sums_), tape_.row_sums.data(), tape_.row_sums.size(), values_.data());
    run(tape_.group_end);
    for (Id id : tape_.group_terms) *++totals = values_[id];
}

void Workspace::finish(const double* totals, std::span<double> outputs) {
    for (Id id : tape_.ports.log_likelihood) values_[id] = totals[0];
    for (Id id : tape_.group_sums) values_[id] = *++totals;
    run(tape_.end);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = values_[tape_.ports.outputs[i]];
}

void Workspace::tabulate(const Rows::Chunk& chunk, double* result, std::size_t stride) {
    enter(chunk.group);
    for (std::size_t number = chunk.first; number < chunk.end; ++number) {
        const Tile tile = forward(number);
        double* row = result + number * tile_rows;
        if (!tape_.seeds.empty()) {
            Normalisation job = normalisation(number);
            job.weight = nullptr;
            job.row_totals = row + tape_.seeds.size() * stride;
            kernels_.normalise(job, tile);
        }
        for (const Operand entry : tape_.seeds.empty() ? tape_.table : tape_.seeds) {
            copy_column(entry, tile, row);
            row += stride;
        }
    }
}

void Workspace::tabulate_linked(const Rows::Chunk& chunk, double* linked) {
    enter(chunk.group);
    for (std::size_t number = chunk.first; number < chunk.end; ++number) {
        const Tile tile = forward(number);
        double* const own = linked + rows_.linked_at(number);
        Normalisation job = normalisation(number);
        job.weight = nullptr;
        job.row_totals = own + tape_.table.size() * tile_rows;
        kernels_.normalise(job, tile);
        for (std::size_t i = 0; i < tape_.table.size(); ++i)
            copy_column(i < job.n_components ? tape_.seeds[i] : tape_.table[i], tile, own + i * tile_rows);
    }
}

Pass::Pass(const Tape& tape, const Rows& rows, Allowance allowance, const std::vector<Addend>& addends,
           std::span<double> state)
    : tape(tape),
      rows_(rows),
      allowance_(allowance),
      width_(1 + tape.group_sums.size()),
      addends_(passes_of(addends, allowance, state)),
      terms_(addends.empty() ? 0 : addends[0].tape.ports.outputs.size()),
      workspaces_(useful_threads(tape, rows, allowance.threads), Workspace(tape, rows, state)),
      totals_(rows.chunks.size() * width_),
      linked_(rows.links ? rows.linked_at(rows.n_tiles) : 0),
      scratch_(workspaces_.size()),
      team_(workspaces_.size(), [this](std::size_t member) { work(member); }) {}

void Pass::run(Phase phase) {
    phase_ = phase;
    next_ = 0;
    team_.run();
}

void Pass::work(std::size_t member) {
    Workspace& workspace = workspaces_[member];
    if (phase_ == Phase::Smooth) {
        const Links& links = *rows_.links;
        std::vector<double> before(links.n_states), after(links.n_states);
        for (std::size_t i; (i = next_++) + 1 < links.bounds.size();) {
            for (auto* message : {&before, &after}) std::ranges::fill(*message, 0);
            smooth(links, links.bounds[i], links.bounds[i + 1], Wanted::Slopes, linked_.data(), before, after,
                   scratch_[member]);
        }
        return;
    }
    if (phase_ == Phase::Tabulate || !rows_.links) workspace.start(inputs_);
    for (std::size_t chunk; (chunk = next_++) < rows_.chunks.size();)
        if (phase_ == Phase::Tabulate)
            workspace.tabulate_linked(rows_.chunks[chunk], linked_.data());
        else
            workspace.sum_chunk(rows_.chunks[chunk], &totals_[chunk * width_], linked_.data());
}

Values Pass::with_addends(Values inputs) {
    extended_.assign(inputs.begin(), inputs.end());
    extended_.resize(inputs.size() + terms_.size());
    const auto total = std::span(extended_).last(terms_.size());
    for (Pass& addend : addends_) {
        addend(inputs, terms_);
        std::ranges::transform(total, terms_, total.begin(), std::plus{});
    }
    return extended_;
}

void Pass::operator()(Values inputs, std::span<double> outputs) {
    if (!addends_.empty()) inputs = with_addends(inputs);
    require(inputs.size() == tape.ports.inputs.size(), "the tape takes another number of inputs");
    require(outputs.size() == tape.ports.outputs.size(), "the tape gives another number of outputs");
    allowance_.check();
    inputs_ = inputs;
    if (rows_.links) {
        run(Phase::Tabulate);
        run(Phase::Smooth);
    }
    run(Phase::Sum);
    for (std::size_t chunk = 1; chunk < rows_.chunks.size(); ++chunk)
        for (std::size_t i = 0; i < width_; ++i) totals_[i] += totals_[chunk * width_ + i];
    workspaces_[0].finish(totals_.data(), outputs);
}

void tabulate(const Tape& tape, const Rows& rows, Values inputs, std::size_t n, double* result, Allowance allowance) {
    const std::size_t n_inputs = tape.ports.inputs.size(), stride = rows.n_tiles * tile_rows;
    const std::size_t n_entries = tape.table.size() + !tape.seeds.empty();
    require(inputs.size() == n * n_inputs, "the tape takes another number of inputs");
    require(!rows.links, "linked rows have to be smoothed");
    const FlushSubnormals flush;
    Workspace workspace(tape, rows);
    for (std::size_t i = 0; i < n; ++i) {
        workspace.start(inputs.subspan(i * n_inputs, n_inputs));
        for (const Rows::Chunk& chunk : rows.chunks) {
            allowance.check();
            workspace.tabulate(chunk, result + i * n_entries * stride, stride);
        }
    }
}

void tabulate_smoothed(const Tape& tape, const Rows& rows, Values inputs, std::size_t n, std::size_t n_kept,
                       double* result, double* messages, Allowance allowance) {
    const Links& links = *rows.links;
    const std::size_t n_inputs = tape.ports.inputs.size(), n_states = links.n_states;
    require(inputs.size() == n * n_inputs, "the tape takes another number of inputs");
    const FlushSubnormals flush;
    Workspace workspace(tape, rows);
    std::vector<double> linked(rows.linked_at(rows.n_tiles)), scratch;
    for (std::size_t i = 0; i < n; ++i, messages += 2 * n_states) {
        allowance.check();
        workspace.start(inputs.subspan(i * n_inputs, n_inputs));
        for (const Rows::Chunk& chunk : rows.chunks) workspace.tabulate_linked(chunk, linked.data());
        smooth(links, 0, links.slot.size(), Wanted::Probabilities, linked.data(), {messages, n_states},
               {messages + n_states, n_states}, scratch);
        for (std::size_t entry = 0; entry <= n_kept; ++entry) {
            const double* const own = &linked[(entry < n_kept ? entry : links.n_entries()) * tile_rows];
            for (const Id slot : links.slot) *result++ = own[rows.linked_at(slot / tile_rows) + slot % tile_rows];
        }
    }
}

}  // namespace bayesmix
