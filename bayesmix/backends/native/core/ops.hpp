// The operations of a graph, and their values on single numbers.
#pragma once

#include <cstdint>

namespace bayesmix {

// Operations on each element, with their numbers of operands. Truth values are 0 and 1.
// TileSum alone looks beyond its row: it gives every row of a tile the sum over them all.
// A random variate is a function of its key, and Hash makes a new key, uniform on (0, 1), from a key and a number.
// clang-format off
#define BAYESMIX_ELEMENTWISE(X)                                                                     \
    X(Add, 2) X(Subtract, 2) X(Multiply, 2) X(Divide, 2) X(Maximum, 2) X(Minimum, 2) X(Power, 2)    \
    X(Remainder, 2) X(Arctan2, 2) X(Less, 2) X(LessEqual, 2) X(Equal, 2) X(Select, 3) X(TileSum, 1) \
    X(Absolute, 1) X(Floor, 1) X(Round, 1) X(Sqrt, 1) X(Exp, 1) X(Expm1, 1) X(Log, 1) X(Log1p, 1)   \
    X(Logistic, 1) X(Tanh, 1) X(Sin, 1) X(Cos, 1) X(Erf, 1) X(Erfc, 1) X(LogGamma, 1) X(Digamma, 1) \
    X(BesselI0e, 1) X(BesselI1e, 1) X(Erfcx, 1) X(NormalQuantile, 1)                                \
    X(Hash, 2) X(NormalVariate, 1) X(LogGammaVariate, 2)

enum class Op : std::uint8_t {
#define X(name, arity) name,
    BAYESMIX_ELEMENTWISE(X)
#undef X
    Constant,
    Input,
    Override,  // the value of one operand, with the derivative of the other
    Dot,       // the sum of products of two lists
    Product,   // of two matrices, which has no value of its own
    Entry,     // one number of a product
    RowSum,    // a * b, summed over the rows of a group
    GroupSum,  // a, summed over the groups
};
// clang-format on

// The number of operands of an elementwise operation, and 0 for any other.
int arity(Op op);

double apply(Op op, double a, double b, double c);

}  // namespace bayesmix
