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

}  // namespace
}  // namespace bayesmix
