// A graph of operations on single numbers, which simplifies and checks itself as it is built.
//
// A node can only name earlier nodes of a compatible stage, so any graph that exists is safe to run.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "ops.hpp"

namespace bayesmix {

using Id = std::uint32_t;
using Ids = std::vector<Id>;

// When a node is computed. A group is the rows that share some inputs, such as a pattern of gaps.
enum class Stage : std::uint8_t {
    Start,       // once, before the rows
    GroupStart,  // for each group
    Forward,     // for each row, up to the table of log joints
    Backward,    // for each row, from the responsibilities
    GroupEnd,    // for each group, from sums over its rows
    End,         // once, from sums over the groups
};

constexpr bool is_per_row(Stage stage) { return stage == Stage::Forward || stage == Stage::Backward; }

// Something that JAX can do and the core can't, so that the caller may turn to XLA.
struct Unsupported : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct TooLong : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* message) {
    if (!holds) throw std::invalid_argument(message);
}

struct Node {
    Op op;
    Stage stage;
    // Operands. For Dot, two lists; for Product, two and the length that they share; for Entry, a product and a place
    // in it; for Constant, its bits; for Input, its own number.
    std::array<Id, 3> args;

    bool operator==(const Node&) const = default;
};

// A matrix whose rows have this length, with its columns as rows.
Ids transposed(std::span<const Id> matrix, std::size_t length);

class Graph {
public:
    static constexpr Id zero = 0, one = 1, minus_zero = 2;
    static constexpr bool is_zero(Id id) { return id == zero || id == minus_zero; }

    Graph();

    Id constant(double value);
    Id input(Stage stage);
    Id apply(Op op, Id a, Id b = zero, Id c = zero);
    Id dot(std::span<const Id> left, std::span<const Id> right);
    // [m, n] from [m, length] and [n, length]. It is one dense operation if that pays, and otherwise dot products.
    Ids product(std::span<const Id> left, std::span<const Id> right, std::size_t length);
    Id override(Id value, Id proxy);
    Id row_sum(Id a, Id b);
    Id group_sum(Id a);

    // The derivative of sum_i seeds_i outputs_i with respect to each input, as new nodes.
    Ids gradient(std::span<const Id> outputs, std::span<const Id> seeds, std::span<const Id> inputs);

    const Node& operator[](Id id) const { return nodes_.at(id); }
    const Ids& list(Id number) const { return *lists_[number]; }
    Id size() const { return static_cast<Id>(nodes_.size()); }
    std::optional<double> value(Id id) const;
    std::size_t n_entries(Id product) const {
        const auto [left, right, length] = nodes_[product].args;
        return list(left).size() / length * (list(right).size() / length);
    }

    // Calls `visit` with every node that this one reads.
    void for_operands(Id id, auto visit) const {
        const Node node = nodes_[id];
        if (node.op == Op::Entry) {
            visit(node.args[0]);
        } else if (node.op == Op::Dot || node.op == Op::Product) {
            for (int side : {0, 1})
                for (Id operand : list(node.args[side])) visit(operand);
        } else if (node.op != Op::Constant && node.op != Op::Input) {
            for (Id operand : node.args) visit(operand);
        }
    }

private:
    Id intern(Node node);
    Id intern(const Ids& list);
    Stage stage_of(std::span<const Id> operands) const;
    bool worth_a_product(std::span<const Id> left, std::span<const Id> right, std::size_t length) const;
    std::optional<Id> simplified(Op op, Id a, Id b, Id c);

    std::vector<Node> nodes_;
    Ids slots_;  // an open-addressed set of the nodes
    std::map<Ids, Id> list_numbers_;
    std::vector<const Ids*> lists_;
    std::size_t work_ = 0;
};

}  // namespace bayesmix
