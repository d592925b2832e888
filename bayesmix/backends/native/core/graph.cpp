#include "graph.hpp"

#include <algorithm>
#include <bit>

namespace bayesmix {
namespace {

constexpr Id vacant = ~Id{0};
constexpr std::size_t max_work = 12'000'000;  // nodes and terms; beyond this, compiling is quicker than building

constexpr std::size_t fewest_terms = 400, max_sparsity = 8;  // of a dense product

std::size_t hash(const Node& node) {
    auto mixed = static_cast<std::uint64_t>(node.op);
    for (Id arg : node.args) mixed = (std::rotl(mixed, 29) ^ arg) * 0x9E3779B97F4A7C15;
    return mixed >> 32;
}

}  // namespace

Ids transposed(std::span<const Id> matrix, std::size_t length) {
    Ids result(matrix.size());
    for (std::size_t i = 0; i < matrix.size(); ++i)
        result[i % length * (matrix.size() / length) + i / length] = matrix[i];
    return result;
}

Graph::Graph() : slots_(1024, vacant) {
    constant(0);
    constant(1);
    constant(-0.0);
}

Id Graph::intern(Node node) {
    const auto slot_of = [&](const Node& wanted) -> Id& {
        std::size_t place = hash(wanted) & (slots_.size() - 1);
        while (slots_[place] != vacant && nodes_[slots_[place]] != wanted) place = (place + 1) & (slots_.size() - 1);
        return slots_[place];
    };
    Id& slot = slot_of(node);
    if (slot != vacant) return slot;
    work_ += node.op == Op::Dot || node.op == Op::Product ? 4 + list(node.args[0]).size() : 4;
    if (work_ > max_work) throw TooLong("the model has too many operations");
    slot = size();
    nodes_.push_back(node);
    if (2 * nodes_.size() > slots_.size()) {
        slots_.assign(4 * slots_.size(), vacant);
        for (Id id = 0; id < size(); ++id) slot_of(nodes_[id]) = id;
    }
    return size() - 1;
}

Id Graph::intern(const Ids& list) {
    const auto [entry, is_new] = list_numbers_.try_emplace(list, static_cast<Id>(lists_.size()));
    if (is_new) lists_.push_back(&entry->first);
    return entry->second;
}

Id Graph::constant(double value) {
    const auto bits = std::bit_cast<std::array<Id, 2>>(value);
    return intern({Op::Constant, Stage::Start, {bits[0], bits[1], 0}});
}

std::optional<double> Graph::value(Id id) const {
    const Node& node = (*this)[id];
    if (node.op != Op::Constant) return std::nullopt;
    return std::bit_cast<double>(std::array{node.args[0], node.args[1]});
}

Id Graph::input(Stage stage) {
    require(stage <= Stage::End, "there is no such stage");
    return intern({Op::Input, stage, {size(), 0, 0}});
}

Stage Graph::stage_of(std::span<const Id> operands) const {
    Stage latest = Stage::Start;
    for (Id id : operands) latest = std::max(latest, (*this)[id].stage);
    for (Id id : operands) {
        const Stage own = nodes_[id].stage;
        require(own == Stage::Start || own == latest || latest <= Stage::Backward ||
                    (own == Stage::GroupStart && latest == Stage::GroupEnd),
                "a value of one row or group is used after that row or group has ended");
    }
    return latest;
}

// A constant 0 is taken as an absent term, so its product with an infinity is 0 and not NaN.
// comparison.py declines a user's model in which that changes a row's density.
std::optional<Id> Graph::simplified(Op op, Id a, Id b, Id c) {
    if (const auto x = value(a), y = value(b), z = value(c); x && y && z)
        return constant(bayesmix::apply(op, *x, *y, *z));
    switch (op) {
        case Op::Add:
            if (is_zero(a) || is_zero(b)) return is_zero(a) ? b : a;
            break;
        case Op::Subtract:
            if (is_zero(b)) return a;
            break;
        case Op::Multiply:
            if (is_zero(a) || is_zero(b)) return zero;
            if (a == one || b == one) return a == one ? b : a;
            break;
        case Op::Divide:
            if (is_zero(a) || b == one) return a;
            if (is_per_row(nodes_[a].stage) && !is_per_row(nodes_[b].stage))
                return apply(Op::Multiply, a, apply(Op::Divide, one, b));
            break;
        case Op::Select:
            if (const auto condition = value(a)) return *condition != 0 ? b : c;
            if (b == c) return b;
            break;
        default: break;
    }
    return std::nullopt;
}

Id Graph::apply(Op op, Id a, Id b, Id c) {
    require(arity(op) > 0, "the operation is not elementwise");
    require((arity(op) > 1 || b == zero) && (arity(op) > 2 || c == zero), "the operation has too many operands");
    const Stage stage = stage_of(std::array{a, b, c});
    if (const auto simpler = simplified(op, a, b, c)) return *simpler;
    if ((op == Op::Add || op == Op::Multiply) && a > b) std::swap(a, b);
    return intern({op, stage, {a, b, c}});
}

Id Graph::dot(std::span<const Id> left, std::span<const Id> right) {
    require(left.size() == right.size(), "the lists of a dot product differ in length");
    const bool per_row = is_per_row(std::max(stage_of(left), stage_of(right)));
    Ids first, second, shared_first, shared_second;
    for (std::size_t i = 0; i < left.size(); ++i) {
        Id a = left[i], b = right[i];
        if (is_zero(a) || is_zero(b)) continue;
        // A product of two values of a row costs nothing more as a term.
        if (const Node& term = nodes_[a == one ? b : a];
            (a == one || b == one) && term.op == Op::Multiply && is_per_row(term.stage)) {
            a = term.args[0];
            b = term.args[1];
        }
        if (is_per_row(nodes_[a].stage) && !is_per_row(nodes_[b].stage)) std::swap(a, b);
        const bool shared = per_row ? !is_per_row(nodes_[b].stage) : value(a) && value(b);
        (shared ? shared_first : first).push_back(a);
        (shared ? shared_second : second).push_back(b);
    }
    // Terms that every row shares are added up once.
    Id rest = zero;
    for (std::size_t i = 0; i < shared_first.size(); ++i)
        rest = apply(Op::Add, rest, apply(Op::Multiply, shared_first[i], shared_second[i]));
    if (first.empty()) return rest;
    if (first.size() == 1) return apply(Op::Add, rest, apply(Op::Multiply, first[0], second[0]));
    Ids operands = first;
    operands.insert(operands.end(), second.begin(), second.end());
    return apply(Op::Add, rest, intern({Op::Dot, stage_of(operands), {intern(first), intern(second), 0}}));
}

// Its operands are gathered first, so it needs several terms for each. Rows have products of their own, in `Tape`.
bool Graph::worth_a_product(std::span<const Id> left, std::span<const Id> right, std::size_t length) const {
    std::vector<std::array<std::size_t, 2>> n_present(length);
    for (int side : {0, 1}) {
        std::optional<Stage> stage;
        for (std::size_t i = 0; Id id : side ? right : left) {
            n_present[i++ % length][side] += !is_zero(id);
            if (value(id)) continue;
            if (is_per_row(nodes_[id].stage) || nodes_[id].stage != stage.value_or(nodes_[id].stage)) return false;
            stage = nodes_[id].stage;
        }
        if (!stage) return false;
    }
    std::size_t n_terms = 0;
    for (const auto [of_left, of_right] : n_present) n_terms += of_left * of_right;
    const std::size_t dense = left.size() * right.size() / length;
    return n_terms >= std::max({fewest_terms, 2 * (left.size() + right.size()), dense / max_sparsity});
}

Ids Graph::product(std::span<const Id> left, std::span<const Id> right, std::size_t length) {
    require(length && left.size() % length == 0 && right.size() % length == 0, "the matrices don't conform");
    const std::size_t m = left.size() / length, n = right.size() / length;
    const bool dense = worth_a_product(left, right, length);
    if (dense && m > n) return transposed(product(right, left, length), m);  // vectors run along the longer side
    Id whole = zero;
    if (dense) {
        const std::array stages{*std::ranges::max_element(left, {}, [&](Id id) { return nodes_[id].stage; }),
                                *std::ranges::max_element(right, {}, [&](Id id) { return nodes_[id].stage; })};
        const Id first = intern(Ids(left.begin(), left.end())), second = intern(transposed(right, length));
        whole = intern({Op::Product, stage_of(stages), {first, second, static_cast<Id>(length)}});
    }
    Ids entries(m * n);
    for (Id i = 0; i < entries.size(); ++i) {
        const auto row = left.subspan(i / n * length, length), column = right.subspan(i % n * length, length);
        const auto absent = [](Id a, Id b) { return is_zero(a) || is_zero(b); };
        if (!dense)
            entries[i] = dot(row, column);
        else if (!std::ranges::equal(row, column, absent))
            entries[i] = intern({Op::Entry, nodes_[whole].stage, {whole, i, 0}});
    }
    return entries;
}

Id Graph::override(Id value_of, Id proxy) {
    const Stage stage = stage_of(std::array{value_of, proxy});
    if (value(value_of) && value(proxy)) return value_of;
    return intern({Op::Override, stage, {value_of, proxy, 0}});
}

Id Graph::row_sum(Id a, Id b) {
    if (is_zero(a) || is_zero(b)) return zero;
    if ((*this)[a].stage < (*this)[b].stage) std::swap(a, b);
    require(is_per_row(nodes_[a].stage), "a sum over rows needs a value of each row");
    if (b != one && !is_per_row(nodes_[b].stage)) return apply(Op::Multiply, b, row_sum(a, one));
    return intern({Op::RowSum, Stage::GroupEnd, {a, b, 0}});
}

Id Graph::group_sum(Id a) {
    if (a == zero) return zero;
    require((*this)[a].stage == Stage::GroupEnd, "a sum over groups needs a sum over rows");
    return intern({Op::GroupSum, Stage::End, {a, 0, 0}});
}

}  // namespace bayesmix
