// Building graphs and tapes from Python, a whole array of nodes at a time.
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "expansion.hpp"

namespace bayesmix {

using namespace nb::literals;

namespace {

// An array of the nodes `make(0)`, ..., `make(n - 1)`.
Result<Id> each(std::size_t n, auto make) {
    Result<Id> result = allocate<Id>({n});
    for (std::size_t i = 0; i < n; ++i) result.data()[i] = make(i);
    return result;
}

std::size_t common_size(const Array<Id, 1>& a, const Array<Id, 1>& b) {
    require(a.size() == b.size(), "the operands differ in length");
    return a.size();
}

Result<Id> elementwise(Graph& graph, Op op, const std::vector<Array<Id, 1>>& operands) {
    require(arity(op) > 0 && std::cmp_equal(operands.size(), arity(op)), "the operation takes other operands");
    for (const auto& operand : operands) common_size(operand, operands[0]);
    const auto at = [&](std::size_t which, std::size_t i) {
        return which < operands.size() ? view(operands[which])[i] : 0;
    };
    return each(operands[0].size(), [&](std::size_t i) { return graph.apply(op, at(0, i), at(1, i), at(2, i)); });
}

// [batch, m, j] and [batch, n, j] to [batch * m * n].
Result<Id> matmul(Graph& graph, const Array<Id, 3>& a, const Array<Id, 3>& b) {
    require(a.shape(0) == b.shape(0) && a.shape(2) == b.shape(2), "the matrices don't conform");
    const std::size_t m = a.shape(1), n = b.shape(1), length = a.shape(2);
    if (1.0 * a.size() * n > 1e8) throw TooLong("the model has too many operations");
    Result<Id> result = each(a.shape(0) * m * n, [](std::size_t) { return Graph::zero; });
    for (std::size_t i = 0; length && i < a.shape(0); ++i) {
        const auto left = view(a).subspan(i * m * length, m * length),
                   right = view(b).subspan(i * n * length, n * length);
        std::ranges::copy(graph.product(left, right, length), result.data() + i * m * n);
    }
    return result;
}

std::optional<Result<double>> values(const Graph& graph, const Array<Id, 1>& ids) {
    for (Id id : view(ids))
        if (!graph.value(id)) return std::nullopt;
    Result<double> result = allocate<double>({ids.size()});
    for (std::size_t i = 0; i < ids.size(); ++i) result.data()[i] = *graph.value(view(ids)[i]);
    return result;
}

}  // namespace

void bind_graph(nb::module_& module) {
    nb::exception<Unsupported>(module, "Unsupported");
    nb::exception<TooLong>(module, "TooLong");

    auto ops = nb::enum_<Op>(module, "Op");
#define X(name, arity) ops.value(#name, Op::name);
    BAYESMIX_ELEMENTWISE(X)
#undef X

    nb::enum_<Stage>(module, "Stage")
        .value("Start", Stage::Start)
        .value("GroupStart", Stage::GroupStart)
        .value("Forward", Stage::Forward)
        .value("Backward", Stage::Backward)
        .value("End", Stage::End);

    using List = const Array<Id, 1>&;
    nb::class_<Graph>(module, "Graph")
        .def(nb::init<>())
        .def("__len__", &Graph::size)
        .def("apply", elementwise)
        .def("matmul", matmul)
        .def("values", values)
        .def("constants",
             [](Graph& graph, const Array<double, 1>& numbers) {
                 return each(numbers.size(), [&](std::size_t i) { return graph.constant(view(numbers)[i]); });
             })
        .def("inputs", [](Graph& graph, Stage stage,
                          std::uint32_t n) { return each(n, [&](std::size_t) { return graph.input(stage); }); })
        .def("override",
             [](Graph& graph, List value, List proxy) {
                 return each(common_size(value, proxy),
                             [&](std::size_t i) { return graph.override(view(value)[i], view(proxy)[i]); });
             })
        .def("total",
             [](Graph& graph, List terms) {
                 return each(terms.size(),
                             [&](std::size_t i) { return graph.group_sum(graph.row_sum(view(terms)[i], Graph::one)); });
             })
        .def("expand",
             [](Graph& graph, List table, List features, const Array<double, 1>& centre) {
                 const auto [expanded, columns, sources] = expand(graph, copy(table), copy(features), view(centre));
                 const auto array = [](const Ids& ids) {
                     return each(ids.size(), [&](std::size_t i) { return ids[i]; });
                 };
                 return std::tuple(array(expanded), array(columns), array(sources));
             })
        .def("gradient", [](Graph& graph, List outputs, List seeds, List inputs) {
            const Ids result = graph.gradient(view(outputs), view(seeds), view(inputs));
            return each(result.size(), [&](std::size_t i) { return result[i]; });
        });

    nb::class_<Tape>(module, "Tape")
        .def(
            "__init__",
            [](Tape* tape, const Graph& graph, List inputs, List group_inputs, List features, List table, List seeds,
               List log_likelihood, List outputs, List state, List next_state) {
                new (tape) Tape(graph, {copy(inputs), copy(group_inputs), copy(features), copy(table), copy(seeds),
                                        copy(log_likelihood), copy(outputs), copy(state), copy(next_state)});
            },
            "graph"_a, "inputs"_a, "group_inputs"_a, "features"_a, "table"_a, "seeds"_a, "log_likelihood"_a,
            "outputs"_a, "state"_a, "next_state"_a)
        .def_ro("row_work", &Tape::row_work)
        .def_prop_ro("scalar_work", [](const Tape& tape) { return tape.start.work() + tape.end.work(); });
}

}  // namespace bayesmix
