"""The conformance suite that every built-in family passes, for checking your own."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from bayesmix import backends
from bayesmix.backends import traced
from bayesmix.data.domains import ANGLE, BINARY, LEVEL
from bayesmix.data.instrument import NO_BOUNDS
from bayesmix.data.rows import Rows
from bayesmix.engines.em import EM
from bayesmix.engines.feed import Feed
from bayesmix.errors import BayesmixWarning
from bayesmix.families.base import FamilySpec
from bayesmix.fitting.pipeline import fit
from bayesmix.fitting.simulation import simulate
from bayesmix.models.mixture.spec import Mixture
from bayesmix.record.reading import read_rows
from bayesmix.result.fit import Fit
from bayesmix.runtime import Progress, computing
from bayesmix.runtime.numerics import Array, Params

__all__ = ["check_family", "check_mixture"]

_N_ROWS = 1000
_N_GAPPY_ROWS = 20
_FALSE_ALARM = 1e-6
_N_CELLS = 3000  # of the grid over which a density is integrated
_MAX_MASS_ERROR = 2e-3


def check_family(
    family: FamilySpec, params: Mapping[str, Any], log_density: Callable[..., Array], *, like: Any = None, seed: int = 0
) -> None:
    """Simulate a mixture of the family, fit it by EM, and check the result against an independent formula.

    The checks: the density equals the formula, both as fitted and as the NumPyro distribution; gaps are integrated
    out, leave gradients finite and are filled with possible values; the likelihood-ratio test accepts the true
    parameters; one column's density integrates to one; and a closed-form update ends where numerical optimisation does.

    Parameters
    ----------
    family : family
        The one to check.
    params : dict
        Values for two or more well separated components, as `simulate` takes them, with "pi".
    log_density : callable
        A formula such as SciPy's, called as `log_density(y, **one_component)` with rows y [N, D] and the values of
        `fit.posterior`. It returns [N, D] if the columns are independent, and otherwise [N]. A NaN that it returns
        for a row with gaps skips that row.
    like : table, optional
        The family's columns, where `simulate` can't make them up.
    seed : int, default 0
        For the simulation and the fit.

    Raises
    ------
    AssertionError
        Naming the first check that fails.

    Examples
    --------
    >>> from scipy import stats
    >>> from bayesmix.testing import check_family
    >>> check_family(bm.Poisson(), {"pi": [0.6, 0.4], "mu": [2, 20]}, lambda y, mu: stats.poisson.logpmf(y, mu))
    """
    model = Mixture(len(params["pi"]), family)
    data, _, truth = simulate(model, _N_ROWS, params, like=like, seed=seed)
    fitted = fit(model, data, EM(starts=4), seed=seed, progress=False)
    estimate = {str(name): values.to_numpy()[0, 0] for name, values in fitted.posterior.items()}
    y = fitted.record.rows.fields["y"]
    expected = _table(log_density, y, estimate)

    _check_distribution(fitted, y, expected)
    reached = fitted.log_likelihood
    _require_close(reached, special.logsumexp(expected, 0).sum(), "The fitted log-likelihood differs from log_density")
    _check_recovery(fitted, reached, special.logsumexp(_table(log_density, y, truth), 0).sum())
    _check_gaps(fitted, data, lambda y: special.logsumexp(_table(log_density, y, estimate), 0))
    if not fitted.record.parts[0].family.given_total:  # which sums to one for each total
        _check_total_mass(fitted)
    if fitted.record.draws.target.has_m_step:
        _check_update(fitted)


def check_mixture(families: Sequence[FamilySpec], data: Any, *, seed: int = 0) -> None:
    """Fit one component of each family by EM, and check that the mixture integrates to one.

    Parameters
    ----------
    families : list of family
        Unlike families that describe the same columns.
    data : table
        A column that they share. Of a wider table, the first column's marginal density is checked.
    seed : int, default 0
        For the fit.

    Raises
    ------
    AssertionError
        If the total mass is not within 0.002 of 1.

    Examples
    --------
    >>> from bayesmix.testing import check_mixture
    >>> check_mixture([bm.Poisson(), bm.Uniform()], [0, 1, 1, 2, 2, 3, 17, 30])
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BayesmixWarning)  # a poor fit is a density all the same
        fitted = fit(Mixture(len(families), list(families)), data, EM(starts=2), seed=seed, progress=False)
    _check_total_mass(fitted)


def _check_total_mass(fitted: Fit) -> None:
    """Sums the first column's probabilities over its atoms, and integrates its density between them."""
    record = fitted.record.normalised
    families = [part.family for part in record.parts if 0 in part.columns]
    cells = fitted.record.rows.fields["y"]
    seen, schema = cells[~np.isnan(cells[:, 0]), 0], record.binding.schema
    lower, upper = schema.windows.get(schema.names[0], NO_BOUNDS).at(record.binding.blank_rows(record.rows, 1))
    lower, upper = np.ravel(lower)[0], np.ravel(upper)[0]

    def density(values: Array, among: list[Any]) -> Array:
        possible = np.any(
            [family.supports(np.repeat(values[:, None], family.n_columns, 1))[:, 0] for family in among], 0
        )
        possible &= (lower <= values) & (values <= upper)
        rows = Rows.of(record.binding.blank_rows(record.rows, possible.sum()), pd.RangeIndex(possible.sum()))
        rows.fields["y"][:, 0] = values[possible]
        found = np.zeros(len(values))
        with record.computing():
            (logs,) = record.scorer.map(rows, lambda _, log_density: (log_density[0],), Progress(False))
        found[possible] = np.nan_to_num(np.exp(logs))  # far into a light tail, every component underflows
        return found

    continuous = [family for family in families if np.ravel(family.continuous)[0]]
    discrete = [family for family in families if not np.ravel(family.continuous)[0]]
    mass = 0.0
    if discrete:
        few = discrete[0].domain in (BINARY, LEVEL) and len(families) == 1
        whole = np.arange(min(0, np.floor(seen.min())), seen.max() + 1 if few else 10 * seen.max() + 100)
        mass += density(np.union1d(whole, seen), discrete).sum()
    if continuous:
        edges = _edges(seen, all(family.domain is ANGLE for family in continuous))
        edges = np.unique(edges.clip(lower, upper))
        mass += density(edges[:-1] + 0.5001 * np.diff(edges), continuous) @ np.diff(edges)
    _require(abs(mass - 1) < _MAX_MASS_ERROR, f"The density integrates to {mass:.4f}, and not to 1.")


def _edges(seen: Array, circular: bool) -> Array:
    """A grid that is fine among the data and near the usual bounds 0 and 1, and reaches far into both tails."""
    if circular:
        return np.linspace(-np.pi, np.pi, _N_CELLS)
    low, high = seen.min(), seen.max()
    steps = np.geomspace(1e-9, 1e6, _N_CELLS // 4)
    around = [low - (high - low) * steps, high + (high - low) * steps, [0, 1], steps, -steps, 1 - steps]
    among = [np.linspace(low, high, _N_CELLS), np.quantile(seen, np.linspace(0, 1, _N_CELLS // 4))]
    return np.unique(np.concatenate([*around, *among]).round(12))


def _table(log_density: Callable[..., Array], y: Array, values: Params) -> Array:
    """log p(z = k, y_n) [K, N] by the independent formula."""
    table = []
    for k, pi in enumerate(values["pi"]):
        found = np.asarray(log_density(y, **{name: own[k] for name, own in values.items() if name != "pi"}))
        table.append(np.log(pi) + (np.where(np.isnan(y), 0, found).sum(1) if found.ndim == 2 else found))
    return np.array(table)


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _require_close(found: Array | float, expected: Array | float, fault: str) -> None:
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-6, equal_nan=False, err_msg=f"{fault}.")


@traced
def _by_distribution(target: Any, draws: Params, y: Array) -> Array:
    (part,) = target.parts
    cells = y if part.family.domain.continuous else y.astype(int)
    params = jax.tree.map(lambda values: values[0], draws)
    return part.each(lambda own: part.family.distribution(own).log_prob(cells).reshape(len(y), -1).sum(1), params)


def _check_distribution(fitted: Fit, y: Array, expected: Array) -> None:
    with computing():
        found = _by_distribution(fitted.record.draws.target, fitted.record.draws.flat, y)[fitted.record.permutation[0]]
    log_pi = np.log(fitted.posterior["pi"].to_numpy()[0, 0])
    _require_close(found + log_pi[:, None], expected, "`distribution` differs from log_density")


def _check_recovery(fitted: Fit, reached: float, at_truth: float) -> None:
    """Twice the gain over the truth is chi-squared if the sampler, the density and the optimiser agree."""
    ratio, limit = 2 * (reached - at_truth), stats.chi2.isf(_FALSE_ALARM, fitted.record.draws.target.n_free)
    _require(ratio > -1e-3, f"EM stops {-ratio / 2:.3g} below the log-likelihood of the true parameters.")
    _require(
        ratio < limit,
        f"The true parameters are not recovered: the likelihood ratio is {ratio:.1f}, and chance explains "
        f"{limit:.1f}. Check that `sample`, `report` and `from_report` agree with the density.",
    )


def _check_gaps(fitted: Fit, data: pd.DataFrame, formula: Callable[[Array], Array]) -> None:
    blank = np.random.default_rng(0).random((_N_GAPPY_ROWS, data.shape[1])) < 0.3
    blank[0], blank[1] = True, False
    gappy = data.head(_N_GAPPY_ROWS).mask(blank)
    rows, target = read_rows(fitted.record, gappy), fitted.record.draws.target
    found, expected = fitted.score_samples(gappy), formula(rows.fields["y"][1:])
    _require_close(found[0], 0.0, "A row of nothing but gaps must have a density of 1")
    known = ~np.isnan(expected)
    _require_close(found[1:][known], expected[known], "With gaps, the density differs from log_density")
    with backends.using(backends.preferred(fitted.backend)):
        *_, gradient = Feed(rows).density(target).value_and_gradient(fitted.record.draws.optima[0].u, 1.0)
    _require(np.isfinite(gradient).all(), "Gaps make the gradient NaN. Replace them before computing the density.")
    (filled,) = fitted.impute(gappy, draws=1)
    _require(not filled.isna().any().any(), "`draw` leaves gaps unfilled.")
    read_rows(fitted.record, filled)  # refuses values outside the support


def _check_update(fitted: Fit) -> None:
    target, optimum = fitted.record.draws.target, fitted.record.draws.optima[0]

    def loss(u: Array) -> tuple[float, Array]:
        objective, _, gradient = density.value_and_gradient(u, 0.0)
        return -float(objective), -gradient

    with backends.using(backends.preferred(fitted.backend)):
        density = Feed(fitted.record.rows.distinct).density(target)
        gain = loss(optimum.u)[0] - optimize.minimize(loss, optimum.u, jac=True, method="L-BFGS-B").fun
    _require(gain < 1e-3, f"`update` stops short: numerical optimisation raises the log-likelihood by {gain:.3g}.")
