"""Repeated measures: one class for each subject."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from models import growth
from tests.regressions import COEF, SIGMA, visits

GROWTH = bm.Mixture(2, bm.Regression("y ~ time"))
PANEL, TRUTH = visits([8] * 20, shuffle=True)
UNEVEN, _ = visits(np.resize([8, 1, 5, 3], 20), shuffle=True)


@pytest.fixture(scope="module")
def fit():
    return bm.fit(GROWTH, PANEL, groups="subject", progress=False)


def by_hand(fit, table):
    """log p(z = k, all of a subject's rows) as [S, K, subjects], in order of first appearance."""
    p = {name: values.to_numpy().reshape(-1, *values.shape[2:]) for name, values in fit.posterior.items()}
    mean = p["coef"][..., :1] + p["coef"][..., 1:] * table["time"].to_numpy()
    rows = np.nan_to_num(stats.norm.logpdf(table["y"].to_numpy(), mean, p["sigma"][..., None]))
    owners = table["subject"].to_numpy(object)[:, None] == table["subject"].unique().astype(object)
    return np.log(p["pi"])[..., None] + rows @ owners


def test_twenty_subjects_have_one_class_and_one_loo_term_each(fit):
    assert fit.diagnostics.ok
    assigned = fit.assignments()["component"]
    assert assigned.index.name == "subject" and assigned.index.tolist() == PANEL["subject"].unique().tolist()
    assert (assigned == TRUTH[assigned.index]).all()
    log_likelihood, loo = special.logsumexp(by_hand(fit, PANEL), 1), fit.loo()
    np.testing.assert_allclose(fit.idata.log_likelihood["y"].to_numpy().reshape(4000, 20), log_likelihood)
    # Plain importance sampling, with its own standard error.
    ratios = np.exp(-log_likelihood)
    error = ratios.std(0) / ratios.mean(0) / np.sqrt(fit.diagnostics.min_ess)
    assert loo.elpd_i.shape == (20,) and (np.abs(loo.elpd_i + np.log(ratios.mean(0))) < 4 * error).all()


def test_new_subjects_of_unequal_lengths_after_pickle(fit):
    expected = special.softmax(by_hand(fit, UNEVEN), 1).mean(0).T
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).predict_proba(UNEVEN), expected, atol=1e-10)


def test_a_forecast_uses_the_subjects_history(fit):
    future = pd.DataFrame({"subject": ["s2", "stranger"], "time": 1.0}, [-1, -2])
    table = pd.concat([PANEL, future])
    shares = special.softmax(by_hand(fit, table), 1)[
        ..., pd.Index(table["subject"].unique()).get_indexer(future["subject"])
    ]
    lines = fit.posterior["coef"].sum("term").to_numpy().reshape(-1, 2, 1)
    means, forecast = (shares * lines).sum(1), fit.predict_response(table).loc[[-1, -2]]
    np.testing.assert_allclose(forecast["mean"], means.mean(0))
    np.testing.assert_allclose(forecast["mean_upper"], np.quantile(means, 0.945, axis=0))
    np.testing.assert_allclose(fit.predict_response(future[["time"]]).loc[-1], forecast.loc[-2])
    sigma = fit.posterior["sigma"].to_numpy().reshape(-1, 2, 1)
    mass = (shares * stats.norm.cdf(forecast["upper"].to_numpy(), lines, sigma)).sum(1)
    assert (np.abs(mass.mean(0) - 0.945) < 4 * mass.std(0) / np.sqrt(400)).all()


def test_simulated_subjects_keep_their_lengths_and_one_line():
    like = UNEVEN.drop(columns="y")
    data, z, _ = bm.simulate(GROWTH, 400, {"pi": [0.5, 0.5], "coef": COEF, "sigma": SIGMA}, like=like, groups="subject")
    assert data.groupby("subject").size().tolist() == like.groupby("subject", sort=False).size().tolist() * 20
    own = z[data["subject"]]
    assert stats.kstest((data["y"] - COEF[own, 0] - COEF[own, 1] * data["time"]) / SIGMA[own], "norm").pvalue > 1e-3


def test_conjugate_families_stay_conjugate():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(30), np.resize([2, 9, 4], 30))
    far = subject % 5 == 0
    table = pd.DataFrame({"id": subject, "y": rng.normal(20 * far)})
    fit = bm.fit(bm.Mixture(2), table, "em", groups="id", progress=False)
    assert fit.record.binding.target.conjugate and fit.record.binding.groups == "id"
    found, classes = fit.posterior.squeeze(), table["y"].groupby(far)
    np.testing.assert_allclose(found["pi"], [0.8, 0.2], rtol=1e-6)
    np.testing.assert_allclose(found["mu"], classes.mean(), rtol=1e-6)
    np.testing.assert_allclose(found["sigma"], classes.std(ddof=0), rtol=1e-6)


def test_weights_and_labels_by_measurement_or_by_subject():
    order = UNEVEN["subject"].unique()
    weight = pd.Series(np.arange(20) % 3, TRUTH.index)
    labels = UNEVEN["subject"].map({"s0": "up", "s2": "down"}).mask(UNEVEN["subject"].duplicated())
    _, long = GROWTH._bind(UNEVEN, UNEVEN["subject"].map(weight), labels, "subject")
    _, short = GROWTH._bind(UNEVEN, weight, pd.Series(long.label, long.index), "subject")
    for rows in long, short:
        assert rows.weight.tolist() == weight[order].tolist()
        assert rows.label.tolist() == [{"s0": 1, "s2": 0}.get(name, -1) for name in order]


@pytest.mark.parametrize(
    ("model", "table", "options", "message"),
    [
        (GROWTH, PANEL, {"groups": "person"}, "lacks column 'person'"),
        (GROWTH, PANEL, {"groups": PANEL["subject"]}, "name of a column"),
        (GROWTH, PANEL.assign(subject=PANEL["subject"].mask(PANEL.index == 9)), {}, "'subject' is missing in row 9"),
        (GROWTH, PANEL, {"sample_weight": np.arange(160)}, "sample_weight varies within subject"),
        (GROWTH, PANEL, {"labels": np.arange(160) % 2}, "labels varies within subject"),
        (bm.Mixture(2, weights=bm.Gated("~ time")), PANEL, {}, "'time' varies within subject"),
        (bm.Mixture(2), PANEL.assign(y=PANEL["y"].mask(PANEL.index == 3)), {}, 'Row 3 has gaps.*"diag"'),
        (bm.from_numpyro(growth.model), PANEL, {}, "plate over subjects"),
    ],
)
def test_refusals(model, table, options, message):
    with pytest.raises(bm.BayesmixError, match=message):
        bm.fit(model, table, "em", progress=False, **{"groups": "subject"} | options)
