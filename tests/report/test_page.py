"""One whole analysis, whose classes are so far apart that its tables can be worked out from the true classes."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.findings import Finding
from bayesmix.report import budget
from tests.helpers import checked_fit
from tests.report import Page, figures, written

ITEMS = ["$ per $<b>", "대기 é\x0b", "</td><script>", '"&amp;']
NAMES = ["<i>calm</i>", "$x$", "_busy"]
SIZES = [150, 100, 50]
Z = np.repeat(range(3), SIZES)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(12 * Z[:, None], 1, (len(Z), 4)), columns=ITEMS)
    return table.assign(age=rng.normal(40 + 5 * Z, 4), smokes=rng.random(len(Z)) < 0.3 + 0.2 * Z)


@pytest.fixture(scope="module")
def found(data):
    models = [bm.Mixture(k, bm.Gaussian("diag")) for k in (2, 3, 1)]
    return bm.select(models, data[ITEMS], "em", progress=False).rename(NAMES)


@pytest.fixture(scope="module")
def page(data, found, tmp_path_factory):
    fit, path = found.best, tmp_path_factory.mktemp("report") / "report.html"
    outcomes = {"<u>Age": fit.distal(data["age"]), "Band": fit.distal(pd.cut(data["age"], 3, labels=["<a>", "b", "c"]))}
    predictors = fit.predictors("~ smokes", data)
    found.report(path, title="<em>", outcomes=outcomes, predictors=predictors, prob=0.95)
    return Page(path)


def test_the_verdict_comes_first_and_the_page_needs_no_other_file(page):
    assert page.texts["h2"] == [
        *("No problems found.", "Choice of model", "Profiles", "Classification quality", "Local dependence"),
        *("Outcomes", "Predictors of class", "Checks", "Methods", "Appendix"),
    ]
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_users_text_stays_text(page):
    assert not {"b", "i", "u", "em", "script"} & set(page.texts)
    assert (page.texts["h1"], page.texts["h3"][0]) == (["<em>"], "<u>Age")
    assert [row[0] for row in page.table("The profile")[1:]] == [item.strip() for item in ITEMS]
    (plot,) = (texts for caption, texts in page.plots.items() if "profile" in caption)
    assert {item.strip() for item in ITEMS} | {"<i>calm</i> (50%)", "$x$ (33%)", "_busy (17%)"} <= plot


def test_class_names_reach_every_table(page):
    about_classes = [
        rows for caption, rows in page.tables.items() if "class" in caption and "Fit indices" not in caption
    ]
    assert len(about_classes) >= 8
    for rows in about_classes:
        assert set(NAMES[1:]) <= {cell for row in rows for cell in row} or "Parameter" in rows[0]
    assert "Class 0" not in page.text


def test_the_profile_is_the_groups_means_with_the_intervals_asked_for(page, data):
    header, *rows = page.table("The profile of each class: means, with 95% confidence intervals")
    assert header == ["Item", *NAMES]
    for item, row in zip(ITEMS, rows, strict=True):
        groups = data[item].groupby(Z)
        reach = 1.96 * groups.std(ddof=0) / np.sqrt(SIZES)
        expected = np.c_[groups.mean(), groups.mean() - reach, groups.mean() + reach]
        np.testing.assert_allclose(list(map(figures, row[1:])), expected, atol=0.051)


def test_the_enumeration_is_in_order_of_k(page, data):
    header, *rows = page.table("Fit indices")
    assert [row[0] for row in rows] == ["1", "2", "3"]
    log_likelihood = stats.norm(data[ITEMS].mean(), data[ITEMS].std(ddof=0)).logpdf(data[ITEMS]).sum()
    assert figures(rows[0][header.index("BIC")]) == pytest.approx([8 * np.log(300) - 2 * log_likelihood], abs=0.051)


def test_sizes_outcomes_and_odds_are_those_of_the_true_classes(page, data):
    assert [row[2] for row in page.table("sizes")[1:]] == list(map(str, SIZES))
    ages = [figures(row[1])[0] for row in page.table("Mean of 'age'")[1:]]
    np.testing.assert_allclose(ages, data["age"].groupby(Z).mean(), atol=0.051)
    shares = pd.crosstab(pd.cut(data["age"], 3), Z, normalize="columns")
    shown = [[figures(cell)[0] for cell in row[1:]] for row in page.table("each level")[1:]]
    np.testing.assert_allclose(shown, shares, atol=0.0051)
    counts = pd.crosstab(Z, data["smokes"])
    odds = counts[True] / counts[False]
    ratios = [figures(row[3])[0] for row in page.table(f"against {NAMES[0]}")[1:] if "smokes" in row[1]]
    np.testing.assert_allclose(ratios, odds[1:] / odds[0], 0.005)


def test_the_methods_say_what_was_done(page):
    for words in ("3 classes to 300 rows", "3 models with 1 to 3 classes", "maximum likelihood", "BCH", "NumPyro 0."):
        assert words in page.text
    assert "prior" not in page.text


def test_a_posterior_states_the_priors_that_it_had(tmp_path):
    waiting = bm.datasets.faithful()["waiting"]
    page = written(checked_fit(bm.Mixture(2), waiting, bm.Gibbs(draws=200, chains=2), expect=["mixing"]), tmp_path)
    priors = dict(page.table("priors"))
    assert priors["mu"] == f"Normal(loc={(waiting.min() + waiting.max()) / 2:g}, scale={np.ptp(waiting):g})"
    assert priors["precision"] == "Gamma(concentration=2, rate=*)"
    assert "Gibbs sampling, with 2 chains of 200 draws" in page.text
    assert not {"Local dependence", "Outcomes", "Predictors of class"} & set(page.sections)
    assert plt.get_fignums() == []


def test_a_fit_that_is_not_finite_shows_no_estimate(found, tmp_path):
    record = found.best.record
    diagnostics = replace(record.diagnostics, findings=(Finding("not finite", "None of its numbers can be used."),))
    page = written(bm.Fit(replace(record, diagnostics=diagnostics)), tmp_path)
    assert page.texts["h2"] == ["Treat this fit with care.", "Methods"]
    assert "None of its numbers" in page.texts["header"][0]


def test_bad_arguments_are_refused_and_leave_the_old_file(found, data, tmp_path):
    (path := tmp_path / "report.html").write_text("earlier")
    fit, stale = found.best, found.best.rename(["a", "b", "c"]).distal(data["age"])
    for options, remedy in [
        ({"outcomes": {"age": data["age"]}}, "fit.distal"),
        ({"outcomes": {"age": stale}}, "after any rename"),
        ({"predictors": "~ age"}, "fit.predictors"),
        ({"prob": 95}, "below 1"),
    ]:
        with pytest.raises(bm.ModelError, match=remedy):
            fit.report(path, **options)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        fit.report(tmp_path / "nowhere" / "report.html")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.html", "earlier")]


@pytest.mark.slow
def test_dependence_that_the_verdict_passes_over_is_still_said_at_the_top(tmp_path):
    x = np.random.default_rng(0).multivariate_normal(np.zeros(2), [[1, 0.15], [0.15, 1]], 3000)
    page = written(bm.fit(bm.Mixture(1, bm.Gaussian("diag")), x, "em", progress=False), tmp_path)
    assert "in 1 pair of columns" in page.texts["header"][0]
    assert "Classification quality" not in page.sections


@pytest.mark.slow
def test_a_report_over_its_budgets_says_what_it_left_out(data, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_ROW_PASSES", 1)
    monkeypatch.setattr(budget, "_BOOTSTRAP", 1)
    page = written(checked_fit(bm.Mixture(3, bm.Gaussian("diag")), data[ITEMS], "gibbs"), tmp_path)
    assert "uses 100 of the 4,000 draws" in page.text
    assert [row[2] for row in page.table("sizes")[1:]] == list(map(str, SIZES))
    assert page.table("residual")[0] == ["First", "Second", "Residual"]
