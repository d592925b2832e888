"""Which of the screened models to fit, and which next if the checks reject it.

The choice is made from the screening alone, so it is the same for every engine and seed, and one fit usually does.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesmix.analysis.criteria import standard_error
from bayesmix.fitting.ranking import about_as_good
from bayesmix.fitting.screening.candidates import Candidate
from bayesmix.fitting.screening.trials import DECISIVE, FAR, Screener

_ROWS_FOR_A_PARAMETER = 2


def contenders(screener: Screener, rejected: Collection[Candidate] = ()) -> list[Candidate]:
    """The sound models that BIC can't tell decisively from the best of them, best first."""
    ranking, trials = [one for one in screener.ranking() if one not in rejected], screener.trials
    return [one for one in ranking if trials[one].bic < trials[ranking[0]].bic + screener.margin(DECISIVE)]


def predictions(screener: Screener, candidates: list[Candidate]) -> pd.DataFrame:
    """The columns of `bm.compare`, with Akaike's estimate of the elpd, and weights from BIC. Rows keep their order."""
    scores, sampling = list(map(screener.elpd, candidates)), screener.sampling
    best = max(scores, key=lambda score: score.elpd)
    bic = np.array([screener.trials[one].bic for one in candidates])
    columns = {
        "elpd": [one.elpd for one in scores],
        "se": [standard_error(one.elpd_i, one.weight, sampling) for one in scores],
        "elpd_diff": [one.elpd - best.elpd for one in scores],
        "dse": [standard_error(one.elpd_i - best.elpd_i, one.weight, sampling) for one in scores],
        "p": [one.p for one in scores],
        "weight": softmax(-bic / screener.margin(2)),
    }
    return pd.DataFrame(columns)


def preferred(screener: Screener, rejected: Collection[Candidate] = ()) -> Candidate | None:
    """Of the contenders that predict about as well as any, the one with fewest components, and then parameters.

    Akaike's estimate flatters a model that has few rows for each parameter, so such a one can't win by it.
    """
    trials = screener.trials
    close = sorted(contenders(screener, rejected), key=lambda one: (one.k, trials[one].n_parameters))
    close[1:] = [one for one in close[1:] if _ROWS_FOR_A_PARAMETER * trials[one].n_parameters < screener.n_rows]
    return close[about_as_good(predictions(screener, close)).index[0]] if close else None


def is_close(screener: Screener, other: Candidate, first: Candidate) -> bool:
    """Whether it could stand in for the first choice: BIC leaves it in sight, or it is smaller and predicts as well."""
    own, firsts = screener.trials[other], screener.trials[first]
    if own.bic < firsts.bic + screener.margin(FAR):
        return True
    return own.n_parameters < firsts.n_parameters and 0 in about_as_good(predictions(screener, [other, first])).index


def chances_of_k(screener: Screener) -> pd.Series:
    """BIC's approximation to the probability of each K, from the best model with each."""
    best: dict[int, float] = {}
    for one in screener.ranking():
        best.setdefault(one.k, screener.trials[one].bic)
    return pd.Series(softmax(-np.array(list(best.values())) / screener.margin(2)), list(best)).sort_index()
