"""Every family and kind of model has XLA's density and gradient on the core."""

from importlib import import_module

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix import backends
from bayesmix.engines.feed import Feed
from tests.conftest import ROOT
from tests.families.test_conformance import CASES as CONFORMING
from tests.families.test_conformance import Logistic
from tests.regressions import padded, visits

N_ROWS = 150  # two tiles and a part of one
RNG = np.random.default_rng(0)
REAL = RNG.normal(size=(N_ROWS, 3)) * [1, 20, 0.1] + [0, 300, -4]
POSITIVE, SHARES = RNG.gamma(3, 2, (N_ROWS, 2)), RNG.beta(2, 3, (N_ROWS, 2))
COUNTS, ANGLES = RNG.binomial(7, 0.3, (N_ROWS, 4)), RNG.vonmises(1, 2, (N_ROWS, 2))
TABLE = pd.DataFrame(
    {"x": REAL[:, 1], "site": np.resize(["a", "b", "c"], N_ROWS), "hours": POSITIVE[:, 0], "y": COUNTS[:, 0]}
)
PANEL = visits(RNG.integers(1, 6, 70))[0]
PANEL_OF_COUNTS = PANEL.assign(y=PANEL["y"].abs().round())
FOLLOWED = {"time": POSITIVE.min(1), "end": POSITIVE[:, 1]}
ANNOTATIONS = {"sample_weight": RNG.uniform(0.2, 3, N_ROWS), "labels": RNG.choice([-1, -1, -1, 0, 1], N_ROWS)}


def gappy(cells, share=0.15):
    return np.where(np.random.default_rng(1).random(cells.shape) < share, np.nan, cells)


def regression(family, y=TABLE["y"], **options):
    family = bm.Regression("y ~ x + site + offset(log(hours))", family, shared=["x"])
    return bm.Mixture(2, family, **options), TABLE.assign(y=gappy(y, 0.05))


def program(name, **arguments):
    module = import_module(f"models.{name}")
    return bm.from_numpyro(module.model, dims=module.DIMS), arguments


FAMILIES = {
    **{form: (bm.Gaussian(form), REAL) for form in ("full", "tied", "diag", "spherical")},
    **{form: (bm.Gaussian(form), REAL) for form in ("EVI", "VEE", "VVE", "EEV")},
    "factors": (bm.Factors(2), np.c_[REAL, POSITIVE]),
    "shared factors": (bm.Factors(1, shared=True), REAL),
    "t": (bm.StudentT(), REAL),
    "t of one shape": (bm.StudentT(covariance="VEV"), REAL),
    "t with 5 df": (bm.StudentT(5), REAL[:, :1]),
    "skew-normal": (bm.SkewNormal(), REAL),
    "skew-t": (bm.SkewT(), REAL[:, :2]),
    "bernoulli": (bm.Bernoulli(), COUNTS % 2),
    "trait": (bm.LatentTrait(bm.Ordinal(), nodes=7), COUNTS % [2, 3, 4, 3]),
    "binomial": (bm.Binomial(7), COUNTS),
    "categorical": (bm.Categorical(), COUNTS % [2, 3, 4, 3]),
    "joint categorical": (bm.Categorical(joint=True), COUNTS[:, :2] % [2, 3]),
    "ordinal": (bm.Ordinal(), COUNTS),
    "poisson": (bm.Poisson(), COUNTS),
    "multinomial": (bm.Multinomial(), COUNTS),
    "negative binomial": (bm.NegativeBinomial(), COUNTS),
    "log-normal": (bm.LogNormal(), POSITIVE),
    "gamma": (bm.Gamma(), POSITIVE),
    "weibull": (bm.Weibull(), POSITIVE),
    "censored gamma": (bm.Censored(bm.Gamma(), 2, 9), POSITIVE),
    "censored normal": (bm.Censored(bm.Gaussian("diag"), upper=1), ANGLES),
    "beta": (bm.Beta(), SHARES),
    "von mises": (bm.VonMises(), ANGLES),
    "a user's family": (Logistic(), REAL),
}
PROGRAMS = {
    "annotators": {"item": np.arange(N_ROWS) // 3, "annotator": COUNTS[:, 0] % 4, "label": COUNTS[:, 1] % 3},
    "bernoulli": {"y": COUNTS % 2},
    "censored_trajectories": padded(PANEL),
    "count_trajectories": padded(PANEL_OF_COUNTS),
    "cure": FOLLOWED,
    "experts": {"x": REAL[:, 0], "y": ANGLES[:, 0]},
    "growth": padded(PANEL),
    "growth_mixture": padded(PANEL),
    "latent_class": {"y": COUNTS % 5 - 1},
    "line_and_background": {"x": REAL[:, 0], "error": POSITIVE[:, 0], "y": ANGLES[:, 0]},
    "mixed_types": {
        "score": REAL[:, 0],
        "member": COUNTS[:, 0] % 2,
        "visits": COUNTS[:, 1],
        "region": COUNTS[:, 2] % 3,
    },
    "multivariate_gaussian": {"y": ANGLES},
    "occupancy": {"habitat": REAL[:, 0], "seen": gappy(COUNTS % 2)},
    "regression": {"x": REAL[:, 0], "y": ANGLES[:, 0]},
    "signal_and_outliers": {"y": REAL[:, 0]},
    "stick_breaking": {"y": REAL[:, 0]},
    "univariate_gaussian": {"y": REAL[:, 0]},
}
MIXED = bm.Columns({(0, 1): bm.Gaussian(), 2: bm.Poisson(), 3: bm.Categorical(), 4: bm.Gamma()})
PRIORS = {"mu": dist.Laplace(0, 3), "sigma": dist.HalfCauchy(2), "corr": dist.LKJCholesky(2, 2.0)}

# A model, its data and, where there are any, the annotations. Unlike components put -inf into the table.
MODELS = {
    **{name: (bm.Mixture(3, family), cells) for name, (family, cells) in FAMILIES.items()},
    **{f"{name}, gaps": (bm.Mixture(2, family), gappy(cells)) for name, (family, cells) in FAMILIES.items()},
    **{f"program {name}": program(name, **arguments) for name, arguments in PROGRAMS.items()},
    "one component": (bm.Mixture(1), REAL),
    "many patterns of gaps": (bm.Mixture(2), gappy(RNG.normal(size=(N_ROWS, 7)), 0.3)),
    "gaps, weights and labels": (bm.Mixture(2), gappy(REAL), ANNOTATIONS),
    "program with weights and labels": (*program("univariate_gaussian", y=REAL[:, 0]), ANNOTATIONS),
    "mixed columns": (bm.Mixture(2, MIXED), gappy(np.c_[REAL[:, :2], COUNTS[:, :2] % 4, POSITIVE[:, 0]])),
    "own priors": (bm.Mixture(2, bm.Gaussian(priors=PRIORS)), ANGLES),
    "sticks": (bm.Mixture(5, weights=bm.StickBreaking(0.5)), REAL[:, 0]),
    "sparse weights": (bm.Mixture(5, weights=bm.Dirichlet(0.01)), REAL[:, 0]),
    "groups": (bm.Mixture(2), PANEL, {"groups": "subject"}),
    "growth": (bm.Mixture(2, bm.Regression("y ~ time")), PANEL, {"groups": "subject"}),
    "random effects": (bm.Mixture(2, bm.Regression("y ~ time + (time | subject)")), PANEL),
    "random intercept": (bm.Mixture(2, bm.Regression("y ~ time + (1 | subject)", bm.Poisson())), PANEL_OF_COUNTS),
    "random slope of counts": (
        bm.Mixture(2, bm.Regression("y ~ time + (time | subject)", bm.Poisson(), nodes=9)),
        PANEL_OF_COUNTS,
    ),
    "ordinal random intercept": (
        bm.Mixture(2, bm.Regression("y ~ time + (1 | subject)", bm.Ordinal())),
        PANEL_OF_COUNTS.assign(y=PANEL_OF_COUNTS["y"] % 4),
    ),
    "a variance for each wave": (
        bm.Mixture(2, bm.Regression("y ~ time + (1 | subject)", sigma_by="wave")),
        PANEL.assign(wave=PANEL.groupby("subject").cumcount()),
    ),
    "proportional hazards": (
        bm.Mixture(2, bm.Regression("hours ~ x", bm.Weibull(), shared=["x"], proportional_hazards=True)),
        TABLE,
    ),
    "cure": (bm.Mixture(2, [bm.Censored(bm.Weibull(), upper="end"), bm.PointMass(np.inf)]), FOLLOWED),
    "regression": regression(bm.Gaussian()),
    "tobit": regression(bm.Censored(bm.Gaussian(), lower=0)),
    "ordinal regression": regression(bm.Ordinal()),
    "t regression": regression(bm.StudentT()),
    "poisson regression": regression(bm.Poisson()),
    "negative binomial regression": regression(bm.NegativeBinomial()),
    "logistic regression": regression(bm.Bernoulli(), TABLE["y"] % 2),
    "experts": regression(bm.Binomial(7), weights=bm.Gated("~ x + site")),
    "gates": (bm.Mixture(3, weights=bm.Gated("~ x + site")), TABLE.drop(columns="y")),
    "zero-inflated": (bm.Mixture(2, [bm.PointMass(), bm.Poisson()]), gappy(COUNTS[:, 0])),
    "zero-inflated regression": (bm.Mixture(2, [bm.PointMass(), bm.Regression("y ~ x", bm.Poisson())]), TABLE),
    "unlike supports": (bm.Mixture(3, [bm.Gaussian(), bm.LogNormal(), bm.Uniform(-1, 1)]), REAL[:, 0]),
    "angles and guesses": (bm.Mixture(2, [bm.VonMises(), bm.Uniform()]), ANGLES[:, 0]),
    "a fixed mean": (bm.Mixture(2, [bm.Gaussian(), bm.Gaussian(fixed={"mu": 1.0})]), REAL[:, 0]),
    "fixed sds": (bm.Mixture(2, bm.Gaussian(fixed={"sigma": 2.0})), ANGLES),
    "a rate fixed at zero": (bm.Mixture(2, [bm.Poisson(fixed={"mu": 0}), bm.Poisson()]), COUNTS[:, 0]),
}
QUICK = {"gaps, weights and labels", "experts", "unlike supports", "program growth"}  # XLA takes seconds for each
# A rotation among columns of unlike units cancels huge terms, so that XLA's own gradient moves with the last bit of u.
ROTATED = {"VVE", "EEV"}


def densities(backend, target, rows, points):
    with backends.using(backends.preferred(backend)):
        density = Feed(rows.distinct).density(target)
        return np.array([np.hstack(density.value_and_gradient(u, weight)) for u in points for weight in (0.0, 1.0)])


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in MODELS])
def test_value_and_gradient_equal_xlas(name):
    model, data, given = (*MODELS[name], {})[:3]
    with backends.using(backends.preferred("native")):
        binding, rows = model._bind(data, **given)
    points = np.random.default_rng(2).normal(size=(4, binding.target.size)) * [[0], [0.1], [0.5], [1]]
    found, expected = (densities(backend, binding.target, rows, points) for backend in ("native", "xla"))
    assert np.isfinite(expected).all()
    rounding = np.zeros(len(found))
    if name.removesuffix(", gaps") in ROTATED:
        rounding = abs(densities("xla", binding.target, rows, np.nextafter(points, np.inf)) - expected).max(1)
    for ours, theirs, own in zip(found, expected, rounding, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=max(1e-9, 100 * own))


def test_no_family_or_program_is_left_out():
    assert {type(case.values[0]) for case in CONFORMING} <= {type(family) for family, _ in FAMILIES.values()}
    assert {path.stem for path in (ROOT / "models").glob("*.py")} == {*PROGRAMS, "hidden_markov"}  # which needs XLA
