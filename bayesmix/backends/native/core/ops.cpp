#include "ops.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels.hpp"
#include "random.hpp"
#include "special.hpp"

namespace bayesmix {
namespace {

using std::numbers::pi, std::numbers::inv_sqrtpi, std::numbers::sqrt2;
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr auto scalar_log = [](double x) { return std::log(x); };

// The standard library's writes to a global, so threads can't share it.
double log_gamma(double x) {
    if (x == 1 || x == 2) return 0;
    if (std::isinf(x) || (x <= 0 && x == std::floor(x))) return infinity;
    if (!(x < 0)) return positive_log_gamma(x, scalar_log);
    return std::log(pi / std::abs(std::sin(pi * (x - std::round(x))))) - positive_log_gamma(1 - x, scalar_log);
}

double digamma(double x) {
    if (x <= 0 && x == std::floor(x)) return std::nan("");
    if (!(x < 0)) return positive_digamma(x, scalar_log);
    return positive_digamma(1 - x, scalar_log) - pi / std::tan(pi * (x - std::round(x)));
}

// exp(-|x|) I_order(|x|), by its power series, or far out by its asymptotic series.
double scaled_bessel(int order, double x) {
    x = std::abs(x);
    const bool near = x < 25;
    double term = 1, sum = 1;
    for (int k = 1; k < 100 && std::abs(term) > 1e-17 * sum; ++k) {
        term *= near ? x * x / (4 * k * (k + order)) : ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x);
        sum += term;
    }
    return near ? sum * std::exp(-x) * (order ? x / 2 : 1) : sum / std::sqrt(2 * pi * x);
}

// exp(x^2) erfc(x), by its asymptotic series where erfc is about to underflow.
double scaled_erfc(double x) {
    constexpr double series[] = {-135135, 10395, -945, 105, -15, 3, -1, 1};
    return x < 25 ? std::exp(x * x) * std::erfc(x) : polynomial(0.5 / (x * x), series) * inv_sqrtpi / x;
}

// Three of Halley's steps from Hastings's approximation (Abramowitz and Stegun 26.2.23).
double normal_quantile(double p) {
    if (p > 0.5) return -normal_quantile(1 - p);
    if (p == 0) return -infinity;
    const double t = std::sqrt(-2 * std::log(p));
    double x = polynomial(t, {0.010328, 0.802853, 2.515517}) / polynomial(t, {0.001308, 0.189269, 1.432788, 1.0}) - t;
    for (int step = 0; step < 3; ++step) {
        const double newton = (std::erfc(-x / sqrt2) / 2 - p) * std::sqrt(2 * pi) * std::exp(x * x / 2);
        x -= newton / (1 + x * newton / 2);
    }
    return x;
}

std::uint64_t bits(double x) { return std::bit_cast<std::uint64_t>(x); }

// Marsaglia's polar method.
double normal_variate(Random& random) {
    while (true) {
        const double x = 2 * random.uniform() - 1, y = 2 * random.uniform() - 1, square = x * x + y * y;
        if (square < 1) return x * std::sqrt(-2 * std::log(square) / square);
    }
}

// Marsaglia and Tsang's method. Gamma(a) is Gamma(a + 1) U^(1 / a), whose log stays finite however small a is.
double log_gamma_variate(Random& random, double shape) {
    if (!(shape >= 0 && shape < infinity)) return shape > 0 ? shape : std::nan("");
    if (shape < 1) {
        const double shrinkage = std::log(random.uniform()) / shape;
        return log_gamma_variate(random, shape + 1) + shrinkage;
    }
    const double offset = shape - 1. / 3, width = 1 / (3 * std::sqrt(offset));
    while (true) {
        const double x = normal_variate(random), root = 1 + width * x, cube = root * root * root;
        const double u = random.uniform();
        if (u < 1 - 0.0331 * x * x * x * x && root > 0) return std::log(offset * cube);
        if (std::log(u) < x * x / 2 + offset * (1 - cube + std::log(cube))) return std::log(offset * cube);
    }
}

}  // namespace

int arity(Op op) {
    switch (op) {
#define X(name, n) \
    case Op::name: return n;
        BAYESMIX_ELEMENTWISE(X)
#undef X
        default: return 0;
    }
}

double apply(Op op, double a, double b, double c) {
    Random random(bits(a));
    switch (op) {
        case Op::Add: return a + b;
        case Op::Subtract: return a - b;
        case Op::Multiply: return a * b;
        case Op::Divide: return a / b;
        case Op::Maximum: return a > b || a != a ? a : b;
        case Op::Minimum: return a < b || a != a ? a : b;
        case Op::Power: return std::pow(a, b);
        case Op::Remainder: return std::fmod(a, b);
        case Op::Arctan2: return std::atan2(a, b);
        case Op::Less: return a < b;
        case Op::LessEqual: return a <= b;
        case Op::Equal: return a == b;
        case Op::Select: return a != 0 ? b : c;
        case Op::Absolute: return std::abs(a);
        case Op::Floor: return std::floor(a);
        case Op::Round: return std::nearbyint(a);
        case Op::Sqrt: return std::sqrt(a);
        case Op::Exp: return std::exp(a);
        case Op::Expm1: return std::expm1(a);
        case Op::Log: return std::log(a);
        case Op::Log1p: return std::log1p(a);
        case Op::Logistic: return 1 / (1 + std::exp(-a));
        case Op::Tanh: return std::tanh(a);
        case Op::Sin: return std::sin(a);
        case Op::Cos: return std::cos(a);
        case Op::Erf: return std::erf(a);
        case Op::Erfc: return std::erfc(a);
        case Op::LogGamma: return log_gamma(a);
        case Op::Digamma: return digamma(a);
        case Op::BesselI0e: return scaled_bessel(0, a);
        case Op::BesselI1e: return std::copysign(scaled_bessel(1, a), a);
        case Op::Erfcx: return scaled_erfc(a);
        case Op::NormalQuantile: return normal_quantile(a);
        case Op::Hash: return to_uniform<double>(hash(bits(a), bits(b)));
        case Op::NormalVariate: return normal_variate(random);
        case Op::LogGammaVariate: return log_gamma_variate(random, b);
        case Op::TileSum: return tile_rows * a;  // a single number is the same in every row
        default: return std::nan("");
    }
}

}  // namespace bayesmix
