#include "scalars.hpp"

#include <algorithm>
#include <functional>
#include <tuple>

namespace bayesmix {
namespace {

constexpr Id fewest_for_vectors = 12;  // a tile's worth is computed however few are wanted

bool has_vector_form(Op op) {
    return op == Op::Exp || op == Op::Log || op == Op::Log1p || op == Op::Logistic || op == Op::Hash;
}

// Two sums, so that each addition need not wait for the last.
double dot(const double* values, const Id* pairs, Id n_pairs) {
    const auto term = [&](Id i) { return values[pairs[2 * i]] * values[pairs[2 * i + 1]]; };
    double even = n_pairs % 2 ? term(n_pairs - 1) : 0, odd = 0;
    for (Id i = 1; i < n_pairs; i += 2) {
        even += term(i - 1);
        odd += term(i);
    }
    return even + odd;
}

// By the kernels of the rows, a tile at a time.
void by_vectors(Op op, const double* values, const Id* places, Id count, double* results, double* registers,
                const Kernels& kernels) {
    const RowInstruction step{Form::Elementwise, op, 1, 3, 0, 0};
    const Operand a{Bank::Register, tile_rows}, b{Bank::Register, 2 * tile_rows}, operands[] = {{}, a, b, b};
    const Id n_operands = arity(op);
    for (Id first = 0; first < count; first += tile_rows) {
        const Id n = std::min<Id>(tile_rows, count - first);
        for (Id which = 0; which < n_operands; ++which)
            for (Id i = 0; i < n; ++i)
                registers[(1 + which) * tile_rows + i] = values[places[(first + i) * n_operands + which]];
        kernels.run(&step, 1, operands, {registers, nullptr, nullptr, nullptr, nullptr, nullptr});
        std::copy_n(registers, n, results + first);
    }
}

}  // namespace

// A node's level is one above those of its operands, so the nodes of a level can run in any order.
Scalars::Scalars(const Graph& graph, const Ids& nodes, Ids& slots, Id& n_slots) {
    Ids levels(graph.size());
    for (Id id : nodes)
        graph.for_operands(id, [&](Id operand) { levels[id] = std::max(levels[id], levels[operand] + 1); });
    const auto kind = [&](Id id) {
        const Node& node = graph[id];
        return std::tuple(levels[id], node.op,
                          node.op == Op::Dot ? static_cast<Id>(graph.list(node.args[0]).size()) : 0);
    };
    std::vector<std::pair<std::tuple<Id, Op, Id>, Id>> ordered;
    for (Id id : nodes) ordered.emplace_back(kind(id), id);
    std::ranges::sort(ordered);

    for (std::size_t i = 0; i < ordered.size(); ++i) {
        const auto [own_kind, id] = ordered[i];
        const auto& [op, stage, args] = graph[id];
        if (op == Op::Entry) {
            slots[id] = slots[args[0]] + args[1];
            continue;
        }
        if (i == 0 || own_kind != ordered[i - 1].first || op == Op::Product)
            batches_.push_back({op, n_slots, 0, std::get<2>(own_kind), 0, static_cast<Id>(places_.size())});
        Batch& batch = batches_.back();
        slots[id] = n_slots;
        if (op == Op::Product) {
            const Ids &left = graph.list(args[0]), &right = graph.list(args[1]);
            batch.n_terms = args[2];
            batch.width = static_cast<Id>(right.size()) / args[2];
            batch.count = static_cast<Id>(left.size()) / args[2] * batch.width;
            scratch_size_ = std::max(scratch_size_, left.size() + right.size());
            graph.for_operands(id, [&](Id operand) { places_.push_back(slots[operand]); });
        } else if (++batch.count; op == Op::Dot) {
            for (Id term = 0; term < batch.n_terms; ++term)
                for (int side : {0, 1}) places_.push_back(slots[graph.list(args[side])[term]]);
        } else {
            for (int which = 0; which < arity(op); ++which) places_.push_back(slots[args[which]]);
        }
        n_slots = batch.result + batch.count;
    }
}

void Scalars::run(double* values, std::vector<double>& scratch, const Kernels& kernels) const {
    if (scratch.size() < scratch_size_) scratch.resize(scratch_size_);
    for (const auto& [op, result, count, n_terms, width, first] : batches_) {
        const Id* const places = places_.data() + first;
        const double* __restrict const known = values;
        double* __restrict const results = values + result;
        const auto binary = [&, count = count](auto function) {
            for (Id i = 0; i < count; ++i) results[i] = function(known[places[2 * i]], known[places[2 * i + 1]]);
        };
        switch (op) {
            case Op::Multiply: binary(std::multiplies{}); break;
            case Op::Add: binary(std::plus{}); break;
            case Op::Subtract: binary(std::minus{}); break;
            case Op::Divide: binary(std::divides{}); break;
            case Op::Dot:
                for (Id i = 0; i < count; ++i) results[i] = dot(known, places + 2 * n_terms * i, n_terms);
                break;
            case Op::Product: {
                const Id height = count / width;
                for (Id i = 0; i < (height + width) * n_terms; ++i) scratch[i] = known[places[i]];
                for (Id i = 0; i < height; ++i)
                    kernels.combine_rows(&scratch[height * n_terms], &scratch[i * n_terms], n_terms, width,
                                         results + i * width);
                break;
            }
            default:
                if (count >= fewest_for_vectors && has_vector_form(op)) {
                    by_vectors(op, known, places, count, results, scratch.data(), kernels);
                    break;
                }
                for (Id i = 0, n = arity(op); i < count; ++i) {
                    const Id* const own = places + n * i;
                    results[i] = apply(op, known[own[0]], known[own[n > 1]], known[own[n - 1]]);
                }
        }
    }
}

}  // namespace bayesmix
