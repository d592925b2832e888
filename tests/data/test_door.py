"""Every argument that takes data goes through one reader, one aligner and one screen.

Each is given input that is shuffled, partly matching, retyped and coded. A public argument that is neither listed here
as taking data nor known to take none fails the last test.
"""

import functools
import inspect
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpyro import handlers

import bayesmix as bm
from bayesmix.result.selection import Search
from tests.helpers import expecting

N = 120
RNG, Z = np.random.default_rng(0), np.arange(N) < 80
IDS = pd.Index(RNG.permutation(N) + 5000, name="id")
X = RNG.uniform(0, 2, N)
PEOPLE = pd.DataFrame(
    {
        "x": X,
        "y": RNG.normal(np.where(Z, 0, 10) + X),
        "w": RNG.integers(1, 4, N) + 2 * Z,
        "known": np.where(np.arange(N) % 4, np.nan, np.where(Z, 1, 2)),
        "outcome": RNG.normal(np.where(Z, 10, 15)),
    },
    IDS,
)
EM, QUIET = bm.EM(starts=4), {"progress": False}


@functools.cache
def fitted(kind):
    if kind == "subjects":
        visits = PEOPLE[["x", "y"]].assign(person=np.arange(N) // 4)
        visits["y"] += np.random.default_rng(1).normal(0, 2, N // 4).repeat(4)
        return bm.fit(bm.Mixture(1, bm.Regression("y ~ x + (1 | person)")), visits, EM, **QUIET)
    if kind == "chain":
        series = with_waves(columns(PEOPLE, "y"))
        return bm.fit(bm.Mixture(2, weights=bm.Markov("wave")), series, EM, **QUIET)
    if kind == "selection":
        return bm.select([bm.Mixture(2)], PEOPLE[["y"]], EM, **QUIET)
    if kind == "gated":
        return bm.fit(bm.Mixture(2, bm.Regression("y ~ 1"), weights=bm.Gated("~ x")), PEOPLE[["x", "y"]], EM, **QUIET)
    return bm.fit(bm.Mixture(2), PEOPLE[["y"]], EM, **QUIET)


def columns(table, *names):
    """As a dict of Series, so that one of them can have other labels than the rest."""
    return {name: table[name] for name in names}


def sizes(fit):
    return [*fit.summary("pi")["mean"], fit.log_likelihood]


def by_id(result, data):
    """A result for each of the rows of `data`, in the order of their ids."""
    ids = next(iter(data.values())).index.astype(int)
    return pd.DataFrame(result).select_dtypes("number").to_numpy()[np.argsort(ids)]


def with_subjects(data):
    return data | {"person": pd.Series(PEOPLE.index.get_indexer(data["x"].index.astype(int)) // 4, data["x"].index)}


def with_waves(data):
    ids = next(iter(data.values())).index
    return data | {"wave": pd.Series(PEOPLE.index.get_indexer(ids.astype(int)) * 7 % N, ids)}


def of_series(method):
    return ("x", "y"), "y", lambda data: getattr(fitted("chain"), method)(data=with_waves(data)).select_dtypes("number")


def cells_in_report(source, table):
    with tempfile.TemporaryDirectory() as folder:
        source.report(path := Path(folder, "page.html"), table=table)
        return re.findall(r"<tr\b.*?</tr>", path.read_text(encoding="utf-8"), re.S)


@functools.cache
def uncertain():
    """A fit with rows to show, which a clear one lacks."""
    near = PEOPLE[["y"]] - 7 * ~Z[:, None]
    with expecting():
        return bm.select([bm.Mixture(2)], near, EM, **QUIET)


def plotted(data):
    ax = bm.plot.assignments(fitted("plain"), data)
    return sorted(label.get_text() for label in [*ax.get_xticklabels(), *ax.get_yticklabels()])


def observed(data):
    trace = handlers.trace(handlers.seed(bm.Mixture(2).program(data), 0)).get_trace()
    return np.sort(next(site["value"] for site in trace.values() if site.get("is_observed")), 0)


FITTERS = {
    "fit": lambda data, **given: bm.fit(bm.Mixture(2), data, EM, **given, **QUIET),
    "select": lambda data, **given: bm.select([bm.Mixture(2)], data, EM, **given, **QUIET).best,
    "cluster": lambda data, **given: bm.cluster(data, 2, EM, **given, **QUIET).best,
}
PARAMS = {"pi": [0.5, 0.5], "coef": [[0, 1], [5, 1]], "sigma": [1e-6, 1e-6]}


def of_new_rows(method, kind="plain", coded="y", prepare=lambda data: data):
    return ("x", "y"), coded, lambda data: by_id(getattr(fitted(kind), method)(prepare(data)), data)


# For each argument: the columns that it is given, the one that gets a code, and the call, which returns an answer.
TABLES = {
    **{f"{name}(data)": (("y", "x"), "y", lambda data, f=f: sizes(f(data))) for name, f in FITTERS.items()},
    "simulate(like)": (
        ("x", "y"),
        "x",
        lambda data: np.sort(bm.simulate(bm.Mixture(2, bm.Regression("y ~ x")), N, PARAMS, like=data).data["x"]),
    ),
    "prior_predictive(data)": (
        ("x", "y"),
        "y",
        lambda data: np.sort(bm.prior_predictive(bm.Mixture(2), data, 2)["prior_predictive"]["y"]),
    ),
    "Fit.predictive_idata(data)": (
        ("x", "y"),
        "x",
        lambda data: by_id(fitted("gated").predictive_idata(data)["posterior_predictive"]["y"].to_numpy()[0, 0], data),
    ),
    "Fit.draw_assignments(data)": (
        ("x", "y"),
        "y",
        lambda data: by_id(fitted("plain").draw_assignments(1, data).T, data),
    ),
    "Mixture.program(data)": (("x", "y"), "y", observed),
    **{f"Fit.{name}(data)": of_new_rows(name) for name in ("assignments", "predict", "predict_proba", "score_samples")},
    "Fit.impute(data)": (("x", "y"), "y", lambda data: by_id(fitted("plain").impute(data).astype(float), data)),
    "Fit.responsibilities(data)": (
        ("x", "y"),
        "y",
        lambda data: by_id(fitted("plain").responsibilities(data).to_numpy()[0, 0], data),
    ),
    "Fit.merge(data)": (("x", "y"), "y", lambda data: by_id(np.asarray(fitted("plain").merge(2, data).labels), data)),
    "Fit.class_probabilities(data)": of_new_rows("class_probabilities", "gated", "x"),
    "Fit.predict_response(data)": of_new_rows("predict_response", "subjects", "x", with_subjects),
    "Fit.random_effects(data)": (
        ("x", "y"),
        "y",
        lambda data: fitted("subjects").random_effects(with_subjects(data)).sort_index().to_numpy(),
    ),
    "Fit.path(data)": of_new_rows("path", "chain", "y", with_waves),
    **{f"Fit.{name}(data)": of_series(name) for name in ("transitions", "forecast")},
    "plot.assignments(data)": (("x", "y"), "y", plotted),
}
# These are matched to rows that the fit has. The call takes a DataFrame with that one column.
MATCHED = {
    **{
        f"{name}({argument})": (column, lambda t, f=f, a=argument: sizes(f(PEOPLE[["y"]], **{a: t.iloc[:, 0]})))
        for name, f in FITTERS.items()
        for argument, column in [("sample_weight", "w"), ("labels", "known")]
    },
    "fit(init)": ("known", lambda t: sizes(FITTERS["fit"](PEOPLE[["y"]], init=t.iloc[:, 0]))),
    "Fit.distal(outcome)": ("outcome", lambda table: fitted("plain").distal(table["outcome"]).means.to_numpy()),
    "Fit.distal(data)": ("outcome", lambda table: fitted("plain").distal("outcome", table.reset_index()).means),
    "Fit.predictors(data)": ("x", lambda table: fitted("plain").predictors("~ x", table).to_numpy()),
    "Fit.report(table)": ("outcome", lambda table: cells_in_report(uncertain().best, table)),
    "Search.report(table)": ("outcome", lambda table: cells_in_report(uncertain(), table)),
}
NOT_DATA = {
    *("self", "model", "models", "fn", "fit", "fits", "result", "engine", "weights", "k", "criterion", "params", "n"),
    *("seed", "progress", "mesh", "precision", "checkpoint", "backend", "path", "title", "ax", "prob", "draws", "thin"),
    # Names of columns, which are in the table.
    *("groups", "survey", "formula", "along", "response", "columns", "var_name", "var_names", "dims", "assignment"),
    *("event", "entry"),
    # Results of the fit's own methods, positions of its rows, and options.
    *("outcomes", "predictors", "enumeration", "rows", "subjects", "at", "names", "reference", "by_component", "prior"),
    *("accuracy", "diseased"),
    *("refit", "folds", "subsample", "bootstrap", "n_clusters", "occupied", "means", "alone", "most", "soft"),
    *("ellipses", "shape", "kind", "i", "k_prior", "families", "units", "steps"),
}


def with_code(cells):
    return cells.mask(np.arange(N) % 12 == 0, 99 if cells.name in ("w", "known") else -999)


def mistyped(cells):
    return cells.rename({IDS[7]: 9001})


def as_text(cells):
    return cells.set_axis(cells.index.map("{:06d}".format))


def answer(name, change):
    if name in MATCHED:
        column, call = MATCHED[name]
        table = PEOPLE[[column]]
        changes = {"shuffled": lambda: table.sample(frac=1, random_state=0), "retyped": lambda: as_text(table[::-1])}
        changes |= {"partly matching": lambda: mistyped(table), "coded": lambda: table.apply(with_code)}
        return call(changes.get(change, lambda: table)())
    (first, second), coded, call = TABLES[name]
    data = columns(PEOPLE, first, second)
    if change == "shuffled":
        data[second] = data[second].sample(frac=1, random_state=0)
    elif change == "retyped":
        data = {name: cells.map(repr).astype(object) for name, cells in data.items()}
    elif change == "partly matching":
        data[second] = mistyped(data[second])
    elif change == "coded":
        data[coded] = with_code(data[coded])
    return call(data)


@functools.cache
def plain_answer(name):
    return answer(name, None)


@pytest.mark.parametrize("change", ["shuffled", "partly matching", "retyped", "coded"])
@pytest.mark.parametrize("name", [*TABLES, *MATCHED])
def test_awkward_input_is_read_rightly_or_named(name, change):
    if change == "partly matching":
        with pytest.raises(bm.DataError, match="9001"):
            answer(name, change)
    elif change == "coded":
        with pytest.raises(
            (bm.BayesmixWarning, bm.DataError), match=r"holds (-999|99)\b.*code|3 classes.*99.*blank it"
        ):
            answer(name, change)
    else:
        expected, found = plain_answer(name), answer(name, change)
        assert np.size(expected)
        if isinstance(expected, list) and isinstance(expected[0], str):
            assert found == expected
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


def public_arguments():
    owners = {"": bm, "plot.": bm.plot, "Fit.": bm.Fit, "Search.": Search, "Mixture.": bm.Mixture}
    for prefix, owner in owners.items():
        for name in getattr(owner, "__all__", dir(owner)):
            # What `read` takes says how a file is laid out.
            if not name.startswith("_") and name != "read" and inspect.isfunction(function := getattr(owner, name)):
                yield from ((prefix + name, argument) for argument in inspect.signature(function).parameters)


def test_every_argument_that_takes_data_is_listed():
    taking_data = {f"{function}({argument})" for function, argument in public_arguments() if argument not in NOT_DATA}
    assert taking_data == {*TABLES, *MATCHED}
