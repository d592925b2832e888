// The No-U-Turn sampler (Hoffman and Gelman 2014; Betancourt 2017) with a split Hamiltonian.
//
// In whitened coordinates x the posterior is nearly N(0, I). That part of the motion is an exact rotation, and
// only the remainder's gradient kicks the momentum (Shahbaba, Lan, Johnson and Neal 2014). Where the posterior
// is far from that, steps adapt to be small, and then this is the leapfrog.
#pragma once

#include "pass.hpp"
#include "random.hpp"

namespace bayesmix {

// Nesterov's dual averaging of the log step size.
struct StepSize {
    double latest, average, shortfall, count, anchor;

    void adapt(double acceptance, double target);
};

// u = centre + scale (I + V' diag(stretch - 1) V) x. `scale` is a square matrix or its diagonal, and the rows of V,
// `directions`, are orthonormal. There may be none.
struct Preconditioner {
    Values centre, scale, directions, stretch;
};

class Nuts {
public:
    using Vector = std::vector<double>;

    struct Point {
        Vector x, gradient;  // of the log density
        double log_density;
    };

    struct Transition {
        double energy = 0, n_steps = 0, acceptance = 0;
        bool diverging = false;
    };

    // The pass maps u, and then `rest`, to the log density, another number and the gradient.
    Nuts(Pass& pass, Preconditioner preconditioner, Values rest);

    Point at(Values x);
    Transition move(Point& point, Values momentum, double step_size, int max_depth, Random random);

private:
    // A stretch of trajectory, with momenta in the order in which they were reached.
    struct Tree {
        Point proposal;
        double energy, log_weight;
        Vector first, last, sum;
    };

    struct End {
        Point point;
        Vector momentum;
    };

    void stretch(Vector& x);
    void evaluate(Point& point);
    std::optional<Tree> grow(End& end, double step, int depth);
    bool join(Tree& tree, Tree&& later, double log_chance);

    Pass& pass_;
    const std::size_t size_;
    const Preconditioner preconditioner_;
    Vector gains_, change_, stretched_, inputs_, outputs_;
    Random random_{0};
    Transition transition_;
    double initial_energy_ = 0;
};

}  // namespace bayesmix
