"""Seeded tables that SciPy draws from a known mixture, and the faults that are planted in them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import bayesmix as bm

SIZES = 200, 600, 2500


class Case(NamedTuple):
    """A call of `bm.fit`, with the true responsibilities [N, K]."""

    model: Any
    data: pd.DataFrame
    truth: np.ndarray
    z: np.ndarray
    engine: Any = None
    groups: str | None = None


def _spread(rng, k, n_columns, least):
    """Places [K, D] from 0 to 1, each two at least `least` apart."""
    while True:
        places = rng.random((k, n_columns))
        if k == 1 or np.linalg.norm(places[:, None] - places, axis=-1)[np.triu_indices(k, 1)].min() > least:
            return places


def _case(family, y, z, log_density, pi, groups=None):
    table = y if isinstance(y, pd.DataFrame) else pd.DataFrame(y).add_prefix("x")
    return Case(bm.Mixture(len(pi), family), table, special.softmax(log_density + np.log(pi), 1), z, groups=groups)


def _log_density(classes, y):
    return (classes.logpmf if hasattr(classes, "logpmf") else classes.logpdf)(y[:, None])


def _independent(family, n_columns, least, distribution):
    """Columns that are independent within a class. `distribution` takes the classes' places."""

    def draw(rng, pi, z):
        places = _spread(rng, len(pi), n_columns, least)
        y = distribution(places[z]).rvs(random_state=rng)
        return _case(family, y, z, _log_density(distribution(places), y).sum(-1), pi)

    return draw


def _elliptical(family, df):
    def draw(rng, pi, z):
        centres, shapes = 8 * _spread(rng, len(pi), 3, 0.5), stats.wishart(9, np.eye(3) / 9).rvs(len(pi), rng)
        classes = [stats.multivariate_t(*pair, df) for pair in zip(centres, shapes.reshape(-1, 3, 3), strict=True)]
        y = np.array([one.rvs(len(z), rng) for one in classes])[z, np.arange(len(z))]
        return _case(family, y, z, np.transpose([one.logpdf(y) for one in classes]), pi)

    return draw


def _levels(family, probabilities):
    def draw(rng, pi, z):
        probs = probabilities(_spread(rng, len(pi), 8, 1.1))
        y = (rng.random((len(z), 8, 1)) > probs[z].cumsum(-1)[..., :-1]).sum(-1)
        return _case(family, y + 1, z, np.log(probs[:, np.arange(8), y]).sum(-1).T, pi)

    return draw


def _ratings(places):
    return np.diff(special.expit(np.array([-np.inf, -2, -0.7, 0.7, 2, np.inf]) - (6 * places[..., None] - 3)))


def _mixed(rng, pi, z):
    sizes, answers = (KINDS[name](rng, pi, z) for name in ("gaussian", "bernoulli"))
    with np.errstate(divide="ignore"):
        log_density = np.log(sizes.truth / pi) + np.log(answers.truth / pi)
    return _case(None, sizes.data.join((answers.data > 0).add_prefix("has_")), z, log_density, pi)


def _lines(family, distribution):
    """`distribution` takes the linear predictors."""

    def draw(rng, pi, z):
        lines, x = 8 * _spread(rng, len(pi), 2, 0.4) - 4, rng.uniform(-2, 2, len(z))
        linear = lines[:, 0] + x[:, None] * lines[:, 1]
        y = distribution(linear[np.arange(len(z)), z]).rvs(random_state=rng)
        return _case(bm.Regression("x0 ~ x1", family), np.c_[y, x], z, _log_density(distribution(linear), y), pi)

    return draw


def _growth(rng, pi, z):
    z, time = z[: len(z) // 2], np.arange(5.0)
    means = (np.array([10, 3]) * _spread(rng, len(pi), 2, 0.4)) @ [np.ones(5), time]
    within = stats.multivariate_normal(cov=np.eye(5) + 1.5**2)
    y = means[z] + within.rvs(len(z), rng)
    table = pd.DataFrame({"x0": y.ravel(), "time": np.tile(time, len(z)), "id": np.arange(len(z)).repeat(5)})
    return _case(
        bm.Regression("x0 ~ time + (1 | id)"), table, z, within.logpdf(y[:, None] - means).reshape(len(z), -1), pi, "id"
    )


def _censored(rng, pi, z):
    places = 8 * _spread(rng, len(pi), 3, 0.5)
    y, classes = rng.normal(places[z]), stats.norm(places)
    upper = places[:, 0].max() + 0.3
    y[:, 0] = np.minimum(y[:, 0], upper)
    log_density = np.where((y == upper)[:, None], classes.logsf(upper), classes.logpdf(y[:, None])).sum(-1)
    family = bm.Columns({"x0": bm.Censored(bm.Gaussian(), upper=upper), ("x1", "x2"): bm.Gaussian("diag")})
    return _case(family, y, z, log_density, pi)


def _with_gaps(rng, pi, z):
    places = 8 * _spread(rng, len(pi), 4, 0.6)
    y = np.where(rng.random((len(z), 4)) < 0.1, np.nan, rng.normal(places[z]))
    return _case(bm.Gaussian("tied"), y, z, np.nansum(stats.norm(places).logpdf(y[:, None]), -1), pi)


KINDS = {
    "gaussian": _elliptical(bm.Gaussian(), np.inf),
    "student": _elliptical(bm.StudentT(), 3),
    "diagonal": _independent(bm.Gaussian("diag"), 4, 0.5, lambda at: stats.norm(7 * at, 0.7 + 0.6 * at[..., ::-1])),
    "gaps": _with_gaps,
    "log-normal": _independent(bm.LogNormal(), 3, 0.5, lambda at: stats.lognorm(1.0, scale=np.exp(6 * at))),
    "gamma": _independent(bm.Gamma(), 3, 0.5, lambda at: stats.gamma(6, scale=np.exp(3 * at))),
    "beta": _independent(bm.Beta(), 3, 0.5, lambda at: stats.beta(2 + 16 * at, 18 - 16 * at)),
    "angles": _independent(bm.VonMises(), 3, 0.5, lambda at: stats.vonmises(6, 4 * at - 2)),
    "poisson": _independent(bm.Poisson(), 4, 0.6, lambda at: stats.poisson((1 + 3.5 * at) ** 2)),
    "negative binomial": _independent(
        bm.NegativeBinomial(), 5, 0.8, lambda at: stats.nbinom(2, 2 / (2 + np.exp(4 * at)))
    ),
    "binomial": _independent(bm.Binomial(12), 4, 0.6, lambda at: stats.binom(12, 0.1 + 0.8 * at)),
    "bernoulli": _independent(bm.Bernoulli(), 14, 1.5, lambda at: stats.bernoulli(special.expit(6 * at - 3))),
    "categorical": _levels(
        bm.Categorical(), lambda at: special.softmax(-((3 * at[..., None] - np.arange(4)) ** 2) / 2, -1)
    ),
    "ordinal": _levels(bm.Ordinal(), _ratings),
    "mixed": _mixed,
    "regression": _lines(None, lambda at: stats.norm(at, 0.6)),
    "student regression": _lines(bm.StudentT(), lambda at: stats.t(2.5, at, 0.5)),
    "count regression": _lines(bm.NegativeBinomial(), lambda at: stats.nbinom(8, 8 / (8 + np.exp(4 + at / 2)))),
    "growth": _growth,
    "censored": _censored,
}
CONJUGATE = "gaussian", "diagonal", "gaps", "poisson", "binomial", "bernoulli", "categorical", "mixed"


def draw(kind, rng, n_rows, k):
    pi = rng.dirichlet(np.full(k, 12.0))
    return KINDS[kind](rng, pi, rng.choice(k, n_rows, p=pi))


def _first_column(case, rng, share, change):
    chosen = rng.permutation(len(case.data)) < max(1, share * len(case.data))
    return case._replace(data=case.data.assign(x0=case.data["x0"].mask(chosen, change(case.data["x0"]))))


def _code(case, rng, kind):
    code = rng.choice([99, 999] if case.data["x0"].max() < 30 else [9999])
    return _first_column(case, rng, rng.uniform(0.01, 0.2), lambda _: code)


def _slip(case, rng, kind):
    return _first_column(case, rng, 0.003, lambda values: 1000 * (1 + values.abs()))


def _identifier(case, rng, kind):
    """Serial numbers from three sites, which say nothing of the class."""
    n_rows = len(case.z)
    return case._replace(data=case.data.assign(record=10_000 * rng.integers(1, 4, n_rows) + rng.permutation(n_rows)))


def _echoes(case, rng, kind):
    """Three more columns that share most of their values, and say nothing of the class."""
    common = rng.permutation(case.data["x0"])
    echo = {f"y{d}": np.where(rng.random(len(common)) < 0.9, common, rng.permutation(common)) for d in range(3)}
    return case._replace(data=case.data.assign(**echo))


def _noise(case, rng, kind):
    return case._replace(
        data=draw(kind, rng, len(case.z) * (1 + (kind == "growth")), 1).data, truth=case.truth[:, :1] * 0 + 1
    )


def _stopped_early(case, rng, kind):
    short = {"em": bm.EM(max_iter=2), "svi": bm.SVI(max_steps=10), "gibbs": bm.Gibbs(draws=6, warmup=0, thin=1)}
    engine = short.get(case.engine, bm.NUTS(draws=10, warmup=5))
    return case._replace(engine=replace(engine, starts=int(rng.integers(1, 3))))


def _fitted_by(family):
    def plant(case, rng, kind):
        own = bm.Regression("x0 ~ x1", family) if kind.endswith("regression") else family
        return case._replace(model=bm.Mixture(case.model.n_components, own))

    return plant


_CODED = [kind for kind in KINDS if kind not in ("beta", "binomial", "bernoulli", "categorical", "censored")]
_MEASURED = ["gaussian", "diagonal", "gaps", "mixed", "regression", "growth", "gamma"]
# Each fault, with the kinds of table that can have it.
FAULTS = {
    "code": (_code, _CODED),
    "slip": (_slip, _MEASURED),
    "identifier": (_identifier, ["gaussian", "diagonal", "mixed"]),
    "dependence": (
        _echoes,
        ["diagonal", "poisson", "binomial", "bernoulli", "categorical", "ordinal", "beta", "angles"],
    ),
    "noise": (_noise, [kind for kind in KINDS if kind != "censored"]),
    "unfinished": (_stopped_early, list(KINDS)),
    "heavy tails": (_fitted_by(bm.Gaussian()), ["student", "student", "student regression"]),
    "skew": (_fitted_by(bm.Gaussian()), ["log-normal", "gamma"]),
    "overdispersion": (_fitted_by(bm.Poisson()), ["negative binomial", "count regression"]),
    "ceiling": (_fitted_by(bm.Gaussian("diag")), ["censored"]),
    "no random effect": (_fitted_by(bm.Regression("x0 ~ time")), ["growth"]),
}


def pair(seed):
    """What a seed draws, and its table twice: well specified, and with one fault."""
    rng, fault = np.random.default_rng(seed), list(FAULTS)[seed % len(FAULTS)]
    plant, kinds = FAULTS[fault]
    kind, n_rows, k = str(rng.choice(kinds)), int(rng.choice(SIZES)), int(rng.integers(2, 5))
    engine = str(rng.choice(["default", "default", "em", "svi", "gibbs" if kind in CONJUGATE else "em"]))
    clean = draw(kind, rng, n_rows, k)._replace(engine=None if engine == "default" else engine)
    return {"fault": fault, "kind": kind, "rows": n_rows, "k": k, "engine": engine}, clean, plant(clean, rng, kind)
