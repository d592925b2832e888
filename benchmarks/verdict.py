"""How often `ok` is wrong, both ways: `python -m benchmarks.verdict [FIRST_SEED N_SEEDS]`.

Each seed draws a table, which is fitted as it is and again with one planted fault. Thresholds are set on seeds below
2,000, and the manual reports those from 2,000, which are the default.
"""

import sys
import warnings
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import bayesmix as bm
from benchmarks.verdict_tables import pair

MOVED_ROWS, MOVED_MEAN = 0.1, 0.5  # more of the rows wrong than in the clean fit; a class's mean, in its column's sds


def outcome(case, seed):
    """The kinds of its problems, the share of rows that it assigns otherwise than the truth, and its means [K]."""
    try:
        with warnings.catch_warnings(action="ignore"):
            fit = bm.fit(case.model, case.data, case.engine, groups=case.groups, seed=seed, progress=False)
            proba = np.nan_to_num(fit.predict_proba())  # a fit that is not finite has every row wrong
    except bm.BayesmixError:
        return "refused", 1.0, np.nan
    true, fitted = linear_sum_assignment(case.truth.T @ proba, maximize=True)
    wrong = 1 - np.minimum(case.truth[:, true], proba[:, fitted]).sum(1).mean()
    name = next((name for name in fit.posterior if name.endswith("mu")), None)
    means = fit.posterior[name].mean(["chain", "draw"]).to_numpy()[fitted, 0] if name else np.nan
    return " ".join(dict.fromkeys(problem.kind for problem in fit.diagnostics.problems)), wrong, means


def trial(seed):
    about, clean, faulty = pair(seed)
    (alarm, wrong, means), (problems, more_wrong, other_means) = outcome(clean, seed), outcome(faulty, seed)
    with np.errstate(invalid="ignore"):
        shift = np.max(np.abs(other_means - means)) / clean.data["x0"].std()
    moves = about["fault"] == "noise" or more_wrong - wrong > MOVED_ROWS or shift > MOVED_MEAN
    figures = {"wrong": wrong, "more_wrong": more_wrong - wrong, "shift": shift}
    print(seed, *about.values(), repr(alarm), repr(problems), *np.round([*figures.values()], 2), file=sys.stderr)
    return about | figures | {"seed": seed, "alarm": alarm, "problems": problems, "moves": moves}


def main(first=2000, count=220):
    with get_context("spawn").Pool(2, maxtasksperchild=30) as pool:  # compiled programs would pile up
        trials = pd.DataFrame(pool.map(trial, range(first, first + count), chunksize=1)).set_index("seed")
    (results := Path(__file__).parent / "results").mkdir(exist_ok=True)
    trials.to_csv(results / f"verdict_{first}.csv")
    trials["false alarms"], trials["missed"] = trials["alarm"] != "", trials["moves"] & (trials["problems"] == "")
    trials["tables"] = 1
    print(trials.groupby("engine")[["tables", "false alarms"]].sum(), end="\n\n")
    print(trials.groupby("fault")[["tables", "moves", "missed"]].sum(), end="\n\n")
    print(trials[trials["false alarms"] | trials["missed"]].round(2).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
