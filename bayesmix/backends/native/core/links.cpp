#include "links.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>

namespace bayesmix {
namespace {

constexpr std::size_t rows_in_stretch = 2048;

// One row's entries. `Size` is a constant for the usual K, so that the loops over components unroll.
template <class Size>
struct Row {
    double* at;
    Size K;
    Size M;

    double& density(std::size_t k) const { return at[k * tile_rows]; }
    double& start(std::size_t m) const { return at[(K + m) * tile_rows]; }
    double& step(std::size_t m, std::size_t k) const { return at[(K + M + m * K + k) * tile_rows]; }
    double& total() const { return at[(K + M + M * K) * tile_rows]; }
};

struct Sweeps {
    const Links& links;
    std::size_t begin, end;
    Wanted wanted;
    double* table;
    std::span<double> before, after;
    std::vector<double>& scratch;

    template <class Size>
    Row<Size> row(std::size_t n, Size K, Size M) const {
        const std::size_t slot = links.slot[n];
        return {table + slot / tile_rows * (K + M + M * K + 1) * tile_rows + slot % tile_rows, K, M};
    }

    void leave(double& entry, double slope) const { entry = wanted == Wanted::Slopes ? slope : entry * slope; }

    // The scaled forward-backward recursions (Rabiner 1989).
    void chain(auto K) const {
        scratch.resize((end - begin + 3) * (K + 1));
        double *const beta = scratch.data(), *const slope = beta + K + 1, *alpha = slope + K + 1;
        for (std::size_t k = 0; k < K; ++k) alpha[k] = std::exp(before[k]);
        for (std::size_t n = begin; n < end; ++n) {
            const Row own = row(n, K, K);
            double *const next = alpha + K + 1, scale = 0;
            for (std::size_t k = 0; k < K; ++k) {
                double predicted = 0;
                for (std::size_t m = 0; m < K; ++m) predicted += alpha[m] * own.step(m, k);
                if (!links.copies[n]) own.density(k) = 1;
                scale += next[k] = (links.first[n] ? own.start(k) : predicted) * own.density(k);
            }
            next[K] = 1 / scale;
            for (std::size_t k = 0; k < K; ++k) next[k] *= next[K];
            own.total() = links.copies[n] ? own.total() + std::log(scale) : 0;
            alpha = next;
        }
        for (std::size_t k = 0; k < K; ++k) beta[k] = std::exp(after[k]);
        const double mass = std::inner_product(alpha, alpha + K, beta, 0.0);
        for (std::size_t k = 0; k < K; ++k) beta[k] /= mass, before[k] = std::log(alpha[k]);
        for (std::size_t n = end; n-- > begin; alpha -= K + 1) {
            const Row own = row(n, K, K);
            const bool first = links.first[n], counts = links.copies[n] || wanted == Wanted::Probabilities;
            const double* const previous = alpha - K - 1;
            for (std::size_t k = 0; k < K; ++k) {
                slope[k] = own.density(k) * beta[k] * alpha[K];
                own.density(k) = counts ? alpha[k] * beta[k] : 0;
                leave(own.start(k), first ? slope[k] : 0);
            }
            for (std::size_t m = 0; m < K; ++m) {
                double onward = 0;
                for (std::size_t k = 0; k < K; ++k) {
                    onward += own.step(m, k) * slope[k];
                    leave(own.step(m, k), first ? 0 : previous[m] * slope[k]);
                }
                beta[m] = first ? 1 : onward;
            }
        }
        for (std::size_t k = 0; k < K; ++k) after[k] = std::log(beta[k]);
    }

    // In logs, since a unit's early rows can make a state as unlikely as its later rows make it likely.
    void nest(std::size_t K, std::size_t M) const {
        scratch.resize((end - begin + 1) * 2 * M + K);
        double *const posterior = scratch.data(), *const marginal = posterior + 2 * M;
        const auto mixed = [&](std::size_t n) { return marginal + K + (n - begin) * 2 * M; };  // and then the state
        for (std::size_t n = begin; n < end; ++n) {
            const Row own = row(n, K, M);
            for (std::size_t m = 0; m < M; ++m) {
                double& density = mixed(n)[m] = 0;
                for (std::size_t k = 0; k < K; ++k) density += own.step(m, k) * own.density(k);
                if (links.first[n]) before[m] = std::log(own.start(m));
                before[m] += links.copies[n] * std::log(density);
            }
            own.total() = (links.copies[n] ? links.copies[n] * own.total() : 0) + log_normalise(before);
            std::ranges::copy(before, mixed(n) + M);
        }
        for (std::size_t n = end; n-- > begin;) {
            const Row own = row(n, K, M);
            if (n + 1 == end || links.first[n + 1]) {
                if (n + 1 < end) std::ranges::fill(after, 0);
                for (std::size_t m = 0; m < M; ++m) posterior[m] = mixed(n)[M + m] + after[m];
                log_normalise({posterior, M});
                for (std::size_t m = 0; m < M; ++m) posterior[m] = std::exp(posterior[m]);
            }
            const double times = wanted == Wanted::Slopes ? links.copies[n] : 1;
            std::fill_n(marginal, K, 0);
            for (std::size_t m = 0; m < M; ++m) {
                leave(own.start(m), links.first[n] ? posterior[m] / own.start(m) : 0);
                for (std::size_t k = 0; k < K; ++k) {
                    const double slope = times * posterior[m] * own.density(k) / mixed(n)[m];
                    marginal[k] += own.step(m, k) * slope;
                    leave(own.step(m, k), slope);
                }
                if (wanted == Wanted::Probabilities) after[m] += links.copies[n] * std::log(mixed(n)[m]);
            }
            for (std::size_t k = 0; k < K; ++k) own.density(k) = marginal[k];
        }
    }

    // Subtracts the logsumexp, and returns it.
    static double log_normalise(std::span<double> logs) {
        const double largest = std::ranges::max(logs);
        double sum = 0;
        for (double value : logs) sum += std::exp(value - largest);
        const double total = largest + std::log(sum);
        for (double& value : logs) value -= total;
        return total;
    }
};

template <std::size_t n>
constexpr std::integral_constant<std::size_t, n> exactly;

}  // namespace

Links::Links(Coupling coupling, std::size_t n_components, std::size_t n_states, std::span<const Id> slot, Values first,
             Values copies, std::size_t n_slots)
    : coupling(coupling),
      n_components(n_components),
      n_states(n_states),
      slot(slot),
      first(first),
      copies(copies),
      bounds{0} {
    require(n_components > 0 && n_states > 0, "linked rows need components and states");
    require(coupling == Coupling::Nest || n_states == n_components, "a chain's states are its components");
    require(!slot.empty() && first.size() == slot.size() && copies.size() == slot.size(), "the links differ in length");
    require(std::ranges::max(slot) < n_slots, "a linked row lies beyond the tiles");
    for (std::size_t n = 1; n < slot.size(); ++n)
        if (first[n] && n - bounds.back() >= rows_in_stretch) bounds.push_back(n);
    bounds.push_back(slot.size());
}

void smooth(const Links& links, std::size_t begin, std::size_t end, Wanted wanted, double* table,
            std::span<double> before, std::span<double> after, std::vector<double>& scratch) {
    const Sweeps sweeps{links, begin, end, wanted, table, before, after, scratch};
    if (links.coupling == Coupling::Nest) return sweeps.nest(links.n_components, links.n_states);
    switch (links.n_components) {
        case 2: return sweeps.chain(exactly<2>);
        case 3: return sweeps.chain(exactly<3>);
        case 4: return sweeps.chain(exactly<4>);
        default: return sweeps.chain(links.n_components);
    }
}

}  // namespace bayesmix
