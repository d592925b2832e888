// The loops that Python calls. Each releases the GIL, and returns between stretches of work.
#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>

#include "bindings.hpp"
#include "nuts.hpp"

namespace bayesmix {
namespace {

// A coupling, the numbers of components and states, and each row's slot, whether it is first, and its copies.
using HeldLinks = std::tuple<Coupling, std::size_t, std::size_t, Array<Id, 1>, Array<double, 1>, Array<double, 1>>;

// Keeps the arrays alive that the rows point into.
struct HeldRows {
    Array<double, 3> features;
    Array<double, 2> weight, label, group_inputs;
    std::optional<HeldLinks> links;
    Rows rows;

    HeldRows(Array<double, 3> features, Array<double, 2> weight, Array<double, 2> label, const Array<Id, 1>& group,
             Array<double, 2> group_inputs, std::optional<HeldLinks> links)
        : features(features),
          weight(weight),
          label(label),
          group_inputs(group_inputs),
          links(links),
          rows(features.shape(1), view(features), view(weight), view(label), copy(group), group_inputs.shape(1),
               view(group_inputs)) {
        if (!links) return;
        const auto& [coupling, n_components, n_states, slot, first, copies] = *links;
        rows.links.emplace(coupling, n_components, n_states, view(slot), view(first), view(copies), weight.size());
    }
};

using Limits = std::tuple<std::size_t, Array<std::uint8_t, 1>>;

Allowance allowance(const Limits& limits) {
    const auto& [threads, stop] = limits;
    require(stop.size() == 1, "the flag that stops a call is one byte");
    return {threads, stop.data()};
}

using HeldAddends = std::vector<std::tuple<const Tape*, const HeldRows*>>;

std::vector<Addend> addends(const HeldAddends& held) {
    std::vector<Addend> found;
    for (const auto& [tape, own] : held) {
        require(tape && own, "an addend needs a tape and rows");
        found.push_back({*tape, own->rows});
    }
    return found;
}

Values row(const Array<double, 2>& matrix, std::size_t i) {
    return view(matrix).subspan(i * matrix.shape(1), matrix.shape(1));
}

// The outputs [n, outputs] for inputs [n, inputs].
Result<double> evaluate(const Tape& tape, const HeldRows& held, const Array<double, 2>& inputs, const Limits& limits,
                        const HeldAddends& others) {
    const std::size_t n_outputs = tape.ports.outputs.size();
    Result<double> result = allocate<double>({inputs.shape(0), n_outputs});
    const nb::gil_scoped_release release;
    Pass pass(tape, held.rows, allowance(limits), addends(others));
    for (std::size_t i = 0; i < inputs.shape(0); ++i) pass(row(inputs, i), {result.data() + i * n_outputs, n_outputs});
    return result;
}

Result<double> tables(const Tape& tape, const HeldRows& held, const Array<double, 2>& inputs, const Limits& limits) {
    const std::size_t n_entries = tape.table.size() + !tape.seeds.empty();
    Result<double> result = allocate<double>({inputs.shape(0), n_entries, held.rows.n_tiles * tile_rows});
    const nb::gil_scoped_release release;
    tabulate(tape, held.rows, view(inputs), inputs.shape(0), result.data(), allowance(limits));
    return result;
}

// As `tabulate_smoothed`. Returns its result, and the new messages.
auto smoothed(const Tape& tape, const HeldRows& held, const Array<double, 2>& inputs, const Array<double, 3>& messages,
              std::size_t n_kept, const Limits& limits) {
    const auto& links = held.rows.links;
    const std::size_t n = inputs.shape(0);
    require(links && n_kept <= links->n_entries(), "the rows have no links, or not so many entries");
    require(messages.size() == n * 2 * links->n_states, "each set of inputs needs two messages");
    Result<double> result = allocate<double>({n, n_kept + 1, links->slot.size()});
    Result<double> passed = allocate<double>({n, 2, links->n_states});
    {
        const nb::gil_scoped_release release;
        std::ranges::copy(view(messages), passed.data());
        tabulate_smoothed(tape, held.rows, view(inputs), n, n_kept, result.data(), passed.data(), allowance(limits));
    }
    return std::tuple(result, passed);
}

// Iterates a tape whose outputs are an objective, another number and its own leading inputs, until the objective
// has changed by less than `tolerance` twice in a row. Returns the last inputs and outputs, and both counts.
auto iterate(const Tape& tape, const HeldRows& held, const Array<double, 1>& start, double objective, unsigned n_steady,
             unsigned max_steps, double tolerance, const Limits& limits, const HeldAddends& others) {
    const std::size_t n_outputs = tape.ports.outputs.size();
    require(n_outputs >= 2 && n_outputs - 2 <= start.size(), "the outputs don't fit the inputs");
    require(max_steps > 0, "at least one step is needed");
    Result<double> inputs = allocate<double>({start.size()}), outputs = allocate<double>({n_outputs});
    unsigned n_steps = 0;
    {
        const nb::gil_scoped_release release;
        Pass pass(tape, held.rows, allowance(limits), addends(others));
        std::ranges::copy(view(start), inputs.data());
        do {
            if (n_steps++) std::copy_n(outputs.data() + 2, n_outputs - 2, inputs.data());
            pass(view(inputs), view(outputs));
            n_steady = std::abs(outputs.data()[0] - objective) < tolerance ? n_steady + 1 : 0;
            objective = outputs.data()[0];
        } while (n_steps < max_steps && n_steady < 2 && !std::isnan(objective));
    }
    return std::tuple(inputs, outputs, n_steady, n_steps);
}

// One transition for each momentum. Returns the step size's state, and a row for each transition: x, its gradient,
// the log density, energy, steps, acceptance and divergence. A `target_accept` of 0 holds the step size.
auto sample(const Tape& tape, const HeldRows& held, const Array<double, 1>& rest,
            const std::array<Array<double, 1>, 4>& preconditioner, const Array<double, 1>& x,
            std::array<double, 5> averaging, double target_accept, int max_depth, const Array<double, 2>& momenta,
            const Array<std::uint64_t, 1>& seeds, const Limits& limits, const HeldAddends& others) {
    require(seeds.size() == momenta.shape(0), "every transition needs a seed");
    Result<double> trace = allocate<double>({seeds.size(), 2 * x.size() + 5});
    auto step_size = std::bit_cast<StepSize>(averaging);
    {
        const nb::gil_scoped_release release;
        Pass pass(tape, held.rows, allowance(limits), addends(others));
        const auto& [centre, scale, directions, stretch] = preconditioner;
        Nuts nuts(pass, {view(centre), view(scale), view(directions), view(stretch)}, view(rest));
        Nuts::Point point = nuts.at(view(x));
        double* out = trace.data();
        for (std::size_t i = 0; i < seeds.size(); ++i) {
            const double step = std::exp(target_accept ? step_size.latest : step_size.average);
            const auto moved = nuts.move(point, row(momenta, i), step, max_depth, Random(view(seeds)[i]));
            if (target_accept) step_size.adapt(moved.acceptance, target_accept);
            out = std::ranges::copy(point.gradient, std::ranges::copy(point.x, out).out).out;
            for (double figure :
                 {point.log_density, moved.energy, moved.n_steps, moved.acceptance, 1.0 * moved.diverging})
                *out++ = figure;
        }
    }
    return std::tuple(std::bit_cast<std::array<double, 5>>(step_size), trace);
}

// A Markov chain. Each tape takes the chain's state and then a key, and gives the next state; a round runs the tapes
// in `order`. After every `thin` rounds the first `n_recorded` numbers are kept. Returns those, and the last state.
auto walk(const std::vector<const Tape*>& tapes, const std::vector<std::size_t>& order, const HeldRows& held,
          const nb::ndarray<double, nb::ndim<3>, nb::c_contig, nb::device::cpu>& row_state,
          const Array<double, 1>& start, std::uint64_t seed, std::size_t n_kept, std::size_t thin,
          std::size_t n_recorded, const Limits& limits, const std::vector<HeldAddends>& others) {
    require(others.size() == tapes.size(), "each tape needs a list of addends");
    require(n_recorded <= start.size(), "more is to be recorded than the state holds");
    require(!std::ranges::count(tapes, nullptr) && !order.empty(), "a round needs tapes");
    Result<double> records = allocate<double>({n_kept, n_recorded}), last = allocate<double>({start.size()});
    {
        const nb::gil_scoped_release release;
        std::deque<Pass> passes;
        for (std::size_t i = 0; i < tapes.size(); ++i)
            passes.emplace_back(*tapes[i], held.rows, allowance(limits), addends(others[i]), view(row_state));
        std::vector<double> inputs(start.size() + 1);
        std::ranges::copy(view(start), last.data());
        Random random(seed);
        for (std::size_t kept = 0; kept < n_kept; ++kept) {
            for (std::size_t round = 0; round < thin; ++round)
                for (std::size_t number : order) {
                    *std::ranges::copy(view(last), inputs.begin()).out = random.uniform();
                    passes.at(number)(inputs, view(last));
                }
            std::copy_n(last.data(), n_recorded, records.data() + kept * n_recorded);
        }
    }
    return std::tuple(records, last);
}

}  // namespace
}  // namespace bayesmix

NB_MODULE(_core, module) {
    using namespace bayesmix;
    nb::register_exception_translator([](const std::exception_ptr& error, void*) {
        try {
            std::rethrow_exception(error);
        } catch (const Interrupted&) {
            PyErr_SetNone(PyExc_KeyboardInterrupt);
        }
    });
    bind_graph(module);
    module.attr("TILE_ROWS") = tile_rows;
    using namespace nb::literals;
    nb::enum_<Coupling>(module, "Coupling").value("Chain", Coupling::Chain).value("Nest", Coupling::Nest);
    nb::class_<HeldRows>(module, "Rows")
        .def(nb::init<Array<double, 3>, Array<double, 2>, Array<double, 2>, const Array<Id, 1>&, Array<double, 2>,
                      std::optional<HeldLinks>>(),
             "features"_a, "weight"_a, "label"_a, "group"_a, "group_inputs"_a, "links"_a = nb::none());
    module.def("evaluate", evaluate, "tape"_a, "rows"_a, "inputs"_a, "limits"_a, "addends"_a = HeldAddends{});
    module.def("tables", tables);
    module.def("smoothed", smoothed);
    module.def("iterate", iterate, "tape"_a, "rows"_a, "start"_a, "objective"_a, "n_steady"_a, "max_steps"_a,
               "tolerance"_a, "limits"_a, "addends"_a);
    module.def("sample", sample, "tape"_a, "rows"_a, "rest"_a, "preconditioner"_a, "x"_a, "averaging"_a,
               "target_accept"_a, "max_depth"_a, "momenta"_a, "seeds"_a, "limits"_a, "addends"_a);
    module.def("walk", walk, "tapes"_a, "order"_a, "rows"_a, "row_state"_a, "start"_a, "seed"_a, "n_kept"_a, "thin"_a,
               "n_recorded"_a, "limits"_a, "addends"_a);
    module.def("choose_instruction_set", choose_kernels);
    module.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (const Kernels* own : supported_kernels()) names.emplace_back(own->name);
        return names;
    });
}
