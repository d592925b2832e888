// SplitMix64 (Steele, Lea and Flood 2014). The standard library's distributions differ between compilers.
#pragma once

#include <cstdint>

namespace bayesmix {

constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;

// These take one word or a vector of them. They are inlined, so that each instruction set has its own copy.
[[gnu::always_inline]] inline auto mix(auto bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
}

[[gnu::always_inline]] inline auto hash(auto key, auto number) { return mix(mix(key) + mix(number + golden_ratio)); }

// Strictly between 0 and 1.
template <class Real>
[[gnu::always_inline]] inline Real to_uniform(auto bits) {
    return __builtin_bit_cast(Real, bits >> 12 | 0x3FF0000000000000) - (1 - 0x1p-53);
}

class Random {
public:
    explicit Random(std::uint64_t seed) : state_(seed) {}

    double uniform() { return to_uniform<double>(mix(state_ += golden_ratio)); }

private:
    std::uint64_t state_;
};

}  // namespace bayesmix
