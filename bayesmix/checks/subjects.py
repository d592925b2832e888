"""Findings about repeated measures: differences between subjects that the model lacks, and variances on a boundary."""

from collections.abc import Iterator

import numpy as np

from bayesmix.checks import quadrature, subject_scores
from bayesmix.data.rows import UNLABELLED, WIDTH, Rows
from bayesmix.engines.em import EM
from bayesmix.errors import BayesmixError
from bayesmix.findings import Finding, Kind, SetOption, Severity, thresholds
from bayesmix.findings.remedies import BY_NUTS
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.suggestions import RandomEffectsFor
from bayesmix.record.record import Record
from bayesmix.resampling.refit import Refit
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.regression import subject_effects
from bayesmix.text import IN_COLUMNS, class_listing, listing

_MAX_CELLS = 50_000  # measurements that are looked at
_MIN_SUBJECTS = 200  # however long they are
_WORTH_ADDING = 0.05  # the p-value of a slope that joins a formula which has to change anyway
_MAX_SLOPES = 3  # each costs a fit


def findings(record: Record) -> Iterator[Finding]:
    """The checks are made at the draw of highest likelihood, on a sample of the subjects if they are very many."""
    if record.binding.groups is None:
        return
    scorer, rows = record.best, record.effective(record.rows.positive)
    most = max(int(_MAX_CELLS / rows.fields[WIDTH].mean()), _MIN_SUBJECTS)
    sample = rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:most]))
    responsibilities, log_likelihood = scorer.map(
        sample, lambda table, totals: (table[0].T, totals[0]), Progress(False)
    )
    p_values = subject_scores.p_values(record.binding, scorer, sample, responsibilities.T)
    occupied = (sample.weight @ responsibilities >= 1).mean()  # empty components are not held against the fit
    score = log_likelihood @ sample.weight - scorer.target.n_free * occupied
    if finding := _correlated(record.binding, p_values) or _one_population(record, p_values, sample, score):
        yield finding
    for part in record.parts:
        if part.effects and "random_sd" not in part.family.held:
            yield from _on_boundary(record, part, rows)
        if part.by_quadrature:
            errors = subject_effects.quadrature_error(part, scorer, sample)[0]
            error = np.average((responsibilities.T[list(part.components)] * errors).sum(0), weights=sample.weight)
            nodes = part.latents.nodes
            yield from quadrature.too_coarse("Regression", nodes, part.random.size, abs(error), rows.weight.sum())
        elif part.effects and part.formula.wave_field:
            yield from _noiseless_waves(record, part)


def _correlated(binding: Binding, p_values: dict[subject_scores.Effect, float]) -> Finding | None:
    """Residuals that go together within subjects more often than chance explains."""
    ranked = sorted(p_values, key=p_values.__getitem__)
    beyond_chance = [effect for effect in ranked if p_values[effect] < thresholds.CORRELATED_P / len(ranked)]
    if not (columns := list(dict.fromkeys(column for column, _ in beyond_chance))):
        return None
    slopes = [along for (column, along), p in p_values.items() if column == columns[0] and along and p < _WORTH_ADDING]
    text = (
        f"The residuals of {listing(columns)} are correlated within subjects, beyond what the model allows. Ordinary "
        "differences between subjects then pass for classes, and intervals are too narrow."
    )
    return _advised(text, RandomEffectsFor(binding, columns[0]), slopes, {"p": p_values[ranked[0]]})


def _one_population(
    record: Record, p_values: dict[subject_scores.Effect, float], rows: Rows, score: float
) -> Finding | None:
    """Enough classes soak up the correlation, so the fit is also held against one class with random effects.

    `score` is its log-likelihood on `rows` less its number of parameters, as in AIC.
    """
    column, *others = record.binding.schema.names
    if others or len(record.parts) > 1 or record.n_components == 1 or (rows.label != UNLABELLED).any():
        return None
    if not p_values or not (suggestion := RandomEffectsFor(record.binding, column)).possible:
        return None

    def fitted(slopes: list[str] | None) -> float:
        try:
            target, bound_rows = suggestion.one_population(slopes, rows)
            draws = Refit(record, bound_rows).run(EM(starts=1), Progress(False), target)
        except BayesmixError:  # these subjects have too few visits for that model
            return -np.inf
        return draws.optima[0].log_likelihood - target.n_free

    options = [[along] for _, along in p_values if along][:_MAX_SLOPES]
    options = [[], *options] if (column, None) in p_values else options
    best = max(scores := list(map(fitted, options)))
    if best < score or best < fitted(None) + thresholds.RANDOM_EFFECTS_GAIN:
        return None
    text = (
        f"The values of {column!r} are correlated within subjects, and one class with random effects explains that "
        f"better than these {record.n_components} do (AIC is lower by {2 * (best - score):,.1f}). The classes may be "
        "only slices of ordinary differences between subjects."
    )
    return _advised(text, suggestion, options[scores.index(best)], {"aic_gain": 2 * (best - score)})


def _advised(text: str, suggestion: RandomEffectsFor, slopes: list[str], figures: dict[str, float]) -> Finding:
    remedy = suggestion.remedy(slopes)
    advice = (
        f"Give subjects their own effects: use {remedy.text}{IN_COLUMNS * (len(suggestion.binding.schema.names) > 1)}."
    )
    if not suggestion.possible:
        advice = (
            f"{suggestion.response!r} takes no random effects. If a Gaussian response can stand in, use {remedy.text}."
        )
    return Finding(Kind.CORRELATED, f"{text} {advice}", remedy, figures=figures)


def _noiseless_waves(record: Record, part: Part) -> Iterator[Finding]:
    """Where Mplus would report a negative residual variance."""
    sigma = part.own(record.reported())["sigma"][0]
    vanished = (sigma < thresholds.ZERO_SD * sigma.max(-1, keepdims=True)).any(0)
    if vanished.any() and not record.engine.uses_prior:
        remedy, waves = SetOption("sigma_by", None), np.array(record.binding.coords[f"{part.prefix}wave"])
        yield Finding(
            Kind.BOUNDARY,
            f"The residual variance of {record.binding.schema.names[part.columns[0]]!r} is estimated at zero in wave "
            f"{listing(waves[vanished].tolist())}. That is the boundary of the parameters, where standard errors don't "
            f"hold. Use one variance, with {remedy.text}, or a curve that bends more, or {BY_NUTS.text}.",
            remedy,
        )


def _on_boundary(record: Record, part: Part, rows: Rows) -> Iterator[Finding]:
    """A variance at 0, or a singular covariance. At an optimum that is a fault, and in a posterior a remark."""
    random, reported = part.random, part.own(record.reported())
    n_visits = (~np.isnan(part.cells(rows.fields["y"]))).sum() / len(rows)
    error = np.atleast_3d(reported.get("sigma", 1.0)).mean(-1, keepdims=True) / np.sqrt(n_visits)
    sd = reported["random_sd"] * np.linalg.norm(random.root, axis=0) / error
    least = np.sqrt(np.linalg.eigvalsh(random.root @ reported["random_cov"] @ random.root.T)[..., :1].clip(0)) / error
    point = len(sd) == 1

    def at_zero(values: Array) -> Array:
        low, middle = np.quantile(values, [0.05, 0.5], axis=0)
        return low < (thresholds.ZERO_SD if point else thresholds.NEAR_ZERO * middle)

    zero, singular = at_zero(sd), at_zero(least)[:, 0] & (not random.diagonal)
    if not (flagged := zero.any(1) | singular).any():
        return
    where = f" of {record.binding.schema.names[part.columns[0]]!r}"
    if random.covariance == "separate" or not flagged.all():
        where += f" in component {class_listing(record.classes[k] for k in np.array(part.components)[flagged])}"
    if zero.any():
        what = f"The variance of the random {listing(np.array(random.terms)[zero.any(0)])}{where} "
        what += "is estimated at zero" if point else "may well be zero"
        advice = "Drop that random term"
    else:
        what = f"The random effects {listing(random.terms)}{where} "
        what += "have a correlation estimated at one" if point else "may well have a correlation of one"
        what += ", or minus one" if random.size == 2 else " (one follows from the others)"
        advice = "Drop a random term, or write || for uncorrelated ones"
    if common := (None if random.covariance == "common" else SetOption("random_covariance", "common")):
        advice += f", or use {common.text}"
    if point:
        yield Finding(
            Kind.BOUNDARY,
            f"{what}: the fit is singular. That is the boundary of the parameters, where standard errors and BIC's "
            f"count of parameters don't hold. {advice}. {BY_NUTS.text} shows how large a variance the data allows.",
            common or BY_NUTS,
        )
    else:
        text = f"{what}. The posterior allows for that. {advice}, for a simpler model."
        yield Finding(Kind.BOUNDARY, text, common, Severity.NOTE)
