"""`bm.compare`: fits to the same data, ranked by how well they would predict new rows."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesmix.analysis.criteria import Elpd, standard_error, total
from bayesmix.analysis.stacking import stacking_weights
from bayesmix.engines.base import Engine
from bayesmix.errors import ModelError, listing, require_count, warn
from bayesmix.fitting.fit import Fit
from bayesmix.fitting.same_data import require_same_data
from bayesmix.result import criteria, refits
from bayesmix.runtime.numerics import Array

PENALISED = ("bic", "aic", "icl")
CRITERIA = ("loo", "waic", "kfold", *PENALISED)
_FOLDS = 10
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
    criterion : {"loo", "waic", "kfold", "bic", "aic", "icl"}, optional
        By default "loo", or "bic" for EM, or "kfold" for a survey's posterior. The last three are for EM, and "kfold"
        suits every engine.
    refit : bool, default False
        Under LOO, fit again without each row whose Pareto k is too high.
    folds, seed : int
        Under K-fold, how many folds and how rows fall into them. All fits share the folds.
    subsample : int, optional
        Under LOO and WAIC, as in `Fit.loo`. The table then has a `subsampling_se`.
    progress : bool, default True
        Whether to show a progress bar for refits.

    Returns
    -------
    DataFrame
        Best first, with `elpd`, `se`, `elpd_diff`, `dse`, `p` and a stacking `weight`. Under BIC, AIC and ICL, `elpd`
        is minus half the criterion, and `weight` is proportional to exp(elpd).

    Examples
    --------
    >>> fits = {k: bm.fit(bm.Mixture(k), bm.datasets.faithful(), "em", progress=False) for k in (1, 2)}
    >>> bm.compare(fits).index.tolist()
    [2, 1]
    """
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise ModelError('compare takes a dict of results of bm.fit, such as {"two": fit2, "three": fit3}.')
    surveyed = any(fit.record.sampling for fit in fits.values())
    criterion = choose_criterion(criterion, [fit.engine for fit in fits.values()], surveyed)
    if refit and criterion != "loo":
        raise ModelError(f'refit mends LOO, and the criterion is {criterion!r}. Leave it out, or use "loo".')
    require_count("seed", seed, 0)
    if folds != _FOLDS and criterion != "kfold":
        warn(f'folds is ignored, because the criterion is {criterion!r}. Leave it out, or use "kfold".')
    if subsample is not None and (refit or criterion not in ("loo", "waic")):
        warn(
            f"subsample is ignored, because {'refit=True' if refit else repr(criterion)} takes all rows. Leave it out."
        )
    require_same_data({name: fit.record for name, fit in fits.items()})
    with refits.JobProgress(progress and (refit or criterion == "kfold")) as bar:
        scores = {name: score(name, fit, criterion, bar, refit, folds, seed, subsample) for name, fit in fits.items()}
    if doubts := [doubt for name, fit in fits.items() if (doubt := doubt_about(name, fit, scores[name]))]:
        warn("\n".join(doubts))
    return rank(scores, fits)


def choose_criterion(criterion: str | None, engines: Iterable[Engine], surveyed: bool = False) -> str:
    by_em = [not engine.has_posterior for engine in engines]
    usual = "bic" if all(by_em) else "kfold" if surveyed else "loo"
    chosen = usual if criterion is None else str(criterion).lower()
    if chosen not in CRITERIA:
        raise ModelError(f"criterion must be one of {listing(CRITERIA)}, not {criterion!r}.")
    if chosen != "kfold" and any(by_em) != all(by_em):
        raise ModelError('Some of the fits are by EM and some are not. Use criterion="kfold", which suits both.')
    if chosen in PENALISED and not all(by_em):
        raise ModelError(f'{chosen.upper()} is for fits by engine="em". Use "loo", "waic" or "kfold" for these.')
    if chosen in ("loo", "waic") and all(by_em):
        raise ModelError(
            f'{chosen.upper()} needs posterior draws, and EM gives one point. Use "bic", "aic", "icl" or "kfold".'
        )
    return chosen


def score(
    name: Hashable,
    fit: Fit,
    criterion: str,
    bar: refits.JobProgress,
    refit: bool = False,
    folds: int = _FOLDS,
    seed: int = 0,
    subsample: int | None = None,
) -> Elpd:
    record = fit.record.unconditional
    if criterion == "kfold":
        left_out = refits.folds_of(record, folds, seed)
        return refits.kfold(record, left_out, bar, str(name))
    if criterion == "loo":
        return criteria.refitted_loo(record, bar) if refit else criteria.loo(record, subsample)
    return criteria.waic(record, subsample) if criterion == "waic" else criteria.penalised_by_row(record, criterion)


def doubt_about(name: Hashable, fit: Fit, elpd: Elpd) -> str:
    if np.isnan(elpd.elpd):
        return f"Model {name!r} has no {elpd.method.upper()}, because its fit is not finite. See its diagnostics."
    if len(elpd.doubtful):
        return f"LOO of model {name!r} is unreliable {criteria.why_unreliable(fit.record, elpd)}"
    if elpd.method == "waic" and len(rows := elpd.index[(elpd.p_i > _MAX_WAIC_VARIANCE) & (elpd.weight > 0)]):
        return (
            f"WAIC of model {name!r} is unreliable for {len(rows):,} {fit.record.noun}(s) whose log-likelihood "
            f'has a variance above {_MAX_WAIC_VARIANCE}, at index {listing(rows)}. Use criterion="loo".'
        )
    return ""


def rank(scores: Mapping[Hashable, Elpd], fits: Mapping[Hashable, Fit]) -> pd.DataFrame:
    """`dse` is the standard error of the rows' paired differences, far less than `se` where models err alike."""
    names = sorted(scores, key=lambda name: np.nan_to_num(-scores[name].elpd, nan=np.inf))
    ranked = [scores[name] for name in names]
    best, elpd = ranked[0], np.array([one.elpd for one in ranked])
    elpd_i = np.column_stack([one.elpd_i + one.offset / one.weight.sum() for one in ranked])
    penalised = best.method in PENALISED
    weight = np.zeros(len(names))
    if (known := ~np.isnan(elpd)).any():
        weight[known] = softmax(elpd[known]) if penalised else stacking_weights(elpd_i[:, known], best.weight)
    sampling = fits[names[0]].record.sampling

    def error(terms: Array) -> float:
        if sampling is None:
            return standard_error(terms, best.weight)
        centred = np.where(best.weight > 0, terms - total(terms, best.weight) / best.weight.sum(), 0)
        return float(np.sqrt(sampling.covariance((best.weight * centred)[:, None]).item()))

    columns = {
        "elpd": elpd,
        "se": [error(one.elpd_i) if sampling else one.se for one in ranked],
        "elpd_diff": elpd - elpd[0],
        "dse": [error(one.elpd_i - best.elpd_i) for one in ranked],
        "p": [one.p for one in ranked],
        "weight": weight,
    }
    if penalised:
        columns[best.method] = -2 * elpd
    if best.subsampling_se:
        columns["subsampling_se"] = [one.subsampling_se for one in ranked]
    if best.method == "loo":
        columns["high_k"] = [len(one.doubtful) for one in ranked]
    columns["ok"] = [fits[name].diagnostics.ok for name in names]
    table = pd.DataFrame(columns, pd.Index(names, name="model", tupleize_cols=False))
    table.attrs["criterion"] = best.method
    return table
