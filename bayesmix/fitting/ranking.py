"""`bm.compare`: fits to the same data, ranked by how well they would predict new rows."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesmix.analysis.criteria import Elpd, standard_error
from bayesmix.analysis.stacking import stacking_weights
from bayesmix.errors import ModelError, require_count, warn
from bayesmix.findings.remedies import BY_EM
from bayesmix.fitting import likelihood_ratio
from bayesmix.fitting.intake import Bound
from bayesmix.fitting.same_data import require_same_data
from bayesmix.record.record import Record
from bayesmix.resampling import cross_validation
from bayesmix.result.fit import Fit
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.progress import JobProgress
from bayesmix.summaries.criteria import criteria
from bayesmix.summaries.criteria.criteria import PENALISED
from bayesmix.summaries.criteria.evidence import evidence
from bayesmix.text import DRAWS, listing, option, row_listing

CRITERIA = ("loo", "waic", "kfold", "evidence", *PENALISED)
_FOLDS = 10
_NEGLIGIBLE_ELPD = 4.0  # below this, the standard error of a difference is itself unreliable (Sivula et al. 2020)
_MAX_EVIDENCE_ERROR = 0.5  # nats
_MAX_WAIC_VARIANCE = 0.4  # of a row's log-likelihood (Vehtari, Gelman and Gabry 2017)


def compare(
    fits: Mapping[Any, Fit],
    criterion: str | None = None,
    *,
    refit: bool = False,
    folds: int = _FOLDS,
    seed: int = 0,
    subsample: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Rank fits to the same data by how well they would predict new rows.

    Parameters
    ----------
    fits : dict
        The fits, by name.
    criterion : {"loo", "waic", "kfold", "evidence", "bic", "aic", "icl", "lrt"}, optional
        By default "loo", or "bic" for EM, "kfold" for a survey's posterior, and "evidence" for that of one series.
        BIC, AIC and ICL are for EM, and "kfold" suits every engine. "evidence" is `Fit.evidence`, which depends on
        the priors far more than LOO does. "lrt" tests fits with one K, of which each is a special case of the next.
    refit : bool, default False
        Under LOO, fit again without each row whose Pareto k is too high.
    folds : int, default 10
        Under K-fold, how many folds. All fits share them.
    seed : int, default 0
        How rows fall into the folds, or which of them make up a subsample.
    subsample : int, optional
        Under LOO and WAIC, as in `Fit.loo`. The table then has a `subsampling_se`.
    progress : bool, default True
        Whether to show a progress bar for refits.

    Returns
    -------
    DataFrame
        Best first, with `elpd`, `se`, `elpd_diff`, `dse`, `p` and a stacking `weight`. Under BIC, AIC and ICL it begins
        with `log_likelihood`, `n_parameters`, the criteria, and the gap to the best, such as `bic_diff`. `elpd` is then
        minus half the criterion, and `weight` is proportional to exp(elpd). These allow for a survey's design.
        Under the evidence, `elpd` is `log_evidence`, `se` is its Monte Carlo error, and `weight` is each model's
        posterior `probability`, if all were equally likely before.
        Under "lrt" the smallest model comes first, and each line has its maximum `log_likelihood`, `n_parameters`, and
        the `statistic`, `df` and `p` of its test against the line above.

    Examples
    --------
    >>> fits = {k: bm.fit(bm.Mixture(k), bm.datasets.faithful(), "em", progress=False) for k in (1, 2)}
    >>> bm.compare(fits).index.tolist()
    [2, 1]
    """
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise ModelError('compare takes a dict of results of bm.fit, such as {"two": fit2, "three": fit3}.')
    records = {name: fit.record for name, fit in fits.items()}
    criterion = "lrt" if str(criterion).lower() == "lrt" else choose_criterion(criterion, records.values())
    if refit and criterion != "loo":
        raise ModelError(f'refit mends LOO, and the criterion is {criterion!r}. Leave it out, or use "loo".')
    require_count("seed", seed, 0)
    if folds != _FOLDS and criterion != "kfold":
        warn(f'folds is ignored, because the criterion is {criterion!r}. Leave it out, or use "kfold".')
    if subsample is not None and (refit or criterion not in ("loo", "waic")):
        warn(
            f"subsample is ignored, because {'refit=True' if refit else repr(criterion)} takes all rows. Leave it out."
        )
    require_same_data(records, leaves_out(criterion))
    if criterion == "lrt":
        return likelihood_ratio.tests(records)
    with JobProgress(progress and (refit or criterion == "kfold")) as bar:
        scores = {
            name: score(name, record, criterion, bar, refit, folds, seed, subsample) for name, record in records.items()
        }
    if seed and criterion != "kfold" and not any(one.subsampling_se for one in scores.values()):
        warn(f"seed is ignored, because {criterion!r} draws no folds or subsample here. Leave it out.")
    if cautions := [text for name, record in records.items() if (text := caution(name, record, scores[name]))]:
        warn("\n".join(cautions))
    return rank(scores, records)


def leaves_out(criterion: str) -> bool:
    """Whether it scores each independent unit by the others."""
    return criterion in ("loo", "waic", "kfold")


def choose_criterion(criterion: str | None, fitted: Collection[Record | Bound]) -> str:
    by_em = [not own.engine.has_posterior for own in fitted]
    one_unit = any(own.binding.schema.links and len(own.rows.units) == 1 for own in fitted)
    usual = (
        "bic" if all(by_em) else "kfold" if any(own.sampling for own in fitted) else "evidence" if one_unit else "loo"
    )
    chosen = usual if criterion is None else str(criterion).lower()
    if chosen not in CRITERIA:
        raise ModelError(f"criterion must be one of {listing(CRITERIA, 9)}, or in compare 'lrt', not {criterion!r}.")
    if chosen != "kfold" and any(by_em) != all(by_em):
        raise ModelError(
            f"Some of the fits are by EM and some are not. Use {option('criterion', 'kfold')}, which suits both."
        )
    if chosen in PENALISED and not all(by_em):
        raise ModelError(f'{chosen.upper()} is for fits by {BY_EM.text}. Use "loo", "waic" or "kfold" for these.')
    if chosen in ("loo", "waic", "evidence") and all(by_em):
        raise ModelError(
            f'{chosen.upper()} needs posterior draws, and EM gives one point. Use "bic", "aic", "icl" or "kfold".'
        )
    return chosen


def score(
    name: Hashable,
    record: Record,
    criterion: str,
    bar: JobProgress,
    refit: bool = False,
    folds: int = _FOLDS,
    seed: int = 0,
    subsample: int | None = None,
) -> Elpd:
    record = record.unconditional
    if criterion == "kfold":
        return cross_validation.kfold(record, cross_validation.folds_of(record, folds, seed), bar, str(name))
    if criterion == "loo":
        return criteria.refitted_loo(record, bar) if refit else criteria.loo(record, subsample, seed)
    if criterion == "evidence":
        found, rows = evidence(record), record.rows.sampled
        none = np.zeros(len(rows))
        return Elpd(criterion, rows.index, none, none, rows.weight, None, found.log_evidence, found.se)
    if criterion == "waic":
        return criteria.waic(record, subsample, seed)
    return criteria.penalised_by_row(record, criterion)


def caution(name: Hashable, record: Record, elpd: Elpd) -> str:
    """Why a score can't be trusted, if it can't."""
    if np.isnan(elpd.elpd):
        return f"Model {name!r} has no {elpd.method.upper()}, because its fit is not finite. See its diagnostics."
    if elpd.method in PENALISED and record.sampling and not record.sampling.adjusted_criteria:
        return (
            f"Model {name!r} was saved with a `{elpd.method}` that leaves out its survey design, and keeps that value. "
            "This table allows for the design. Fit it again for the two to agree."
        )
    if elpd.method == "evidence" and elpd.subsampling_se > _MAX_EVIDENCE_ERROR:
        return f"The log evidence of model {name!r} may be off by {2 * elpd.subsampling_se:.1f}. Ask for more {DRAWS}."
    if len(elpd.doubtful):
        return f"LOO of model {name!r} is unreliable {criteria.why_unreliable(record, elpd)}"
    if elpd.method == "waic" and len(rows := elpd.index[(elpd.p_i > _MAX_WAIC_VARIANCE) & (elpd.weight > 0)]):
        return (
            f"WAIC of model {name!r} is unreliable for {len(rows):,} {record.binding.unit_noun}(s) whose "
            f"log-likelihood has a variance above {_MAX_WAIC_VARIANCE}, at index {row_listing(rows)}. Use "
            f"{option('criterion', 'loo')}."
        )
    return ""


def rank(
    scores: Mapping[Hashable, Elpd], records: Mapping[Hashable, Record], prior: pd.Series | None = None
) -> pd.DataFrame:
    """`dse` is the standard error of the rows' paired differences, far less than `se` where models err alike."""
    names = sorted(scores, key=lambda name: np.nan_to_num(-scores[name].elpd, nan=np.inf))
    ranked = [scores[name] for name in names]
    best, elpd = ranked[0], np.array([one.elpd for one in ranked])
    elpd_i = np.column_stack([one.elpd_i + one.offset / one.weight.sum() for one in ranked])
    penalised = best.method in PENALISED
    weight, record = np.zeros(len(names)), records[names[0]]
    if (known := ~np.isnan(elpd)).any():
        if penalised:  # a design inflates differences in the log-likelihood by its effect
            weight[known] = softmax(elpd[known] / criteria.design_effect(record))
        elif best.method != "evidence":
            weight[known] = stacking_weights(elpd_i[:, known], best.weight)
    columns = {
        "elpd": elpd,
        "se": [standard_error(one.elpd_i, one.weight, record.design) for one in ranked],
        "elpd_diff": elpd - elpd[0],
        "dse": [standard_error(one.elpd_i - best.elpd_i, best.weight, record.design) for one in ranked],
        "p": [one.p for one in ranked],
        "weight": weight,
    }
    if penalised:
        columns = _criteria([records[name] for name in names], best.method, -2 * elpd) | columns
    if best.method == "evidence":
        se = np.array([one.subsampling_se for one in ranked])
        weight = softmax(elpd) * (1 if prior is None else np.array([prior[name] for name in names]))
        columns |= {"se": se, "dse": np.r_[0, np.hypot(se[0], se[1:])], "weight": weight / weight.sum()}
        columns |= {
            "p": [records[name].draws.target.n_free for name in names],
            "log_evidence": elpd,
            "probability": weight / weight.sum(),
        }
    elif best.subsampling_se:
        columns["subsampling_se"] = [one.subsampling_se for one in ranked]
    if best.method == "loo":
        columns["high_k"] = [len(one.doubtful) for one in ranked]
    columns["ok"] = [records[name].diagnostics.ok for name in names]
    table = pd.DataFrame(columns, pd.Index(names, name="model", tupleize_cols=False))
    table.attrs["criterion"] = best.method
    return table


def _criteria(records: list[Record], criterion: str, values: Array) -> dict[str, Any]:
    """The columns that lead a ranking of fits by EM."""
    return {
        "log_likelihood": list(map(criteria.log_likelihood, records)),
        "n_parameters": [record.draws.target.n_free for record in records],
        **{name: [criteria.penalised(record, name) for record in records] for name in ("aic", "bic", "abic")},
        criterion: values,
        f"{criterion}_diff": values - values[0],
    }


def about_as_good(table: pd.DataFrame) -> pd.DataFrame:
    """The lines of a ranking whose elpd is within max(4, 2 dse) of the best."""
    return table[-table["elpd_diff"] <= (2 * table["dse"]).fillna(0).clip(lower=_NEGLIGIBLE_ELPD)]
