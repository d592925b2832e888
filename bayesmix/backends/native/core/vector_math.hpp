// The widest vector that this file is being compiled for, and elementary functions of it.
#pragma once

#include <cstdint>

#include "special.hpp"

namespace bayesmix {
namespace {

#if defined(__AVX512F__)
constexpr int lanes = 8, n_registers = 32;
#elif defined(__AVX2__)
constexpr int lanes = 4, n_registers = 16;
#elif defined(__aarch64__)
constexpr int lanes = 2, n_registers = 32;
#else
constexpr int lanes = 2, n_registers = 16;
#endif

using Vector = double __attribute__((vector_size(8 * lanes)));
using Bits = std::uint64_t __attribute__((vector_size(8 * lanes)));

constexpr double infinity = __builtin_inf();
constexpr double log_two_high = 0x1.62e42feep-1, log_two_low = 0x1.a39ef35793c76p-33;
constexpr double rounder = 0x1.8p52;  // adding it leaves the nearest integer in the lowest bits

inline Vector all(double value) { return value - Vector{}; }

inline Vector load(const double* from) {
    Vector value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
}

inline void store(double* to, Vector value) { __builtin_memcpy(to, &value, sizeof value); }

inline double total(Vector value) {
    double sum = 0;
    for (int lane = 0; lane < lanes; ++lane) sum += value[lane];
    return sum;
}

// exp(x) = 2^n exp(r), with |r| at most log(2) / 2 and Taylor's series for exp(r).
inline Vector exp(Vector x) {
    constexpr double twice_taylor[] = {
        2. / 479001600, 2. / 39916800, 2. / 3628800, 2. / 362880, 2. / 40320, 2. / 5040, 2. / 720,
        2. / 120,       2. / 24,       2. / 6,       1,           2,          2};
    const Vector shifted = x * 1.4426950408889634 + rounder, n = shifted - rounder;
    const Vector r = x - n * log_two_high - n * log_two_low;
    const Vector result = polynomial(r, twice_taylor) * Vector((Bits(shifted) + 1022) << 52);
    return x < -708 ? Vector{} : x > 709.9 ? all(infinity) : result;
}

// log(2^n m) = n log(2) + 2 artanh((m - 1) / (m + 1)), with m between sqrt(1 / 2) and sqrt(2).
inline Vector log(Vector x) {
    constexpr double artanh[] = {2. / 21, 2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11,
                                 2. / 9,  2. / 7,  2. / 5,  2. / 3,  2};
    constexpr std::uint64_t one = 0x3FF0000000000000, root_half = 0x3FE6A09E667F3BCD;
    const Bits exponent = (Bits(x) + (one - root_half)) >> 52;
    const Vector m = Vector(Bits(x) + one - (exponent << 52));
    const Vector n = Vector(exponent | Bits(all(rounder))) - (rounder + 1023), s = (m - 1) / (m + 1);
    const Vector result = n * log_two_high + (s * polynomial(s * s, artanh) + n * log_two_low);
    constexpr double least = 0x1p-1022;  // a subnormal number counts as 0, as it does in XLA
    return x >= least ? (x < infinity ? result : x) : x > -least ? all(-infinity) : all(__builtin_nan(""));
}

// The second term puts back what was lost in rounding 1 + x.
inline Vector log1p(Vector x) {
    const Vector sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return log(sum) + (lost == lost ? lost : Vector{});
}

inline Vector abs(Vector x) { return Vector(Bits(x) << 1 >> 1); }

inline Vector sqrt(Vector x) {
    for (int lane = 0; lane < lanes; ++lane) x[lane] = __builtin_sqrt(x[lane]);
    return x;
}

// Taylor's series near 0, where subtracting 1 would lose digits.
inline Vector expm1(Vector x) {
    constexpr double taylor[] = {
        1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320, 1. / 5040,
        1. / 720,        1. / 120,       1. / 24,       1. / 6,       1. / 2,      1};
    return abs(x) < 0.35 ? x * polynomial(x, taylor) : exp(x) - 1;
}

// exp(x^2) erfc(x) for x >= 0. Times 1 + 2 x, it is fitted to 4e-15 by a polynomial in (x - 3.75) / (x + 3.75), the
// variable of Shepherd and Laframboise (1981).
inline Vector positive_erfcx(Vector x) {
    constexpr double fitted[] = {
        -2.4685129291414757e-09, -2.039944511055846e-09, 3.115507183839653e-08,  1.9214253909714203e-08,
        -2.466690677321778e-07,  -5.175022432645627e-08, 1.7394927449163166e-06, -9.781787834235372e-07,
        -1.1436015351483199e-05, 2.2386770152113977e-05, 5.164545597055509e-05,  -0.0002901549833186973,
        0.0002937147464507544,   0.0017556260576207046,  -0.00974657976362071,   0.02836227739103335,
        -0.05869339856604422,    0.09230432116243081,    -0.10880393014321532,   0.08227673849008213,
        0.0035854154855042286,   -0.1402405985855468,    1.2375126308378281};
    return polynomial(1 - 7.5 / (x + 3.75), fitted) / (1 + 2 * x);
}

inline Vector erfcx(Vector x) {
    const Vector positive = positive_erfcx(abs(x));
    return x < 0 ? 2 * exp(x * x) - positive : positive;
}

inline Vector erfc(Vector x) {
    const Vector tail = positive_erfcx(abs(x)) * exp(-x * x);
    return x < 0 ? 2 - tail : tail;
}

}  // namespace
}  // namespace bayesmix
