"""Bad input is named, with a remedy, before anything is compiled."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.engines.feed import Feed

GOOD = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"], index=range(100, 130))


@pytest.fixture(autouse=True)
def nothing_compiles(monkeypatch):
    monkeypatch.setattr(bm.NUTS, "dry_run", lambda *_: None)  # one step, to choose the back end
    monkeypatch.setattr(Feed, "density", lambda *_: pytest.fail("the input reached an engine"))


def with_cell(value):
    table = GOOD.astype(type(value) if isinstance(value, float) else object)
    table.loc[107, "b"] = value
    return table


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GOOD.iloc[:0], "no rows"),
        (GOOD[[]], "no columns"),
        (GOOD.iloc[[0, 1, 0, 1]], "2 distinct row.*fewer components"),
        (with_cell(np.inf), "'b' holds inf in row 107"),
        (with_cell("broken"), "'b' holds 'broken' in row 107"),
        (GOOD.assign(c=7.5), "'c' is constant.*Drop it"),
        (GOOD.assign(c=1.0), "'c' is constant"),
        (GOOD.assign(c=np.nan), "'c' has no values"),
        (GOOD.assign(c=GOOD["a"] - 2 * GOOD["b"]), "'a', 'b' and 'c' are exactly collinear"),
        (GOOD.assign(when=pd.date_range("2020-01-01", periods=30)), "'when' holds dates"),
        (GOOD.assign(name=[f"P{n}" for n in range(30)]), "'name'.*ID"),
        (GOOD.set_axis(["a", "a"], axis="columns"), "More than one column is called 'a'"),
        (GOOD.assign(c=[f"n{n}" for n in range(30)], d="2020-01-31"), "'c' has 30 different.*'d' holds dates"),
        (np.zeros((3, 4, 5)), r"shape \(3, 4, 5\)"),
        ("penguins.csv", "no file or folder"),
        (object(), "must be a DataFrame"),
    ],
)
def test_bad_tables(data, message):
    with pytest.raises(bm.DataError, match=message):
        bm.fit(bm.Mixture(3), data)


def test_a_two_in_binary_data():
    answers = (GOOD > 0).astype(int)
    answers.loc[111, "a"] = 2
    with pytest.raises(ValueError, match=r"'a' holds 2.* in row 111.*0 and 1"):
        bm.fit(bm.Mixture(2, bm.Bernoulli()), answers)


@pytest.mark.parametrize(
    ("data", "warning", "message"),
    [
        (GOOD.assign(number=range(30)), bm.DataWarning, "'number' looks like an ID"),
        (GOOD.assign(c=GOOD.sum(axis=1), d=GOOD["a"] ** 2).round(2), bm.DataWarning, "'b' and 'c' are collinear but"),
        (GOOD[["a"]] > 0, bm.FitWarning, "can't identify"),
        (np.random.default_rng(0).random((50, 5200)) < 0.5, bm.FitWarning, 'engine="svi"'),
    ],
)
def test_doubts_come_first(data, warning, message):
    """The suite turns warnings into errors, which shows that these precede the fit."""
    with pytest.raises(warning, match=message):
        bm.fit(bm.Mixture(2), data, "nuts", progress=False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bm.Mixture(0), "at least 1"),
        (lambda: bm.Mixture(2.5), "whole number"),
        (lambda: bm.Mixture(2, bm.Gaussian), "parentheses"),
        (lambda: bm.Gaussian("banded"), "'full', 'tied'"),
        (lambda: bm.Gaussian(priors={"mean": dist.Normal()}), "no parameter 'mean'.*'mu'"),
        (lambda: bm.Gaussian(priors={"mu": 3}), "NumPyro distribution"),
        (lambda: bm.Dirichlet(-1), "positive"),
        (lambda: bm.NUTS(draws=0), "draws"),
        (lambda: bm.SVI(guide="flow"), "'mean-field'"),
        (lambda: bm.fit(bm.Mixture(2), GOOD, "metropolis"), "'nuts'"),
        (lambda: bm.fit(GOOD, bm.Mixture(2)), "must be a bm.Mixture"),
        (lambda: bm.fit(bm.Mixture("auto"), GOOD, "nuts"), 'engine="gibbs"'),
        (lambda: bm.fit(bm.Mixture(2, bm.Gaussian(priors={"sigma": dist.Normal()})), GOOD), "support"),
        (lambda: bm.fit(bm.Mixture(2, bm.Gaussian(priors={"mu": dist.Normal(np.zeros(3))})), GOOD), "shape"),
    ],
)
def test_bad_models_and_options(make, message):
    with pytest.raises(bm.ModelError, match=message):
        make()
