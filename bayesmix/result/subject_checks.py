"""Findings about repeated measures: differences between subjects that the model lacks, and variances on a boundary."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesmix import backends
from bayesmix.analysis.diagnostics import Finding
from bayesmix.data.formula import spelled, with_random_term
from bayesmix.data.groups import PRESENT
from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.engines.em import EM
from bayesmix.engines.feed import Feed
from bayesmix.errors import BayesmixError, listing
from bayesmix.families.base import FamilySpec
from bayesmix.families.gaussian import Gaussian
from bayesmix.families.regression import Regression
from bayesmix.families.regression.spec import MAX_NODES
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.random_effects import InterceptPart, RandomEffectsPart
from bayesmix.models.mixture.spec import Mixture
from bayesmix.result import subject_effects, subject_scores
from bayesmix.result.record import Record
from bayesmix.result.replicates import counts_rows
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params

_MAX_CELLS = 50_000  # measurements that are looked at
_FALSE_ALARM = 1e-3  # for the whole fit
_WORTH_ADDING = 0.05  # the p-value of a slope that joins a formula which has to change anyway
_MIN_GAIN = 8.0  # nats that random effects must add to one population, for its subjects to differ at all
_ZERO_SD = 0.03  # of the error with which one subject's measurements give its effect
_NEAR_ZERO = 0.15  # a posterior's 5% quantile over its median, which is 0.09 for a half-normal one
_MAX_QUADRATURE_ERROR = 0.5  # nats, up to a thousand subjects


def findings(record: Record) -> Iterator[Finding]:
    """The checks are made at the draw of highest likelihood, on a sample of the subjects if they are very many."""
    mixture, draws = record.mixture, record.draws
    if mixture is None or mixture.groups is None:
        return
    best = np.nan_to_num(draws.stats["total_log_likelihood"].ravel(), nan=-np.inf).argmax(keepdims=True)
    scorer, rows = record.scorer.take(best), record.rows.take(np.flatnonzero(record.rows.weight))
    if not counts_rows(record):  # scaled to Kish's effective number of subjects
        rows = replace(rows, weight=rows.weight * rows.weight.sum() / (rows.weight @ rows.weight))
    most = max(_MAX_CELLS // rows.fields[PRESENT].shape[1], 200)
    sample = rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:most]))
    shares, log_likelihood = scorer.map(sample, lambda shares, values: (shares[0].T, values[0]), Progress(False))
    p_values = subject_scores.p_values(mixture, scorer, sample, shares.T)
    occupied = (sample.weight @ shares >= 1).mean()  # empty components are not held against the fit
    score = log_likelihood @ sample.weight - draws.target.n_free * occupied
    if finding := _correlated(mixture, p_values) or _one_population(mixture, p_values, sample, score):
        yield finding
    for part in mixture.target.parts:
        if isinstance(part, RandomEffectsPart) and "random_sd" not in part.family.held:
            yield from _on_boundary(mixture, part, record.reported(), rows)
        if isinstance(part, InterceptPart):
            errors = subject_effects.quadrature_error(part, scorer, sample)[0]
            error = np.average((shares.T[list(part.components)] * errors).sum(0), weights=sample.weight)
            yield from _coarse_quadrature(part, abs(error), rows.weight.sum())


def _correlated(mixture: MixtureBinding, p_values: dict[subject_scores.Effect, float]) -> Finding | None:
    """Residuals that go together within subjects more often than chance explains."""
    ranked = sorted(p_values, key=p_values.__getitem__)
    columns = list(dict.fromkeys(effect[0] for effect in ranked if p_values[effect] < _FALSE_ALARM / len(ranked)))
    if not columns:
        return None
    slopes = [along for (column, along), p in p_values.items() if column == columns[0] and along and p < _WORTH_ADDING]
    describing = [choice for choice in mixture.choices if columns[0] in choice.columns]
    choice = max(describing, key=lambda choice: isinstance(choice.family, Regression))
    return Finding(
        "correlated",
        f"The residuals of {listing(columns)} are correlated within subjects, beyond what the model allows. Ordinary "
        "differences between subjects then pass for classes, and intervals are too narrow. "
        + _remedy(mixture, choice, columns[0], slopes),
    )


def _one_population(
    mixture: MixtureBinding, p_values: dict[subject_scores.Effect, float], rows: Rows, score: float
) -> Finding | None:
    """Enough classes soak up the correlation, so the fit is also held against one class with random effects.

    `score` is its log-likelihood on `rows` less its number of parameters, as in AIC.
    """
    choice, *others = mixture.choices
    if others or len(choice.columns) > 1 or len(mixture.classes) == 1 or (rows.label != UNLABELLED).any():
        return None
    column, slopes = choice.columns[0], [along for _, along in p_values if along]
    formula, response = _as_regression(choice, column)
    if not p_values or not Regression.takes_random_intercept(response):
        return None
    table = mixture.table[mixture.table[mixture.groups].isin(rows.index)]

    def fitted(formula: str) -> float:
        try:
            binding, own = Mixture(1, Regression(formula, response))._bind(table, rows.weight, groups=mixture.groups)
            with backends.using(backends.preferred()):
                found = EM(starts=1).run(binding.target, Feed(own), 0, Progress(False))
        except BayesmixError:  # these subjects have too few visits for that model
            return -np.inf
        return found.optima[0].log_likelihood - binding.target.n_free

    options: list[list[str]] = [[]] * ((column, None) in p_values) + [[along] for along in slopes[:3]]
    scores = [fitted(with_random_term(formula, own, str(mixture.groups))) for own in options]
    if max(scores) < score or max(scores) < fitted(formula) + _MIN_GAIN:
        return None
    return Finding(
        "correlated",
        f"The values of {column!r} are correlated within subjects, and one class with random effects explains that "
        f"better than these {len(mixture.classes)} do (AIC is lower by {2 * (max(scores) - score):,.1f}). The classes "
        "may be only slices of ordinary differences between subjects. "
        + _remedy(mixture, choice, column, options[int(np.argmax(scores))]),
    )


def _as_regression(choice: Choice, column: str) -> tuple[str, FamilySpec]:
    """The formula and the response's family, which for any other family are those of a constant."""
    if isinstance(choice.family, Regression):
        return choice.family.formula, choice.family.family
    return f"{spelled(column)} ~ 1", choice.family


def _remedy(mixture: MixtureBinding, choice: Choice, column: str, slopes: list[str]) -> str:
    formula, response = _as_regression(choice, column)
    wanted = with_random_term(formula, slopes, str(mixture.groups))
    if not Regression.takes_random_intercept(response):
        return f"{response!r} takes no random effects. If a Gaussian response can stand in, use Regression({wanted!r})."
    family = "" if type(response) is Gaussian else f", {response!r}"
    where = " in a block of Columns" if len(mixture.schema.names) > 1 else ""
    return f"Give subjects their own effects: use Regression({wanted!r}{family}){where}."


def _coarse_quadrature(part: InterceptPart, error: float, n_subjects: float) -> Iterator[Finding]:
    """`error` is that in a subject's log-likelihood, on average."""
    if error * n_subjects > _MAX_QUADRATURE_ERROR * max(1, np.sqrt(n_subjects / 1000)):
        yield Finding(
            "quadrature",
            f"With {part.nodes} node(s), the integral over the random intercept puts an error of about "
            f"{error * n_subjects:.2g} into the log-likelihood. Fit again with more, as in "
            f"Regression(..., nodes={min(2 * part.nodes + 19, MAX_NODES)}).",
        )


def _on_boundary(mixture: MixtureBinding, part: RandomEffectsPart, reported: Params, rows: Rows) -> Iterator[Finding]:
    """A variance at 0, or a singular covariance. At an optimum that is a fault, and in a posterior a remark."""
    random, own = part.random, part.own(reported)
    n_visits = (~np.isnan(part.cells(rows.fields["y"]))).sum() / len(rows)
    error = np.reshape(own.get("sigma", 1.0), (*np.shape(own.get("sigma", 1.0)), 1)) / np.sqrt(n_visits)
    sd = own["random_sd"] * np.linalg.norm(random.root, axis=0) / error
    least = np.sqrt(np.linalg.eigvalsh(random.root @ own["random_cov"] @ random.root.T)[..., :1].clip(0)) / error
    point = len(sd) == 1

    def at_zero(values: Array) -> Array:
        low, middle = np.quantile(values, [0.05, 0.5], axis=0)
        return low < (_ZERO_SD if point else _NEAR_ZERO * middle)

    zero, singular = at_zero(sd), at_zero(least)[:, 0] & (not random.diagonal)
    if not (flagged := zero.any(1) | singular).any():
        return
    where = f" of {mixture.schema.names[part.columns[0]]!r}"
    if random.covariance == "separate" or not flagged.all():
        where += f" in component {listing(mixture.classes[k] for k in np.array(part.components)[flagged])}"
    if zero.any():
        what = f"The variance of the random {listing(np.array(random.terms)[zero.any(0)])}{where} "
        what += "is estimated at zero" if point else "may well be zero"
        remedy = "Drop that random term"
    else:
        what = f"The random effects {listing(random.terms)}{where} "
        what += "have a correlation estimated at one" if point else "may well have a correlation of one"
        what += ", or minus one" if random.size == 2 else " (one follows from the others)"
        remedy = "Drop a random term, or write || for uncorrelated ones"
    if random.covariance != "common":
        remedy += ', or use random_covariance="common"'
    if point:
        yield Finding(
            "boundary",
            f"{what}: the fit is singular. That is the boundary of the parameters, where standard errors and BIC's "
            f'count of parameters don\'t hold. {remedy}. engine="nuts" shows how large a variance the data allows.',
        )
    else:
        yield Finding("boundary", f"{what}. The posterior allows for that. {remedy}, for a simpler model.", True)
