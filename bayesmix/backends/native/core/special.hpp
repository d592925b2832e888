// Special functions of positive arguments, written once for numbers and for vectors of them.
#pragma once

namespace bayesmix {
namespace {  // each instruction set needs a copy of its own

constexpr int shift = 10;  // from here up, the asymptotic series reach full precision

template <class T, int n>
T polynomial(T x, const double (&highest_first)[n]) {
    // Horner's rule for all but the last term, as two chains in x^2, so that each step need not wait for the last.
    const T square = x * x;
    T sums[] = {T{} + highest_first[0], T{} + highest_first[1]};
#pragma GCC unroll 16
    for (int i = 2; i < n - 1; ++i) sums[i % 2] = sums[i % 2] * square + highest_first[i];
    return (sums[(n - 1) % 2] * x + sums[n % 2]) * x + highest_first[n - 1];
}

// x (x + 1) ... (x + shift - 1) and its derivative for a small x, and x moved past them.
template <class T>
struct Rising {
    T product = T{} + 1, slope = T{}, moved;

    explicit Rising(T x) : moved(x < shift ? x + shift : x) {
        for (int i = 0; i < shift; ++i) {
            slope = slope * (x + i) + product;
            product *= x + i;
        }
        product = x < shift ? product : T{} + 1;
        slope = x < shift ? slope : T{};
    }
};

template <class T>
T positive_log_gamma(T x, auto log) {
    constexpr double stirling[] = {1. / 156, -691. / 360360, 1. / 1188, -1. / 1680, 1. / 1260, -1. / 360, 1. / 12};
    constexpr double half_log_two_pi = 0.91893853320467274178;
    const Rising rising(x);
    const T y = rising.moved, inverse = 1 / y;
    return (y - 0.5) * log(y) - y + half_log_two_pi + inverse * polynomial(inverse * inverse, stirling) -
           log(rising.product);
}

template <class T>
T positive_digamma(T x, auto log) {
    constexpr double series[] = {1. / 12, -691. / 32760, 1. / 132, -1. / 240, 1. / 252, -1. / 120, 1. / 12};
    const Rising rising(x);
    const T inverse = 1 / rising.moved, square = inverse * inverse;
    return log(rising.moved) - inverse / 2 - square * polynomial(square, series) - rising.slope / rising.product;
}

}  // namespace
}  // namespace bayesmix
