"""`bm.compare` and `bm.select`."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import sparse, special, stats

import bayesmix as bm
from bayesmix.fitting.intake import Annotations
from bayesmix.fitting.pipeline import bind
from bayesmix.fitting.same_data import require_same_data
from bayesmix.fitting.selection import _recommend
from bayesmix.resampling.cross_validation import deal_folds
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from tests.helpers import blobs, checked_fit, expecting

Y = blobs([-3, 3], 40)
MODELS = [bm.Mixture(1), bm.Mixture(2)]


@pytest.fixture(scope="module")
def sampled():
    return bm.select(MODELS, Y, progress=False)


@pytest.fixture(scope="module")
def optimised():
    return bm.select([*MODELS, bm.Mixture(3)], Y, "em", progress=False)


def two_normals(y, x=None):
    mu = numpyro.sample("mu", dist.Normal(0, 5).expand([2]))
    with numpyro.plate("rows", len(y)):
        z = numpyro.sample("z", dist.Categorical(np.ones(2) / 2))
        numpyro.sample("obs", dist.Normal(mu[z] + (0 if x is None else x)), obs=y)


def check_same(*pairs):
    def bound(model, data, *given):
        return bind(model, data, Annotations(*given), bm.NUTS(), Placement(), Progress(False))

    require_same_data({number: bound(*pair) for number, pair in enumerate(pairs)})


@pytest.mark.parametrize("criterion", ["loo", "waic"])
@pytest.mark.filterwarnings("ignore:WAIC of:bayesmix.FitWarning")
def test_table_follows_from_the_pointwise_scores(sampled, criterion):
    table = bm.compare({"one": sampled.fits[1], "two": sampled.fits[2]}, criterion)
    one, two = (getattr(sampled.fits[k], criterion)() for k in (1, 2))
    assert list(table.index) == ["two", "one"]
    np.testing.assert_allclose(table[["elpd", "se", "p"]], [[s.elpd, s.se, s.p] for s in (two, one)])
    np.testing.assert_allclose(table["elpd_diff"], [0, one.elpd - two.elpd])
    np.testing.assert_allclose(table["dse"], [0, 80 * stats.sem(one.elpd_i - two.elpd_i)])
    grid = np.linspace(0, 1, 1001)[:, None]
    blend = np.log(grid * np.exp(two.elpd_i) + (1 - grid) * np.exp(one.elpd_i)).sum(1)
    assert table.loc["two", "weight"] == pytest.approx(grid[blend.argmax(), 0], abs=1e-3)


@pytest.mark.parametrize("criterion", [None, "aic", "ICL"])
def test_em_fits_are_ranked_by_penalised_likelihood(optimised, criterion):
    table, name = bm.compare(optimised.fits, criterion), (criterion or "bic").lower()
    values = np.array([getattr(optimised.fits[k], name) for k in table.index])
    assert (np.diff(values) > 0).all()
    np.testing.assert_allclose(table[name], values)
    np.testing.assert_allclose(table["weight"], special.softmax(-values / 2))
    np.testing.assert_allclose(table["p"], 3 * table.index - 1)


def test_kfold_with_a_fold_for_each_row_has_a_closed_form():
    y = Y[:12]
    table = bm.compare({"one": checked_fit(bm.Mixture(1), y, "em")}, "kfold", folds=12, progress=False)
    exact = sum(stats.norm.logpdf(y[n], np.delete(y, n).mean(), np.delete(y, n).std()) for n in range(12))
    assert table.loc["one", "elpd"] == pytest.approx(exact, abs=1e-3)


def test_kfold_compares_across_engines(sampled, optimised):
    table = bm.compare({"one": optimised.fits[1], "two": sampled.fits[2]}, "kfold", folds=3, progress=False)
    assert table.index[0] == "two" and table.loc["two", "p"] > 0


def test_folds_share_out_copies_evenly():
    weight = np.array([0, 1, 1, 2, 7, 30, 0.4])
    shares = deal_folds(weight, 4, seed=0)
    np.testing.assert_allclose(shares.sum(0), weight > 0)
    assert np.ptp(shares @ np.ceil(weight)) <= 1 + 1e-9
    assert np.ptp(shares[:, 5] * 30) <= 1 + 1e-9


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ((Y[1:],), "80 rows and the other 79"),
        ((Y * 2,), "values differ"),
        ((Y[::-1],), "values differ"),
        ((np.where(np.arange(80) == 5, Y + 1e-4, Y),), "values differ"),
        ((np.where(np.arange(80) == 5, np.nan, Y),), "values differ"),
        ((np.column_stack([Y, Y**2]),), "1 column"),
        ((Y, np.full(80, 2)), "weights differ"),
        ((Y, None, [0] + [-1] * 79), "labels differ"),
    ],
)
def test_different_data_is_told_apart(other, reason):
    with pytest.raises(bm.DataError, match=reason):
        check_same((MODELS[1], Y), (MODELS[1], *other))


def test_compare_refuses_fits_to_different_data(optimised):
    with pytest.raises(bm.DataError, match="'raw' and 'shifted' are models of different data"):
        bm.compare({"raw": optimised.fits[2], "shifted": checked_fit(bm.Mixture(2), Y + 1, "em")})


def test_the_same_numbers_are_the_same_data():
    program, table = bm.from_numpyro(two_normals), pd.DataFrame({"a": Y, "b": Y**2})
    check_same((MODELS[1], Y), (program, {"y": Y, "x": np.sin(Y)}))
    check_same((MODELS[1], Y), (bm.Mixture(2, bm.Regression("a ~ b")), table))
    check_same((MODELS[1], table), (MODELS[0], table[["b", "a"]]), (MODELS[0], table.to_numpy()))
    counts = np.array([1, 3, 3, 7, 1, 8])
    check_same((bm.Mixture(2, bm.Categorical()), counts), (program, {"y": counts}))
    votes, bernoulli = np.random.default_rng(0).integers(2, size=(30, 4)), bm.Mixture(2, bm.Bernoulli())
    check_same((bernoulli, votes), (bernoulli, sparse.csr_array(votes)))


def test_bad_requests_are_refused(sampled, optimised):
    for fits, options, remedy in [
        (list(sampled.fits.values()), {}, "takes a dict"),
        ({}, {}, "takes a dict"),
        (sampled.fits, {"criterion": "dic"}, "must be one of"),
        (sampled.fits, {"criterion": "bic"}, 'Use "loo"'),
        (optimised.fits, {"criterion": "loo"}, 'Use "bic"'),
        ({"a": sampled.fits[1], "b": optimised.fits[1]}, {}, "kfold"),
        (sampled.fits, {"criterion": "waic", "refit": True}, "refit mends LOO"),
        (sampled.fits, {"criterion": "kfold", "folds": 1}, "at least 2"),
        (sampled.fits, {"criterion": "kfold", "folds": 81}, "fewer folds"),
    ]:
        with pytest.raises(bm.ModelError, match=remedy):
            bm.compare(fits, progress=False, **options)
    for models in [], bm.Mixture(2), [1, 2]:
        with pytest.raises(bm.ModelError, match="Mixture"):
            bm.select(models, Y)


def test_select_gives_the_fits_that_fit_would(sampled):
    assert sampled.best is sampled.fits[2] and sampled.table["recommended"].to_dict() == {2: True, 1: False}
    assert sampled.best.posterior.equals(bm.fit(bm.Mixture(2), Y, progress=False).posterior)
    assert {"elpd", "max_rhat", "loglik_rhat", "problems"} <= set(sampled.table)
    assert "Recommended: Mixture(2)" in repr(sampled) and "largest model tried" in sampled._repr_html_()


def test_select_by_bic(optimised):
    assert optimised.best.model.n_components == 2 and optimised.best.bic == pytest.approx(optimised.table["bic"].min())


def test_select_names_models_and_passes_options_on(capsys):
    options = {"seed": 3, "sample_weight": np.arange(80) % 3}
    named = bm.select({"one": MODELS[0], "two": MODELS[1]}, Y, "em", **options)
    assert "Fitting 2 models" in capsys.readouterr().err
    assert named.best.seed == 3 and named.fits["two"].bic == checked_fit(MODELS[1], Y, "em", **options).bic
    assert list(bm.select(MODELS[1:] * 2, Y, "em", progress=False).fits) == ["Mixture(2) #1", "Mixture(2) #2"]
    labelled = bm.select(MODELS[1:], Y, "em", labels=["low", *[None] * 78, "high"], progress=False)
    assert labelled.best.predict()[1] == "low"


def test_select_by_subject():
    table = pd.DataFrame({"subject": np.arange(80) // 4, "y": Y}).iloc[1:]
    chosen = bm.select(MODELS, table, "em", groups="subject", progress=False)
    assert chosen.best.model.n_components == 2 and len(chosen.best.partition().labels) == 20
    with pytest.raises(bm.DataError, match="20 subjects and the other 79 rows"):
        check_same((MODELS[1], table, None, None, "subject"), (MODELS[1], table["y"]))


@pytest.mark.parametrize(
    ("gap", "dse", "expected"), [(3.9, 0.1, "simple"), (4.1, 0.1, "rich"), (9, 5, "simple"), (11, 5, "rich")]
)
def test_the_simplest_model_near_the_best_is_recommended(sampled, gap, dse, expected):
    table = pd.DataFrame({"elpd_diff": [0, -gap], "dse": [0, dse], "n_parameters": [5, 2]}, ["rich", "simple"])
    fits = {"rich": sampled.fits[2].record, "simple": sampled.fits[1].record}
    assert _recommend(table, fits, "loo")[0] == expected


def test_only_doubts_about_the_recommended_fit_warn():
    quiet = bm.select(MODELS, blobs([0], 80), progress=False)
    assert quiet.best.model.n_components == 1 and quiet.table.loc[2, "problems"]
    with pytest.warns(bm.FitWarning, match=r"recommended fit, Mixture\(2\)") as caught:
        bm.select(MODELS, Y, bm.NUTS(chains=1, draws=100), progress=False)
    assert len(caught) == 1


@pytest.mark.slow
@pytest.mark.expect("no finding")  # one very long bill has a high Pareto k
def test_select_finds_three_kinds_of_penguin_whatever_the_seed(penguins):
    chosen = [bm.select([bm.Mixture(k) for k in range(1, 6)], penguins, seed=s, progress=False) for s in range(2)]
    elpd = pd.DataFrame([selection.table["elpd"] for selection in chosen])
    print(chosen[0], elpd, sep="\n")
    assert [selection.best.model.n_components for selection in chosen] == [3, 3]
    assert all(selection.best.diagnostics.ok for selection in chosen)
    assert (elpd.max() - elpd.min() < 3).all()


@pytest.mark.slow
@pytest.mark.expect("mixing", "no finding")
def test_select_finds_the_true_number_of_separated_groups():
    def choose(n_groups, seed):
        y, engine = blobs(8.0 * np.arange(n_groups), 96 // n_groups, seed=seed), bm.NUTS(draws=500, chains=2)
        return bm.select([bm.Mixture(k) for k in range(1, 6)], y, engine, seed=seed, progress=False).best

    truth = [2 + seed % 3 for seed in range(20)]
    found = [choose(k, seed).model.n_components for seed, k in enumerate(truth)]
    print("true", truth, "found", found)
    assert np.equal(truth, found).sum() >= 18
    assert choose(1, 20).model.n_components == 1


@pytest.mark.slow
def test_select_cuts_spare_models_short_and_gives_the_recommended_one_a_full_fit(monkeypatch):
    monkeypatch.setattr("bayesmix.fitting.selection.SCORING_BUDGET", 0.0)
    y, engine = bm.datasets.faithful(), bm.Gibbs(draws=250)
    with expecting():
        full = bm.fit(bm.Mixture(3), y, engine, progress=False).posterior["pi"]
        alone = bm.select([bm.Mixture(3)], y, engine, progress=False)
        beaten = bm.select([bm.Mixture(2), bm.Mixture(3)], y, engine, progress=False)
    assert alone.best.posterior["pi"].equals(full)
    assert beaten.best.model.n_components == 2
    assert not beaten.fits[3].posterior["pi"].equals(full)


def test_the_seed_picks_the_folds_or_the_subsample_and_is_otherwise_warned_of(optimised):
    fits = {"it": checked_fit(bm.Mixture(1), blobs([0], 300), bm.Gibbs(draws=100, chains=2), expect=["mixing"])}
    first, again, other = (bm.compare(fits, subsample=100, seed=seed)["elpd"].item() for seed in (1, 1, 2))
    assert first == again != other
    fits = {1: optimised.fits[1]}
    first, other = (bm.compare(fits, "kfold", seed=seed, progress=False)["elpd"].item() for seed in (1, 2))
    chosen = bm.select(MODELS[:1], Y, "em", criterion="kfold", seed=1, progress=False)
    assert chosen.table["elpd"].item() == pytest.approx(first) != other
    with pytest.warns(bm.FitWarning, match="seed is ignored"):
        bm.compare(fits, seed=1)
