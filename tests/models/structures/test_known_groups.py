import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import bayesmix as bm
from tests.helpers import ANYTHING, assert_same_posterior, checked_fit, concluded, kinds
from tests.models.structures.oracles import panel, point
from tests.models.structures.test_markov import BOTH

ITEMS = list("abcde")


def survey(n_rows=900, seed=0, shift=0.0):
    """The larger class is another in each group. `shift` makes item a likelier in the north."""
    rng = np.random.default_rng(seed)
    region = rng.choice(["north", "south"], n_rows, p=[0.55, 0.45])
    z = rng.random(n_rows) < np.where(region == "north", 0.25, 0.7)
    chances = np.where(z, 0.75, 0.12)[:, None] + shift * (region == "north")[:, None] * (np.arange(5) == 0)
    return pd.DataFrame((rng.random(chances.shape) < chances).astype(int), columns=ITEMS).assign(region=region)


@pytest.mark.parametrize("backend", BOTH)
def test_likelihoods_assignments_and_profiles_equal_scipy(backend):
    table = survey(shift=0.2)
    table["a"] = table["a"].mask(table.index % 7 == 0)
    fit = checked_fit(bm.Mixture(2, by="region", varying=["a"]), table, "em", backend=backend)
    sizes, profiles = (own.xs("mean", axis="columns", level=1) for own in (fit.class_probabilities(), fit.profiles()))
    chances = np.array([profiles.loc[region].to_numpy() for region in table["region"]])
    cells = stats.bernoulli.logpmf(table[ITEMS].to_numpy()[..., None], chances)
    joint = np.log(sizes.loc[table["region"]].to_numpy()) + np.nansum(cells, 1)
    np.testing.assert_allclose(fit.score_samples(), logsumexp(joint, 1))
    np.testing.assert_allclose(fit.predict_proba(), softmax(joint, 1), atol=1e-12)
    assert (profiles.loc["north"] != profiles.loc["south"]).any(axis=1).tolist() == [True, False, False, False, False]
    assert fit.aic / 2 + fit.log_likelihood == pytest.approx(14)
    expected = (softmax(joint, 1) * chances[:, 0]).sum(1).round()
    np.testing.assert_array_equal(fit.impute()["a"], table["a"].fillna(pd.Series(expected)))


@pytest.mark.parametrize("engine", ["em", "nuts", "gibbs", "svi"])
def test_free_groups_are_separate_fits_with_matched_labels(engine):
    table = survey()
    fit = checked_fit(bm.Mixture(2, by="region", varying=True), table, engine)
    assert not kinds(fit) and len(fit.diagnostics.optima) == 1
    means = fit.profiles().xs("mean", axis="columns", level=1)
    assert abs(means.loc["north"] - means.loc["south"]).max(axis=None) < 0.2
    sizes = fit.class_probabilities()[0]
    assert sizes.loc["north", "lower"] > 0.6 > 0.4 > sizes.loc["south", "upper"]
    apart = [checked_fit(bm.Mixture(2), own[ITEMS], engine) for _, own in table.groupby("region")]
    if engine == "em":
        assert fit.log_likelihood == pytest.approx(sum(own.log_likelihood for own in apart), abs=1e-4)
    if engine == "nuts":
        found = [own.evidence() for own in (fit, *apart)]
        assert found[0].log_evidence == pytest.approx(
            found[1].log_evidence + found[2].log_evidence, abs=4 * np.linalg.norm([own.se for own in found])
        )


def test_labels_that_swap_in_one_group_are_no_fault():
    fit = checked_fit(bm.Mixture(2, by="region", varying=True), survey())
    params = {name: own.copy() for name, own in fit.record.draws.params.items()}
    for name in (name for name in params if "[1]" in name or "[south]" in name):
        params[name][2] = params[name][2, :, ::-1]
    swapped = concluded(fit, params=params)
    assert swapped.diagnostics.ok and swapped.posterior.equals(fit.posterior)


def test_the_test_of_invariance_and_the_item_that_breaks_it():
    table = survey(2000, shift=0.2)
    fits = {
        name: checked_fit(bm.Mixture(2, by="region", varying=own), table, "em")
        for name, own in {"all": True, "none": False, "a": ["a"]}.items()
    }
    tests = bm.compare(fits, "lrt")
    assert tests.index.tolist() == ["none", "a", "all"] and tests["df"].tolist()[1:] == [2, 8]
    assert tests.loc["a", "p"] == pytest.approx(
        stats.chi2.sf(2 * (fits["a"].log_likelihood - fits["none"].log_likelihood), 2)
    )
    assert tests.loc["a", "p"] < 1e-6 and tests.loc["all", "p"] > 0.001
    worst = fits["none"].local_dependence(39).iloc[0]
    assert worst[["first", "second"]].tolist() == ["a", "region"] and worst["p_adjusted"] < 0.05
    mended = fits["a"].local_dependence(39)
    assert set(mended.query("second == 'region'")["first"]) == set("bcde") and mended["p_adjusted"].min() > 0.05
    three = checked_fit(bm.Mixture(3, by="region"), table, "em", expect=ANYTHING)
    with pytest.raises(bm.ModelError, match="number of classes"):
        bm.compare({2: fits["none"], 3: three}, "lrt")
    other = checked_fit(bm.Mixture(2, by="region", varying=["b", "c"]), table, "em")
    with pytest.raises(bm.ModelError, match="only the smaller lets 'a' depend on 'region'"):
        bm.compare({"a": fits["a"], "bc": other}, "lrt")


def test_an_item_that_follows_a_class_predictor_shows():
    table = survey(2000)[ITEMS].assign(age=np.random.default_rng(1).normal(size=2000))
    table["b"] = np.where((table["age"] > 0.5) & (table.index % 3 == 0), 1, table["b"])
    fit = checked_fit(bm.Mixture(2, weights=bm.Gated("~ age")), table, "em")
    assert fit.local_dependence(0).iloc[0][["first", "second"]].tolist() == ["b", "age"]


@pytest.mark.parametrize(
    ("weights", "family", "columns", "groups"),
    [
        (bm.Markov("wave"), None, ["id", "wave", "a", "b"], "id"),
        (bm.Gated("~ x"), None, ["x", "a", "b"], None),
        (None, bm.Regression("y ~ x"), ["id", "x", "y"], "id"),
    ],
)
def test_groups_compose_with_chains_gates_and_subjects(weights, family, columns, groups):
    table = panel(160, 4)
    table["y"] = np.where(table["id"] % 3, 2, -2) * table["x"] + np.random.default_rng(5).normal(size=len(table))
    fit = checked_fit(
        bm.Mixture(2, family, weights=weights, by="sex", varying=True), table[[*columns, "sex"]], "em", groups=groups
    )
    apart = {
        sex: checked_fit(bm.Mixture(2, family, weights=weights), own[columns], "em", groups=groups)
        for sex, own in table.groupby("sex")
    }
    assert fit.aic == pytest.approx(sum(own.aic for own in apart.values()), abs=1e-3)
    if family:
        expected = pd.concat([own.predict_response() for own in apart.values()]).sort_index()
        pd.testing.assert_frame_equal(fit.predict_response(), expected, atol=1e-3)
    elif groups:
        found = fit.transitions().query("sex == 'm'")["mean"]
        np.testing.assert_allclose(sorted(found), sorted(apart["m"].transitions()["mean"]), atol=1e-3)
    else:
        assert abs(fit.contrasts().loc[(1, "x [m]"), "mean"]) == pytest.approx(
            abs(apart["m"].contrasts().loc[(1, "x"), "mean"]), abs=1e-3
        )


def test_simulated_rows_follow_their_own_group():
    fit = checked_fit(bm.Mixture(2, by="region", varying=["a"]), survey(shift=0.2), "em")
    expected, drawn = survey(shift=0.2).groupby("region")["a"].mean(), fit.sample(20_000).groupby("region")["a"].mean()
    np.testing.assert_allclose(drawn, expected, atol=4 * 0.5 / np.sqrt(9000))


def test_a_handful_of_large_subjects_points_to_by():
    fit = checked_fit(bm.Mixture(2), survey(), "em", groups="region", expect=["groups", "dependence"])
    assert not fit.diagnostics.ok and 'use by="region"' in fit.diagnostics.messages[0]


def test_refusals():
    table = panel()
    for message, attempt in {
        "Name those by by=": lambda: bm.Mixture(2, varying=True),
        "fixed K": lambda: bm.Mixture("auto", by="sex"),
        "in their formula": lambda: bm.Mixture(2, weights=bm.Nested("id", 2), by="sex"),
        "varying= names 'c'": lambda: bm.fit(bm.Mixture(2, by="sex", varying=["c"]), table[["a", "b", "sex"]]),
        "vary together": lambda: bm.fit(bm.Mixture(2, by="sex", varying=["a"]), table[["a", "b", "sex"]]),
        "has 60. For many small": lambda: bm.fit(bm.Mixture(2, by="id"), table[["a", "id"]]),
        "varies within subject": lambda: bm.fit(bm.Mixture(2, by="wave"), table[["a", "id", "wave"]], groups="id"),
        "no value in group 'm'": lambda: bm.fit(
            bm.Mixture(2, by="sex", varying=True), table[["a", "sex"]].assign(b=table["b"].where(table["sex"] == "f"))
        ),
        "not seen in training": lambda: checked_fit(bm.Mixture(2, by="sex"), table[["a", "sex"]], "em").predict(
            table.assign(sex="x")
        ),
    }.items():
        with pytest.raises(bm.BayesmixError, match=message):
            attempt()


def test_published_fits(reference):
    source = json.loads((reference / "structures.json").read_text())["multigroup_nyts"]
    table = pd.read_csv(reference / "nyts18.csv")
    models = {
        "pooled": bm.Mixture(2),
        "invariant": bm.Mixture(2, by="level"),
        "free": bm.Mixture(2, by="level", varying=True),
    }
    fits = {
        name: checked_fit(model, table[source["items"] + ["level"] * bool(model.by)], "em")
        for name, model in models.items()
    }
    tests = bm.compare(fits, "lrt")
    for name, answer in source["fits"].items():
        assert tests.loc[name, "log_likelihood"] == pytest.approx(answer["loglik"], abs=0.05)
        assert tests.loc[name, "n_parameters"] == answer["n_parameters"]
    assert tests.loc["free", ["statistic", "df"]].tolist() == pytest.approx(
        list(source["invariance_test"].values()), abs=0.05
    )
    np.testing.assert_allclose(
        point(fits["invariant"])["pi_by_group"].T, source["fits"]["invariant"]["weights"], atol=1e-3
    )


@pytest.mark.slow
def test_engines_and_back_ends_agree():
    model, table = bm.Mixture(2, by="region", varying=["a"]), survey()
    native = checked_fit(model, table, "nuts")
    for engine, backend in ("nuts", "xla"), ("gibbs", "native"), ("gibbs", "xla"):
        assert_same_posterior(native, checked_fit(model, table, engine, backend=backend))
