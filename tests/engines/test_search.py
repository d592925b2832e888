"""The start search finds the best optimum of hard tables, or says that it may not have."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks.search_tables import from_truth
from tests.engines.search_cases import grid, many_items, needles, peaks, slabs
from tests.helpers import blobs, checked_fit, kinds

slow = pytest.mark.slow
SEPARATE = {
    "grid-9": grid(9),
    "grid-12": grid(12),
    "grid-16": grid(16),
    "grid-30": grid(30),
    "slabs-3-10": slabs(3, 10, seed=1),
    "slabs-5-10": slabs(5, 10),
    "slabs-3-20": slabs(3, 20),
}
QUICK = "grid-9", "slabs-5-10"
SHAPELESS = np.random.default_rng(0).random((400, 6))  # it has hundreds of optima, all about as high


def blames_k(fit):
    return any(remedy in " ".join(fit.diagnostics.messages) for remedy in ("fewer components", "another K"))


def says_to_search_more(fit):
    return not fit.diagnostics.ok and any("Search more" in message for message in fit.diagnostics.messages)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name in QUICK else slow) for name in SEPARATE])
def test_em_finds_groups_that_k_means_misses(name):
    y, z = SEPARATE[name]
    k = z.max() + 1
    fit = checked_fit(bm.Mixture(k), y, "em")
    assert adjusted_rand_score(z, fit.predict()) == 1
    assert fit.score_samples().sum() == pytest.approx(from_truth("full", y, z), abs=0.01)
    assert fit.diagnostics.messages == []
    assert fit.diagnostics.replicated > 1


@slow
@pytest.mark.parametrize("engine", [bm.SVI(draws=200), bm.NUTS(draws=200, chains=2)], ids=["svi", "nuts"])
@pytest.mark.parametrize("k", [9, 12, 16, 30])
def test_posteriors_start_from_every_group_of_a_grid(k, engine):
    y, z = grid(k)
    fit = checked_fit(bm.Mixture(k), y, engine, expect=["approximation", "mixing"])
    assert adjusted_rand_score(z, fit.predict()) == 1
    assert "search" not in kinds(fit)
    assert not blames_k(fit)


@slow
def test_a_users_program_gets_the_same_search():
    def program(y):
        pi = numpyro.sample("pi", dist.Dirichlet(np.ones(9)))
        with numpyro.plate("component", 9):
            mu = numpyro.sample("mu", dist.Normal(0, 20).expand([4]).to_event(1))
        with numpyro.plate("row", len(y)):
            z = numpyro.sample("z", dist.Categorical(pi))
            numpyro.sample("y", dist.Normal(mu[z], 1).to_event(1), obs=y)

    y, z = grid(9)
    assert adjusted_rand_score(z, checked_fit(bm.from_numpyro(program), {"y": y}, "em").predict()) == 1


@slow
@pytest.mark.parametrize(("n_rows", "k"), [(150, 3), (300, 5)])
def test_classes_are_found_among_far_more_items_than_rows(n_rows, k):
    y, z = many_items(n_rows, k)
    fit = checked_fit(bm.Mixture(k), y, "em", expect=["rivals"])
    assert adjusted_rand_score(z, fit.predict()) > 0.9
    assert not blames_k(fit)


@slow
def test_narrow_peaks_are_found_on_a_background():
    fit = checked_fit(bm.Mixture(6, [*[bm.Gaussian()] * 5, bm.Gamma()]), peaks()[0], "em")
    assert fit.score_samples().sum() == pytest.approx(-6631.7, abs=0.05)
    assert fit.diagnostics.messages == []


@slow
@pytest.mark.parametrize("seed", range(3))
def test_breast_cancer_reaches_the_best_known_optimum_or_warns(seed, reference):
    table = pd.read_csv(reference / "wdbc.csv").select_dtypes("number")
    fit = checked_fit(bm.Mixture(2), table, "em", seed=seed, expect=["search"])
    assert fit.score_samples().sum() >= 23007.9 or says_to_search_more(fit)
    assert not blames_k(fit)


@slow
@pytest.mark.parametrize("seed", range(5))
def test_twenty_distant_rows_in_200_000_get_a_component(seed):
    y = np.r_[blobs([0.0, 6.0], 99_990), blobs([36.0], 20)]
    fit = checked_fit(bm.Mixture(3), y, "em", seed=seed)
    np.testing.assert_array_equal(np.flatnonzero(fit.predict() == 2), np.arange(199_980, 200_000))
    assert fit.diagnostics.messages == []


def test_the_search_is_free_of_the_columns_units():
    """On a table where any change in the starts or moves would end at other optima."""
    units = 10.0 ** np.array([-6, -2, 0, 1, 3, 7])
    plain, rescaled = (
        checked_fit(bm.Mixture(5), y, bm.EM(starts=8), expect=["noise", "search"])
        for y in (SHAPELESS, (SHAPELESS + np.arange(6)) * units)
    )
    np.testing.assert_array_equal(plain.predict(), rescaled.predict())
    jacobian = len(SHAPELESS) * np.log(units).sum()
    ours, theirs = plain.diagnostics.optima, rescaled.diagnostics.optima
    assert len(ours) > 3
    np.testing.assert_allclose(ours["log_likelihood"], theirs["log_likelihood"] + jacobian, atol=1e-3)
    assert ours["starts"].tolist() == theirs["starts"].tolist()


@pytest.mark.parametrize("starts", [1, 4])
def test_replicated_counts_the_starts_that_reach_the_optimum(starts):
    """The first four kinds of start all look for compact groups, so none can miss these."""
    found = checked_fit(bm.Mixture(2), blobs([0.0, 20.0], 100), bm.EM(starts=starts), expect=["search"]).diagnostics
    assert found.replicated == starts


def test_an_unsettled_search_says_to_search_more():
    two_shapeless = SHAPELESS + 5 * (np.arange(400) % 2)[:, None]  # one would rightly be called noise
    fit = checked_fit(bm.Mixture(8), two_shapeless, bm.EM(starts=8), expect=["search"])
    assert fit.diagnostics.replicated == 1
    assert says_to_search_more(fit)
    assert "bm.EM(starts=200)" in fit.diagnostics.messages[0]


@slow
@pytest.mark.parametrize("seed", range(5))
def test_a_search_that_was_cut_short_does_not_blame_k(seed):
    y, z = grid(30)
    fit = checked_fit(bm.Mixture(30), y, bm.EM(starts=3), seed=seed, expect=["search"])
    assert adjusted_rand_score(z, fit.predict()) == 1 or says_to_search_more(fit)
    assert not blames_k(fit)


def test_a_settled_search_with_close_optima_names_the_rival():
    """Any two of these three groups can be joined about as well as any other two."""
    y = blobs([[0, 0], [20, 0], [10, 10 * np.sqrt(3)]], 100)
    fit = checked_fit(bm.Mixture(2), y, "em", expect=["rivals"])
    assert fit.diagnostics.replicated > 1
    assert fit.diagnostics.has("rivals")
    assert not says_to_search_more(fit)


@slow
def test_many_long_groups_in_many_columns_are_all_found():
    (y, z), model = needles(18), bm.Mixture(18, bm.Factors(3))
    best = checked_fit(model, y, bm.EM(starts=1), init=z, expect=["search"])
    assert checked_fit(model, y, "em").log_likelihood > best.log_likelihood - 1
