"""`bm.cluster` on tables whose clusters are known, and its screening against whole fits."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import bayesmix as bm
from bayesmix.engines.nuts import warmup
from bayesmix.families.gaussian.forms import CODES
from bayesmix.findings import Finding, Kind, SetOption
from bayesmix.fitting import clustering
from bayesmix.fitting.intake import Annotations
from bayesmix.fitting.screening import preparation, wary
from bayesmix.fitting.screening.candidates import Candidate, Menu
from benchmarks.workloads import skewed
from tests.helpers import ANYTHING, blobs, expecting
from tests.models.observation.oracles import ERRORS, catalogue

slow = pytest.mark.slow


def cluster(*args, **options):
    with expecting():
        return bm.cluster(*args, progress=False, **options)


@pytest.fixture(scope="module")
def three():
    return blobs([[0, 0], [6, 0], [0, 6]], 60), np.repeat(range(3), 60)


@pytest.fixture(scope="module")
def found(three):
    with warnings.catch_warnings(action="error", category=bm.BayesmixWarning):
        return bm.cluster(three[0], range(1, 5), progress=False)


def test_three_round_clusters_get_a_trusted_posterior(three, found):
    assert found.best.model.n_components == 3
    assert found.best.diagnostics.ok
    assert found.best.engine.has_posterior
    assert adjusted_rand_score(three[1], found.best.predict()) > 0.97


def test_the_table_holds_all_that_was_tried_with_the_bic_of_scikit_learn(three, found):
    table = found.table
    assert table.index[table["status"] == "finalist"].tolist() == table.index[: len(found.fits)].tolist()
    assert found.fits[table.index[table["recommended"]].item()] is found.best
    assert table["elpd"].notna().equals(table["status"].isin(["finalist", "contender"]))
    assert len(found.fits) == 1
    assert table["elpd"].iloc[0] == pytest.approx(found.best.loo().elpd, abs=2)
    assert set(table["n_components"]) == {1, 2, 3, 4}
    for code, theirs in {"VVI": "diag", "EEE": "tied", "VVV": "full"}.items():
        expected = GaussianMixture(3, covariance_type=theirs, tol=1e-8, random_state=0).fit(three[0]).bic(three[0])
        assert table.loc[f"K=3 Gaussian({code!r})", "bic"] == pytest.approx(expected, abs=0.01)


def test_blank_rows_count_nowhere_in_the_screening(three):
    clean = pd.DataFrame(three[0]).rename(columns=str)
    padded = clean.reindex(range(3 * len(clean)))
    tables = [cluster(table, k=3, engine="em").table for table in (clean, padded)]
    np.testing.assert_allclose(*(table.iloc[0][["bic", "icl"]].astype(float) for table in tables), atol=0.05)


def test_it_prints_and_plots_its_choice(found):
    form = found.best.model.family.covariance
    assert found.reason.startswith(f"3 clusters. 3 components describe them, as Gaussian({form!r}). By BIC, so many")
    assert repr(found).index("cluster 2") < repr(found).index("finalist")
    assert found.call == "bm.cluster(data, k=range(1, 5), seed=0)"
    assert found._repr_html_().index("cluster 2") < found._repr_html_().index("finalist")
    lines = bm.plot.search(found).lines
    drawn = {tuple(point) for line in lines for point in line.get_xydata()}
    behind = found.table["bic"] - found.table["bic"][found.table["status"] != "set aside"].min()
    assert drawn == {pair for pair in zip(found.table["n_components"], behind, strict=True) if np.isfinite(pair[1])}
    assert len(bm.plot.comparison(found).get_yticks()) == found.table["elpd"].notna().sum()
    with pytest.raises(bm.ModelError, match=r"plot\.comparison"):
        bm.plot.search(found.best)


def test_a_second_call_traces_nothing(three, found, monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("traced")

    monkeypatch.setattr(jax, "make_jaxpr", refuse)
    monkeypatch.setattr(jax, "eval_shape", refuse)
    again = cluster(three[0], range(1, 5), seed=1)
    pd.testing.assert_series_equal(again.table["bic"], found.table["bic"])
    assert again.best.model == found.best.model
    assert again.best.seed == 1


def test_with_no_k_the_search_goes_past_ten():
    centres = [[10 * i, 10 * j] for i in range(4) for j in range(3)]
    result = cluster(blobs(centres, 30), engine="em")
    assert adjusted_rand_score(np.repeat(range(12), 30), result.clusters.labels) == 1
    assert result.call == "bm.cluster(data, engine='em', seed=0)"


def test_the_top_of_a_range_is_a_fault_only_if_more_would_do_better(three):
    with pytest.warns(bm.FitWarning, match="With 3 its BIC is"):
        short = bm.cluster(three[0], [1, 2], "em", progress=False)
    (limit,) = (one for one in short.best.diagnostics.problems if one.kind == "limit")
    assert limit.remedy == SetOption("k", None)
    assert short.table["n_components"].max() == 2
    enough = cluster(three[0], [1, 2, 3], "em").best.diagnostics
    assert enough.ok
    assert enough.has(Kind.LIMIT)


def test_a_family_of_the_users_joins_the_search():
    rng = np.random.default_rng(0)
    angles = np.angle(np.exp(1j * np.r_[rng.vonmises(np.pi, 8, 150), rng.vonmises(0, 8, 150)]))
    result = cluster(angles, range(1, 5), "em", families=[bm.VonMises()])
    assert result.best.model == bm.Mixture(2, bm.VonMises())
    assert result.table["family"].str.startswith("Gaussian").any()
    assert "families=[bm.VonMises()]" in result.call


def test_a_model_that_its_checks_reject_gives_way_to_one_that_is_close(three, found, monkeypatch):
    def run(bound, *args, **options):
        record = really_run(bound, *args, **options)
        return record.with_findings([Finding(Kind.MIXING, "Planted.")] * (bound.model in rejected))

    really_run, rejected = clustering.run, [found.best.model]
    monkeypatch.setattr(clustering, "run", run)
    result = cluster(three[0], range(1, 5), "em")
    assert result.best.diagnostics.ok
    assert [fit.model for fit in result.fits.values()] == [result.best.model, found.best.model]
    assert "was fitted too, and has problems: mixing" in result.reason

    rejected = [bm.Mixture(3, family) for code in CODES for family in (bm.Gaussian(code), bm.StudentT(covariance=code))]
    with pytest.warns(bm.FitWarning, match="Planted"):
        result = bm.cluster(three[0], [3], "em", progress=False)
    assert (result.best.model, len(result.fits)) == (found.best.model, 3)


@pytest.mark.parametrize("tails", ["Gaussian", pytest.param("StudentT", marks=slow)])
@pytest.mark.parametrize("form", [form if form in ("VEI", "EVE") else pytest.param(form, marks=slow) for form in CODES])
def test_the_family_with_switches_reaches_the_maximum_of_each_form(switched, form, tails):
    screener, classes = switched
    candidate = Candidate(3, form, tails=tails)
    screener.score(candidate, lambda _: True)
    assert screener._host(candidate).target.n_components > 3
    with expecting(*ANYTHING):
        own = bm.fit(screener.model(candidate), screener.table, bm.EM(starts=1), init=classes, progress=False)
    assert screener.trials[candidate].n_parameters == own.record.draws.target.n_free
    assert screener.trials[candidate].bic == pytest.approx(own.bic, abs=0.05)


@pytest.fixture(scope="module")
def switched():
    rng, z = np.random.default_rng(0), np.arange(300) % 3
    noise = np.einsum(
        "nij,nj->ni", (np.diag([3, 1.5, 0.5]) + 0.3 * rng.normal(size=(3, 3, 3)))[z], rng.normal(size=(300, 3))
    )
    table = pd.DataFrame(30 * np.eye(3)[z] + noise / np.sqrt(rng.chisquare(6, (300, 1)) / 6), columns=list("abc"))
    table = table.mask(rng.random(table.shape) < 0.02).assign(yes=rng.random(300) < 0.2 + 0.3 * z)
    return preparation.prepare(table, Annotations(), None, (), [3], "auto")[0], z


def test_each_kind_of_column_gets_families_that_suit_it():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"height": rng.normal(170, 9, 200), "age": rng.integers(18, 90, 200)})
    table["visits"], table["rating"] = rng.negative_binomial(1, 0.1, 200), rng.integers(1, 6, 200)
    table["smokes"], table["town"] = rng.random(200) < 0.3, rng.choice(list("abc"), 200)
    table["grade"] = pd.Categorical(rng.choice(["low", "mid", "high"], 200), ["low", "mid", "high"], ordered=True)
    family = Menu.of(table, (), 200).family(Candidate(2, ratings="Ordinal", counts="Poisson"))
    assert {columns: type(own) for columns, own in family.blocks} == {
        ("height", "age"): bm.Gaussian,
        ("visits",): bm.Poisson,
        ("rating", "grade"): bm.Ordinal,
        ("smokes",): bm.Bernoulli,
        ("town",): bm.Categorical,
    }


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1.5, 2.5, 4.0], {"k": []}, "k is empty"),
        ([1.5, 2.5, 4.0], {"k": [0, 1]}, "Each k"),
        ([1.5, 2.5, 4.0], {"k": "auto"}, "Each k"),
        ([1.5, 2.5, 4.0], {"engine": "fast"}, "engine must be"),
        ([1.5, 2.5, 4.0], {"k": 5}, "fewer than the 5 components"),
        ([1.5, 2.5, 4.0], {"sample_weight": [1, 2]}, "sample_weight"),
        ({"a": [1.5, np.inf, 4.0]}, {}, "'a' holds inf"),
        ({"a": [1.5, 2.5, 4.0], "b": [2.5, 2.5, 2.5]}, {}, "'b'"),
        ([1.5, 2.5, 4.0], {"families": [bm.Gaussian]}, "parentheses"),
        ([-1.5, 2.5, 4.0, 3.2], {"families": [bm.Gamma()], "k": 1}, "above 0"),
        ({"a": [1.5, 2.5, 4.0], "b": [2.5, 1.5, 7]}, {"families": bm.Columns({"a": bm.Gamma()}), "k": 1}, "column 'b'"),
        ([[0, 0], [0, 1], [1, 0], [1, 1]] * 20, {"k": 3}, "unidentified"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(bm.BayesmixError, match=message):
        cluster(data, **options)


@slow
@pytest.mark.parametrize("shape", ["normal", "heavy", "skewed", "wide", "answers"])
def test_one_cluster_is_an_answer(shape):
    rng = np.random.default_rng(0)
    table = {
        "normal": lambda: rng.normal(size=(300, 3)) @ rng.normal(size=(3, 3)),
        "heavy": lambda: rng.normal(size=(400, 2)) / np.sqrt(rng.chisquare(3, (400, 1))),
        "skewed": lambda: rng.lognormal(size=400),
        "wide": lambda: rng.normal(size=(150, 60)),
        "answers": lambda: rng.integers(1, 6, (400, 6)),
    }[shape]()
    result = cluster(table, range(1, 5), "em")
    assert result.best.model.n_components == 1
    assert "no sign of more than one" in result.reason


@slow
def test_a_mixed_table_with_gaps_known_labels_and_class_predictors():
    rng, z = np.random.default_rng(0), np.arange(300) % 2
    table = pd.DataFrame({"size": rng.normal(5 * z), "rating": 1 + rng.binomial(4, 0.15 + 0.7 * z)})
    table["colour"] = np.where(rng.random(300) < 0.8, np.array(["red", "blue"])[z], "green")
    table = table.mask(rng.random(table.shape) < 0.1).assign(age=rng.normal(z))
    known = np.where(np.arange(300) < 10, np.array(["a", "b"])[z], "")
    best = cluster(table, range(1, 4), "em", labels=known, weights=bm.Gated("~ age")).best
    assert np.mean(best.predict() == np.array(["a", "b"])[z]) > 0.95
    assert "age" not in best.relevance()
    assert "gate" in best.posterior


@slow
def test_weights_count_as_copies_and_a_survey_keeps_its_columns_out():
    values, copies = blobs([0, 6], 50), np.tile([1, 3], 50)
    weighted, copied = cluster(values, [1, 2], "em", sample_weight=copies), cluster(values.repeat(copies), [1, 2], "em")
    pd.testing.assert_series_equal(weighted.table["bic"], copied.table["bic"], atol=0.01)
    table = pd.DataFrame({"y": values, "w": 1000 * copies, "school": np.arange(100) % 20})
    best = cluster(table, range(1, 4), "em", survey=bm.Survey("w", clusters="school")).best
    assert (best.model.n_components, best.relevance().index.tolist()) == (2, ["y"])
    assert best.record.sampling is not None


@slow
def test_subjects_and_sparse_rows():
    rng, z = np.random.default_rng(0), np.arange(100) % 2
    long = pd.DataFrame({"id": np.arange(100).repeat(4), "y": rng.normal(3 * z.repeat(4))})
    assert adjusted_rand_score(z, cluster(long, range(1, 4), "em", groups="id").best.predict()) > 0.9
    bits = sparse.csr_array(rng.random((100, 30)) < np.where(np.arange(30) % 2 == z[:, None], 0.5, 0.05))
    assert adjusted_rand_score(z, cluster(bits, range(1, 4), "em").best.predict()) > 0.9


@slow
def test_many_rows_are_screened_on_a_sample_and_fitted_in_full(monkeypatch):
    monkeypatch.setattr(preparation, "_MIN_SCREENED_ROWS", 300)
    monkeypatch.setattr(preparation, "_MAX_SCREENED_ROWS", 300)
    result = cluster(blobs([0, 6], 1500), range(1, 4), "em")
    assert (result.best.model.n_components, result.best.record.n_rows) == (2, 3000)
    assert "on 300 random rows" in result.reason


@slow
def test_three_classes_that_differ_in_four_of_a_hundred_columns():
    rng = np.random.default_rng(0)
    z, table = rng.integers(3, size=300), rng.normal(size=(300, 100))
    table[:, :4] += 2.5 * np.array([[0, 0, 0, 0], [1, 1, 1, 1], [-1, 1, -1, 1]])[z]
    best = cluster(table).best
    assert best.model.n_components == 3
    assert adjusted_rand_score(z, best.predict()) > 0.9
    assert set(best.relevance().index[:4]) == {"x0", "x1", "x2", "x3"}


@slow
def test_the_relevant_columns_of_varsel_sim(reference):
    relevance = cluster(pd.read_csv(reference / "varsel_sim.csv").drop(columns="class")).best.relevance()
    assert set(relevance.index[relevance > 0.1]) == {"X1", "X2"}


@slow
def test_the_four_clusters_of_baudry(reference):
    result = cluster(pd.read_csv(reference / "baudry_ex41.csv"))
    np.testing.assert_allclose(np.bincount(result.clusters.labels), [228, 132, 122, 118], atol=4)
    assert result.reason.startswith("4 clusters")


@slow
def test_a_form_that_nuts_fails_on_gives_way_to_one_that_gibbs_samples(monkeypatch):
    monkeypatch.setattr(wary, "_MAX_STEPS", 0)
    monkeypatch.setattr(warmup, "warm_up_briefly", lambda *_: False)
    rng = np.random.default_rng(0)
    heavy = blobs([0, 0], 200) / np.sqrt(rng.chisquare(3, 400) / 3) + np.repeat([0, 30], 200)
    result = cluster(heavy, 2)
    assert result.table.loc[result.table["bic"].idxmin(), "problems"] == "hard to sample"
    assert "StudentT(covariance='EEI') has a lower BIC" in result.reason
    assert isinstance(result.best.model.family, bm.Gaussian)


@slow
def test_the_penguins_are_three_clusters_whatever_the_seed_or_engine():
    table = bm.datasets.penguins()
    sizes = table[["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]]
    for options in {"seed": 0}, {"seed": 1}, {"engine": "em"}:
        result = cluster(sizes, **options)
        assert result.reason.startswith("3 clusters")
        assert adjusted_rand_score(table["species"], result.clusters.labels) > 0.9


@pytest.mark.slow
def test_skewed_groups_get_a_component_each():
    y, z = skewed()
    found = bm.cluster(y, progress=False)
    assert found.best.model == bm.Mixture(4, bm.SkewT()) and found.best.diagnostics.ok
    assert adjusted_rand_score(z, found.best.predict()) > 0.95


@pytest.mark.slow
def test_a_family_that_says_how_the_data_was_recorded_holds_for_all_that_are_tried():
    found = bm.cluster(catalogue()[0], engine="em", families=bm.Gaussian(errors=ERRORS), progress=False)
    assert found.best.model == bm.Mixture(2, bm.Gaussian("EII", errors=ERRORS))
    assert found.table["family"].str.contains("errors").all() and found.table["family"].nunique() > 2
    y = np.random.default_rng(0).normal(np.repeat([0.5, 4], [900, 600]))
    found = bm.cluster(y[y > 0], engine="em", families=bm.Truncated(bm.Gaussian(), 0), progress=False)
    assert found.best.model.n_components == found.clusters.n_clusters == 2
    with pytest.raises(bm.ModelError, match="same errors, bounds and bins"):
        bm.cluster(y[y > 0], families=[bm.Truncated(bm.Gaussian(), 0), bm.Gamma()], progress=False)
