// Reverse-mode differentiation, which adds the gradient to the graph as ordinary nodes.
//
// At kinks and at zero, each rule gives what JAX's gives.
#include <algorithm>
#include <numbers>
#include <utility>

#include "graph.hpp"

namespace bayesmix {
namespace {

// A node with arithmetic operators, so that the rules read as formulas.
struct Term {
    Graph& graph;
    Id id;

    Term number(double value) const { return {graph, graph.constant(value)}; }
    Term to(Op op, Id b = Graph::zero, Id c = Graph::zero) const { return {graph, graph.apply(op, id, b, c)}; }
    Term select(Term yes, Term no) const { return to(Op::Select, yes.id, no.id); }
    Term operator+(Term other) const { return to(Op::Add, other.id); }
    Term operator-(Term other) const { return to(Op::Subtract, other.id); }
    Term operator*(Term other) const { return to(Op::Multiply, other.id); }
    Term operator/(Term other) const { return to(Op::Divide, other.id); }
    Term operator==(Term other) const { return to(Op::Equal, other.id); }
    Term operator<(Term other) const { return to(Op::Less, other.id); }
    Term operator-() const { return *this * number(-1); }
};

struct Product {
    Id first, second;
};

// What the adjoint g of y = op(a, b, c) adds to the adjoint of operand number `which`.
Product pull_back(Graph& graph, Id result, int which, Term g) {
    const Node node = graph[result];
    const Term y{graph, result}, a{graph, node.args[0]}, b{graph, node.args[1]};
    const Term zero = g.number(0), one = g.number(1), own = which ? b : a, other = which ? a : b;
    const auto times = [&](Term slope) { return Product{g.id, slope.id}; };
    const auto sign = [&] { return (zero < a) - (a < zero); };
    const auto bell = [&] { return (-(a * a)).to(Op::Exp) * g.number(2 * std::numbers::inv_sqrtpi); };
    switch (node.op) {
        case Op::Add: return times(one);
        case Op::Override: return times(which ? one : zero);
        case Op::Subtract: return times(which ? -one : one);
        case Op::Multiply: return times(other);
        case Op::Divide: return times(which ? -(y / b) : one / b);
        case Op::Maximum:
        case Op::Minimum: return times((own == y) / (one + (other == y)));
        case Op::Power:
            if (which) return times(y * (a == zero).select(one, a).to(Op::Log));
            return times(b * a.to(Op::Power, (b - one).id));
        case Op::Remainder: {
            if (which == 0) return times(one);
            const Term ratio = a / b, whole = ratio.to(Op::Absolute).to(Op::Floor);
            return times((ratio < zero).select(whole, -whole));
        }
        case Op::Arctan2: return times((which ? -a : b) / (a * a + b * b));
        case Op::Select:
            if (which == 0) return times(zero);
            return {(which == 1 ? a.select(g, zero) : a.select(zero, g)).id, one.id};
        case Op::Absolute: return times(zero.to(Op::LessEqual, a.id).select(one, -one));
        case Op::Sqrt: return times(g.number(0.5) / y);
        case Op::Exp: return times(y);
        case Op::Expm1: return times(y + one);
        case Op::Log: return {(g / a).id, one.id};
        case Op::Log1p: return {(g / (a + one)).id, one.id};
        case Op::Logistic: return times(y * (one - y));
        case Op::Tanh: return times((one + y) * (one - y));
        case Op::Sin: return times(a.to(Op::Cos));
        case Op::Cos: return times(-a.to(Op::Sin));
        case Op::Erf: return times(bell());
        case Op::Erfc: return times(-bell());
        case Op::Erfcx: return times((a + a) * y - g.number(2 * std::numbers::inv_sqrtpi));
        case Op::NormalQuantile:
            return times((y * y * g.number(0.5)).to(Op::Exp) *
                         g.number(std::numbers::sqrt2 / std::numbers::inv_sqrtpi));
        case Op::TileSum: return {g.to(Op::TileSum).id, one.id};
        case Op::LogGamma: return times(a.to(Op::Digamma));
        case Op::BesselI0e: return times(a.to(Op::BesselI1e) - sign() * y);
        case Op::BesselI1e:
            return times((a == zero).select(g.number(0.5), a.to(Op::BesselI0e) - y * (sign() + one / a)));
        case Op::Less:
        case Op::LessEqual:
        case Op::Equal:
        case Op::Floor:
        case Op::Round: return times(zero);
        default: throw Unsupported("the derivative of digamma or of a random variate");
    }
}

// The adjoint of a node of this stage. A value that many rows or groups share gets the sum over them.
Id add_up(Graph& graph, const std::vector<Product>& products, Stage stage) {
    struct Terms {
        Ids first, second;
        void add(Id a, Id b) { first.push_back(a), second.push_back(b); }
    } own, of_group;
    for (const auto [a, b] : products) {
        const Stage latest = std::max(graph[a].stage, graph[b].stage);
        Terms& terms = stage == Stage::Start && latest > stage && latest < Stage::End ? of_group : own;
        if (is_per_row(latest) && !is_per_row(stage))
            terms.add(graph.row_sum(a, b), Graph::one);
        else
            terms.add(a, b);
    }
    const Id total = graph.group_sum(graph.dot(of_group.first, of_group.second));
    return graph.apply(Op::Add, graph.dot(own.first, own.second), total);
}

}  // namespace

Ids Graph::gradient(std::span<const Id> outputs, std::span<const Id> seeds, std::span<const Id> inputs) {
    require(outputs.size() == seeds.size(), "every output needs one seed");
    const Id n_nodes = size();
    std::vector<bool> varies(n_nodes);
    for (Id id : inputs) {
        require((*this)[id].op == Op::Input, "a gradient is with respect to inputs");
        varies[id] = true;
    }
    for (Id id = 0; id < n_nodes; ++id) {
        if (nodes_[id].op == Op::Override)
            varies[id] = varies[nodes_[id].args[1]];
        else
            for_operands(id, [&](Id operand) { varies[id] = varies[id] || varies[operand]; });
    }

    std::vector<std::vector<Product>> products(n_nodes);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        require(outputs[i] < n_nodes && seeds[i] < n_nodes, "there is no such node");
        products[outputs[i]].push_back({seeds[i], one});
    }
    Ids adjoints(n_nodes, zero);
    std::map<Id, Ids> of_entries;  // the adjoint of each matrix product
    for (Id id = n_nodes; id-- > 0;) {
        const Node node = nodes_[id];
        if (const auto found = of_entries.find(id); found != of_entries.end()) {
            const Ids &left = list(node.args[0]), &right = list(node.args[1]), &g = found->second;
            const std::size_t length = node.args[2], m = left.size() / length, n = right.size() / length;
            const auto pass_on = [&](const Ids& own, auto slopes) {
                if (std::ranges::none_of(own, [&](Id operand) { return varies[operand]; })) return;
                for (std::size_t i = 0; Id slope : slopes()) products[own[i++]].push_back({slope, one});
            };
            pass_on(left, [&] { return product(g, right, n); });
            pass_on(right, [&] { return product(transposed(left, length), transposed(g, n), m); });
        }
        if (!varies[id] || products[id].empty()) continue;
        const Id g = adjoints[id] = add_up(*this, std::exchange(products[id], {}), node.stage);
        if (is_zero(g) || node.op == Op::Input) continue;
        if (node.op == Op::Entry) {
            of_entries.try_emplace(node.args[0], n_entries(node.args[0]), zero).first->second[node.args[1]] = g;
        } else if (node.op == Op::Dot) {
            for (int side : {0, 1}) {
                const Ids &own = list(node.args[side]), &other = list(node.args[1 - side]);
                for (std::size_t i = 0; i < own.size(); ++i)
                    if (varies[own[i]]) products[own[i]].push_back({g, other[i]});
            }
        } else {
            for (int which = 0; which < 3; ++which)
                if (const Id operand = node.args[which]; varies[operand])
                    products[operand].push_back(pull_back(*this, id, which, {*this, g}));
        }
    }
    Ids result;
    for (Id id : inputs) result.push_back(adjoints[id]);
    return result;
}

}  // namespace bayesmix
