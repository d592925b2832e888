#include "nuts.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace bayesmix {
namespace {

// Longer steps make the means antithetic at the expense of the tails, and a fixed length can resonate.
constexpr double max_step = 1.0, jitter = 0.15;
constexpr double divergence = 1000;

double dot(Values a, Values b) { return kernels().inner(a.data(), b.data(), a.size()); }

double log_add(double a, double b) { return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b))); }

// Whether a stretch with these end momenta, which sum to a + b, still moves away from itself at both ends.
bool goes_on(Values first, Values last, Values a, Values b) {
    return dot(first, a) + dot(first, b) > 0 && dot(last, a) + dot(last, b) > 0;
}

}  // namespace

void StepSize::adapt(double acceptance, double target) {
    constexpr double delay = 10, shrinkage = 0.05, forgetting = 0.75;
    ++count;
    shortfall += (target - acceptance - shortfall) / (count + delay);
    latest = std::min(anchor - std::sqrt(count) / shrinkage * shortfall, std::log(max_step));
    average += (latest - average) * std::pow(count, -forgetting);
}

Nuts::Nuts(Pass& pass, Preconditioner preconditioner, Values rest)
    : pass_(pass),
      size_(preconditioner.centre.size()),
      preconditioner_(preconditioner),
      gains_(preconditioner.stretch.size()),
      change_(size_),
      inputs_(size_),
      outputs_(2 + size_) {
    const Values scale = preconditioner.scale;
    require(preconditioner.directions.size() == preconditioner.stretch.size() * size_,
            "each direction needs a stretch");
    require(scale.size() == size_ || scale.size() == size_ * size_, "the scale is neither a matrix nor a diagonal");
    inputs_.insert(inputs_.end(), rest.begin(), rest.end());
}

void Nuts::stretch(Vector& x) {
    const auto& [centre, scale, directions, stretch] = preconditioner_;
    if (stretch.empty()) return;
    for (std::size_t r = 0; r < stretch.size(); ++r)
        gains_[r] = (stretch[r] - 1) * dot(directions.subspan(r * size_, size_), x);
    kernels().combine_rows(directions.data(), gains_.data(), stretch.size(), size_, change_.data());
    std::ranges::transform(x, change_, x.begin(), std::plus{});
}

// Both products read a dense scale by its rows, so that one copy of it has to stay in the cache.
void Nuts::evaluate(Point& point) {
    const Values scale = preconditioner_.scale, gradient = std::span(outputs_).subspan(2);
    const bool diagonal = scale.size() == size_;
    stretch(stretched_ = point.x);
    for (std::size_t i = 0; i < size_; ++i)
        inputs_[i] = preconditioner_.centre[i] +
                     (diagonal ? scale[i] * stretched_[i] : dot(scale.subspan(i * size_, size_), stretched_));
    pass_(inputs_, outputs_);
    point.log_density = outputs_[0];
    if (diagonal)
        std::ranges::transform(scale, gradient, point.gradient.begin(), std::multiplies{});
    else
        kernels().combine_rows(scale.data(), gradient.data(), size_, size_, point.gradient.data());
    stretch(point.gradient);
}

Nuts::Point Nuts::at(Values x) {
    require(x.size() == size_, "the position has the wrong length");
    Point point{Vector(x.begin(), x.end()), Vector(size_), 0};
    evaluate(point);
    return point;
}

// Appends `later`, taking its proposal with the given chance. Returns false if the whole has turned back.
bool Nuts::join(Tree& tree, Tree&& later, double log_chance) {
    if (std::log(random_.uniform()) < log_chance) {
        tree.proposal = std::move(later.proposal);
        tree.energy = later.energy;
    }
    // The two checks that straddle the seam catch a turn that each half hides from the other.
    const bool onward = goes_on(tree.first, later.last, tree.sum, later.sum) &&
                        goes_on(tree.first, later.first, tree.sum, later.first) &&
                        goes_on(tree.last, later.last, tree.last, later.sum);
    tree.log_weight = log_add(tree.log_weight, later.log_weight);
    for (std::size_t i = 0; i < size_; ++i) tree.sum[i] += later.sum[i];
    tree.last = std::move(later.last);
    return onward;
}

// 2^depth further steps from `end`, or nothing if they diverge or turn back on themselves.
std::optional<Nuts::Tree> Nuts::grow(End& end, double step, int depth) {
    if (depth > 0) {
        auto tree = grow(end, step, depth - 1);
        auto later = tree ? grow(end, step, depth - 1) : std::nullopt;
        if (!later) return std::nullopt;
        const double log_chance = later->log_weight - log_add(tree->log_weight, later->log_weight);
        if (!join(*tree, std::move(*later), log_chance)) return std::nullopt;
        return tree;
    }
    Vector &x = end.point.x, &gradient = end.point.gradient, &p = end.momentum;
    const double cosine = std::cos(step), sine = std::sin(step);
    for (std::size_t i = 0; i < size_; ++i) {
        const double kicked = p[i] + step / 2 * (gradient[i] + x[i]);
        p[i] = cosine * kicked - sine * x[i];
        x[i] = cosine * x[i] + sine * kicked;
    }
    evaluate(end.point);
    for (std::size_t i = 0; i < size_; ++i) p[i] += step / 2 * (gradient[i] + x[i]);

    const double energy = dot(p, p) / 2 - end.point.log_density, error = energy - initial_energy_;
    ++transition_.n_steps;
    if (!std::isfinite(error) || error > divergence) {
        transition_.diverging = true;
        return std::nullopt;
    }
    transition_.acceptance += std::min(1.0, std::exp(-error));
    return Tree{end.point, energy, -error, p, p, p};
}

Nuts::Transition Nuts::move(Point& point, Values momentum, double step_size, int max_depth, Random random) {
    require(momentum.size() == size_, "the momentum has the wrong length");
    require(max_depth > 0 && max_depth < 30, "the depth is out of range");
    random_ = random;
    transition_ = {};
    const Vector p(momentum.begin(), momentum.end());
    const double step = std::min(step_size, max_step) * (1 + jitter * (2 * random_.uniform() - 1));
    initial_energy_ = dot(p, p) / 2 - point.log_density;

    End ends[] = {{point, p}, {point, p}};
    Tree tree{std::move(point), initial_energy_, 0, p, p, p};
    bool heading = true;
    for (int depth = 0; depth < max_depth; ++depth) {
        const bool forward = random_.uniform() < 0.5;
        if (std::exchange(heading, forward) != forward) std::swap(tree.first, tree.last);
        auto later = grow(ends[forward], forward ? step : -step, depth);
        if (!later) break;
        // Favouring the newer half moves the chain further, and is as valid (Betancourt 2017, A.3.2).
        const double log_chance = later->log_weight - tree.log_weight;
        if (!join(tree, std::move(*later), log_chance)) break;
    }
    point = std::move(tree.proposal);
    transition_.energy = tree.energy;
    transition_.acceptance /= transition_.n_steps;
    return transition_;
}

}  // namespace bayesmix
