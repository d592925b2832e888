"""Mplus's errors and tests, the test of fit, and the accuracy of diagnostic tests."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.summaries.criteria.vuong import chi_squares_tail
from tests import latent_classes as lca
from tests.helpers import checked_fit
from tests.models.observation.oracles import published


def test_the_schools_match_mplus(reference):
    table, answers = published(reference, "mplus_crdc")
    found = bm.select(
        [bm.Mixture(k, bm.Bernoulli()) for k in range(1, 5)], table, "em", survey=bm.Survey(), progress=False
    )
    assert list(found.table.columns[:4]) == ["log_likelihood", "n_parameters", "aic", "bic"] and "elpd" not in repr(
        found
    )
    for line, expected in zip(found.enumeration().itertuples(), answers["fits"].values(), strict=True):
        assert line.log_likelihood == pytest.approx(expected["loglik"], abs=2e-3)
        if test := expected.get("vlmr"):
            np.testing.assert_allclose([line.vlmr_p, line.lmr_p], [test["p"], test["lmr_adjusted_p"]], atol=5e-4)
        mean, sd = found.fits[line.Index].summary("mu")[["mean", "sd"]].to_numpy().T.reshape(2, -1, 6)
        for thresholds, errors in zip(expected["thresholds"], np.array(expected["thresholds_se"]), strict=True):
            k, known = abs(mean - 1 / (1 + np.exp(thresholds))).sum(1).argmin(), (errors > 0) & (errors < 2)
            np.testing.assert_allclose(sd[k, known] / (mean * (1 - mean))[k, known], errors[known], atol=5e-3)


def test_sandwich_errors_take_counts_as_their_rows():
    items = lca.three_classes(900, 0)[0]
    patterns = items.value_counts().reset_index()
    each = checked_fit(bm.Mixture(2), items, "em", survey=bm.Survey())
    counted = checked_fit(bm.Mixture(2), patterns[lca.ITEMS], "em", survey=bm.Survey(), sample_weight=patterns["count"])
    np.testing.assert_allclose(counted.summary(), each.summary(), atol=1e-4)
    assert counted.bic == pytest.approx(each.bic) and counted.goodness_of_fit(0).p == pytest.approx(
        each.goodness_of_fit(0).p, rel=1e-3
    )


@pytest.mark.parametrize("x", [0.0, 0.5, 7.0, 300.0])
def test_a_sum_of_chi_squares_has_its_tail(x):
    assert chi_squares_tail(np.full(7, 2.0), x) == pytest.approx(stats.chi2.sf(x / 2, 7), rel=1e-3)
    # A difference of two exponentials, with means 6 and 2.
    assert chi_squares_tail(np.array([3.0, 3, -1, -1]), x) == pytest.approx(0.75 * np.exp(-x / 6), rel=2e-3)


def test_the_statistics_are_goodmans_and_agrestis(reference):
    values = checked_fit(bm.Mixture(2), pd.read_csv(reference / "values.csv"), "em").goodness_of_fit()
    assert (values.g2, values.x2, values.df) == pytest.approx((2.720, 2.720, 6), abs=1e-3)
    assert (values.p, values.method) == (pytest.approx(stats.chi2.sf(values.g2, 6)), "chi-squared")
    slides = checked_fit(bm.Mixture(2), pd.read_csv(reference / "carcinoma.csv"), "em").goodness_of_fit(39)
    assert (slides.g2, slides.x2, slides.df) == pytest.approx((62.365, 92.648, 112), abs=1e-2)
    assert slides.method == "bootstrap" and slides.p < 0.05 and "sparse" in repr(slides)


@pytest.mark.parametrize("options", [{"by": "g"}, {"weights": bm.Gated("~ g")}], ids=["by", "gated"])
def test_expected_counts_are_sums_over_all_patterns(options):
    items, z, rng = lca.three_classes(500, 1)
    table = items.iloc[:, 1:5].assign(g=1 * (rng.random(500) < 0.3 + 0.2 * z))
    table.iloc[:20, 0] = np.nan
    fit = checked_fit(bm.Mixture(2, bm.Bernoulli(), **options), table, "em")
    every, complete = pd.DataFrame(itertools.product([0, 1], repeat=5), columns=table.columns), table.dropna()
    keys = list(table.columns[: None if "by" in options else -1])
    expected = every.assign(n=np.exp(fit.score_samples(every)) * every["g"].map(complete["g"].value_counts()))
    expected = expected.groupby(keys)["n"].sum()
    observed, found = complete.value_counts(keys).reindex(expected.index, fill_value=0), fit.goodness_of_fit(0)
    assert found.n_rows == 480 and found.x2 == pytest.approx(stats.chisquare(observed, expected).statistic)
    patterns = found.patterns.set_index(keys)
    np.testing.assert_allclose(patterns["expected"], expected[patterns.index])


def test_a_posterior_gets_a_predictive_p_value_and_measurements_none():
    items = lca.three_classes(1500, 2)[0]
    too_few, right = (checked_fit(bm.Mixture(k), items, expect=["dependence"]).goodness_of_fit(39) for k in (2, 3))
    assert too_few.p == 1 / 40 < right.p and right.method == "posterior predictive"
    with pytest.raises(bm.ModelError, match="'waiting' is none"):
        checked_fit(bm.Mixture(2), bm.datasets.faithful()[["waiting"]], "em").goodness_of_fit()


def test_accuracy_is_that_of_the_table_against_a_gold_standard():
    rng, ill = np.random.default_rng(0), np.arange(500) < 120
    tests = pd.DataFrame({"gold": ill, "a": rng.random(500) < np.where(ill, 0.8, 0.1)})
    families = [bm.Columns({"gold": bm.Bernoulli(fixed={"mu": known}), "a": bm.Bernoulli()}) for known in (0, 1)]
    fit = checked_fit(bm.Mixture(2, families), tests, "em")
    found, a = fit.accuracy(), tests["a"]
    expected = [a[ill].mean(), 1 - a[~ill].mean(), ill[a].mean(), 1 - ill[~a].mean()]
    np.testing.assert_allclose(found.loc["a", "mean"], expected, atol=1e-6)
    sizes = [ill.sum(), (~ill).sum(), a.sum(), (~a).sum()]
    np.testing.assert_allclose(
        found.loc["a", "sd"], np.sqrt(np.multiply(expected, np.subtract(1, expected)) / sizes), rtol=1e-3
    )
    assert found.attrs["diseased"] == 1 and found.index[found["fixed"]].tolist() == [
        ("gold", "sensitivity"),
        ("gold", "specificity"),
    ]
    assert "0 (fixed)" in repr(fit) and "1 (fixed)" in repr(fit)


def test_two_tests_may_depend_on_each_other_in_one_class_only():
    rng, ill = np.random.default_rng(1), np.arange(4000) < 1500
    tests = pd.DataFrame(rng.random((4000, 5)) < np.where(ill, 0.8, 0.1)[:, None], columns=[*"abcde"])
    tests["b"] = tests["b"].mask(ill & (rng.random(4000) < 0.6), tests["a"])
    linked = bm.Columns({("a", "b"): bm.Categorical(joint=True), ("c", "d", "e"): bm.Bernoulli()})
    found = checked_fit(bm.Mixture(2, [linked, bm.Bernoulli()]), tests, "em").accuracy()
    for measure, truth in ("sensitivity", 0.8), ("specificity", 0.9):
        own = found.xs(measure, level="measure")
        assert found.attrs["diseased"] == 0 and (abs(own["mean"] - truth) < 4 * own["sd"]).all()


def test_the_diseased_are_found_in_each_draw_where_unlike_classes_trade_roles(reference):
    model, tests = (
        bm.Mixture(2, [bm.Bernoulli(), bm.LatentTrait(bm.Bernoulli())]),
        pd.read_csv(reference / "carcinoma.csv"),
    )
    fit = checked_fit(model, tests)
    rates = np.stack(
        [fit.posterior[f"{name}.mu"].squeeze().to_numpy().reshape(-1, 7) for name in ("bernoulli", "latenttrait")]
    )
    diseased = rates.mean(2).argmax(0)
    assert 0 < diseased.mean() < 0.5
    with pytest.warns(bm.FitWarning, match="only in component 1, which the data does not make the diseased"):
        found = fit.accuracy()
    sensitivity = rates[diseased, np.arange(len(diseased))]
    np.testing.assert_allclose(found.xs("sensitivity", level="measure")["mean"], sensitivity.mean(0))
    np.testing.assert_allclose(fit.accuracy(0).xs("sensitivity", level="measure")["mean"], rates[0].mean(0))


def test_a_report_says_that_the_test_of_fit_rejects_and_a_loading_may_be_infinite(reference, tmp_path):
    tests = pd.read_csv(reference / "carcinoma.csv")
    checked_fit(bm.Mixture(2, bm.Bernoulli()), tests, "em").report(tmp_path / "page.html")
    assert "The test of fit rejects this model" in (tmp_path / "page.html").read_text()
    model = bm.Mixture(1, bm.LatentTrait(bm.Bernoulli()))
    twice = tests[["A", "D", "F"]].assign(again=tests["A"])
    (found,) = (own for own in checked_fit(model, twice, "em", expect=["boundary"]).diagnostics.problems)
    assert "'A' and 'again' runs to infinity" in found.message
    assert not checked_fit(model, twice, bm.EM(map=True), expect=["quadrature"]).diagnostics.has("boundary")


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "n_items", "bootstrap"), [(1000, 5, None), (150, 6, 19)])
def test_the_tests_hold_their_level(n_rows, n_items, bootstrap):
    yes, rejected = np.array([[0.75], [0.25]]).repeat(n_items, 1), []
    for seed in range(500):
        rng = np.random.default_rng(seed)
        items = lca.answers(1 * (rng.random(n_rows) < 0.4), rng, yes)
        fit = checked_fit(bm.Mixture(2), items, bm.EM(starts=2), seed=seed, expect=["dependence"])
        found = fit.goodness_of_fit(bootstrap)
        rejected.append([found.p <= 0.05, found.p_x2 <= 0.05])
    print(found.method, np.mean(rejected, 0))
    assert all(stats.binomtest(count, 500, 0.05).pvalue > 0.003 for count in np.sum(rejected, 0))
