"""A row's answer depends neither on the rows that come with it nor on the order of the columns."""

import inspect

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import sparse

import bayesmix as bm
from bayesmix.sklearn import BayesianMixture
from tests.helpers import blobs, checked_fit, expecting
from tests.saved import KINDS, TABLE, Kind, newest_file

EM = bm.EM(starts=2)
MODELS = KINDS | {
    "summaries": Kind(
        bm.Mixture(2, bm.Regression("y ~ I(x - x.mean())"), weights=bm.Gated("~ I(dose > dose.median())")), TABLE, EM
    ),
    "inflated_regression": Kind(bm.Mixture(2, [bm.PointMass(), bm.Regression("visits ~ x", bm.Poisson())]), TABLE, EM),
    "growth": Kind(bm.Mixture(2, bm.Regression("y ~ bs(x, df=3)")), TABLE, EM, {"groups": "subject"}),
}
METHODS = {
    "predict": lambda fit, data: fit.predict(data),
    "predict_proba": lambda fit, data: fit.predict_proba(data),
    "score_samples": lambda fit, data: fit.score_samples(data),
    "assignments": lambda fit, data: fit.assignments(data),
    "responsibilities": lambda fit, data: fit.responsibilities(data).transpose("row", ...),
    "impute": lambda fit, data: fit.impute(data).sort_index(axis="columns"),
    "predict_response": lambda fit, data: fit.predict_response(data),
    "random_effects": lambda fit, data: fit.random_effects(data),
    "class_probabilities": lambda fit, data: fit.class_probabilities(data),
    "path": lambda fit, data: fit.path(data),
    "merge": lambda fit, data: fit.merge(data=data).proba,
}
# These fit a further model to the table that they are given, or draw at random, so they have no answer for each row.
NOT_BY_ROW = {"predictors", "distal", "draw_assignments", "predictive_idata"}
NOT_BY_ROW |= {"transitions", "forecast"}  # and these answer for a whole panel


def groups_of(kind):
    return "subject" if "| subject)" in repr(kind.model) else (kind.options or {}).get("groups")


def applies(method, name):
    model = MODELS[name].model
    return {
        "impute": isinstance(model, bm.Mixture) and not groups_of(MODELS[name]) and "sparse" not in name,
        "predict_response": "Regression" in repr(model),
        "random_effects": "| subject)" in repr(model),
        "class_probabilities": "Gated" in repr(model),
        "path": "Markov" in repr(model),
    }.get(method, True)


def test_every_method_that_takes_new_rows_is_tried():
    public = inspect.getmembers(bm.Fit, inspect.isfunction)
    taking = {name for name, method in public if name[0] != "_" and "data" in inspect.signature(method).parameters}
    assert taking - NOT_BY_ROW == set(METHODS)


def with_gaps(data, fit, rng):
    """Blanks in the modelled columns of half of the rows, so that some selections have gaps and some have none."""
    if not isinstance(data, pd.DataFrame) or not isinstance(fit.model, bm.Mixture):
        return data
    names = fit.record.binding.schema.names
    blank = (rng.random(data.shape) < 0.3) & data.columns.isin(names) & (np.arange(len(data)) % 2 == 1)[:, None]
    return data.mask(blank)


def assert_same(found, expected):
    found, expected = (pd.DataFrame(np.reshape(np.asarray(one), (len(one), -1))) for one in (found, expected))
    pd.testing.assert_frame_equal(found.infer_objects(), expected.infer_objects(), False, rtol=1e-7, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_row_gets_one_answer_in_any_company_and_column_order(name):
    kind, rng = MODELS[name], np.random.default_rng(0)
    fit = bm.load(newest_file(name), kind.own) if name in KINDS else kind.fit()
    data, links = with_gaps(kind.data, fit, rng), fit.record.binding.schema.links
    groups = links.unit if links else groups_of(kind)
    alone = np.zeros(data.shape[0], int) if links else np.arange(data.shape[0])  # a series is one unit
    owner = pd.factorize(data[groups])[0] if groups else alone
    n_owners = owner.max() + 1
    selections = [[0], [n_owners - 1], rng.permutation(n_owners)[:7], rng.permutation(np.arange(0, n_owners, 2))]
    for method in (method for method in METHODS if applies(method, name)):
        with expecting():  # of negative imputations
            whole = np.asarray(METHODS[method](fit, data))
            for chosen in selections:
                rows = np.concatenate([np.flatnonzero(owner == one) for one in chosen])
                part = data[rows] if isinstance(data, np.ndarray) or sparse.issparse(data) else data.iloc[rows]
                if isinstance(part, pd.DataFrame):
                    part = part[rng.permutation(part.columns).tolist() if len(chosen) > 1 else part.columns[::-1]]
                assert_same(METHODS[method](fit, part), whole[rows if len(whole) == len(owner) else chosen])


def test_summaries_in_formulas_are_those_of_the_training_table():
    fit = MODELS["summaries"].fit()
    coef, new = fit.posterior["coef"].to_numpy()[0, 0], TABLE[:5]
    lines = fit.predict_response(new, by_component=True).xs("mean", axis="columns", level=1)
    np.testing.assert_allclose(lines, coef[:, 0] + np.outer(new["x"] - TABLE["x"].mean(), coef[:, 1]))


X = blobs([[0.0, 6.0], [6.0, 0.0]], 20) * [1, 3]


@pytest.mark.parametrize("training", ["array", "numbered", "reversed", "picked", "records"])
def test_numbered_columns_are_matched_by_their_labels(training):
    wide = pd.DataFrame(np.column_stack([X, X[::-1] + 1]))
    records = pd.DataFrame(X, columns=["a", "b"])
    data, others = {
        "array": (X, [wide[[1, 0]], wide[[0, 1]].rename(columns=str)]),
        "numbered": (wide[[0, 1]], [wide[[1, 0]], wide[[3, 1, 0]], X]),
        "reversed": (wide[[1, 0]], [wide[[0, 1]], wide, X[:, ::-1]]),
        "picked": (wide.iloc[:, 1:3], [wide[[2, 1]], wide, pd.DataFrame(wide.to_numpy()[:, 1:3])]),
        "records": (records.to_records(index=False), [records[["b", "a"]].to_records(index=False), records, X]),
    }[training]
    fit = checked_fit(bm.Mixture(2), data, EM)
    for other in others:
        np.testing.assert_allclose(fit.score_samples(other), fit.score_samples())
    if training == "numbered":
        pd.testing.assert_frame_equal(fit.impute(wide[[1, 0]]), wide[[1, 0]])
        with pytest.warns(bm.DataWarning, match="matched by position"):
            fit.predict(wide.iloc[:, 1:3])


def test_a_programs_table_argument_is_matched_by_its_labels():
    def program(y):
        mu = numpyro.sample("mu", dist.Normal(0, 20).expand([2, 2]).to_event(2))
        with numpyro.plate("row", len(y)):
            z = numpyro.sample("z", dist.Categorical(np.ones(2) / 2))
            numpyro.sample("y", dist.Normal(mu[z], 3).to_event(1), obs=y)

    numbered, named = pd.DataFrame(X), pd.DataFrame(X, columns=["a", "b"])
    for data, other in (numbered, numbered[[1, 0]]), ({"y": named}, {"y": named[["b", "a"]]}):
        fit = checked_fit(bm.from_numpyro(program), data, EM)
        np.testing.assert_allclose(fit.score_samples(other), fit.score_samples())


def test_the_estimator_matches_numbered_columns_by_their_labels():
    table = pd.DataFrame(X)
    estimator = BayesianMixture(2, engine=EM, random_state=0).fit(table)
    np.testing.assert_allclose(estimator.score_samples(table[[1, 0]][:3]), estimator.score_samples(X)[:3])
