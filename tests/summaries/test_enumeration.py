"""The enumeration table and its bootstrap test."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.resampling.bootstrap import Bootstrap
from tests import latent_classes as lca
from tests.helpers import checked_fit, expecting, kinds


def select(sizes, data, engine="em", family=None, **options):
    with expecting("mixing", "rivals"):
        return bm.select([bm.Mixture(k, family) for k in sizes], data, engine, progress=False, **options)


@pytest.mark.parametrize("name", ["gss82", "carcinoma", "cheating"])
def test_the_table_equals_polca(reference, name):
    expected = pd.DataFrame(json.loads((reference / "applied.json").read_text())["enumeration"][name]["fits"])
    items = pd.read_csv(reference / f"{name}.csv").drop(columns="GPA", errors="ignore")
    found = select(expected["k"][::-1], items, family=bm.Categorical())
    table = found.enumeration()
    ours = ["n_components", "log_likelihood", "n_parameters", "aic", "bic", "abic"]
    np.testing.assert_allclose(table[ours], expected[["k", "llik", "npar", "aic", "bic", "abic"]], atol=2e-3)
    # Four yes/no items can't identify three classes (Goodman 1974), so there the sizes are arbitrary, and we say so.
    identified = np.array(["unidentified" not in kinds(found.fits[k]) for k in table.index])
    assert identified.tolist() == [(name, k) != ("cheating", 3) for k in table.index]
    sizes = np.column_stack([expected["entropy"], expected["pi"].map(np.min)])
    np.testing.assert_allclose(table.loc[identified, ["entropy", "smallest"]], sizes[identified], atol=1e-3)
    for k in (1, 2):
        residuals = found.fits[k].local_dependence(0)
        by_pair = dict(zip(residuals["first"] + ":" + residuals["second"], residuals["residual"], strict=True))
        assert by_pair == pytest.approx({one["pair"]: one["bvr"] for one in expected["bvr"][k - 1]}, rel=5e-3, abs=5e-3)


def test_posteriors_get_the_criteria_of_the_maximum_and_an_elpd():
    items = lca.three_classes(300, 0)[0]
    by_em, sampled = (select([1, 2], items, engine).enumeration() for engine in ("em", bm.NUTS(draws=200)))
    np.testing.assert_allclose(sampled["bic"], by_em["bic"], atol=1e-3)
    assert (sampled["elpd"] < sampled["log_likelihood"]).all()
    assert "elpd" not in by_em


def test_the_bootstrap_finds_real_classes_and_keeps_the_gaps():
    items, _, rng = lca.three_classes(1000, 0)
    found = select([1, 2, 3], items.mask(rng.random(items.shape) < 0.1))
    np.testing.assert_array_equal(found.enumeration(19)["blrt_p"], [np.nan, 0.05, 0.05])
    with found.best.record.computing():
        drawn, real = Bootstrap.of(found.best.record).draw(rng).fields["y"], found.best.record.rows.fields["y"]
    np.testing.assert_array_equal(np.isnan(drawn), np.isnan(real))
    assert 0.3 < np.nanmean(np.abs(drawn - real)) < 0.6


@pytest.mark.slow
def test_the_bootstrap_agrees_with_mclust_on_iris(reference):
    """mclust's 199 draws give 0.005 for 2 and 3 classes of form VEV."""
    iris = pd.read_csv(reference / "iris.csv").select_dtypes(float)
    assert select([1, 2, 3], iris, family=bm.Gaussian("VEV")).enumeration(39)["blrt_p"].tolist()[1:] == [0.025, 0.025]


@pytest.mark.slow
def test_a_true_model_is_rejected_no_more_often_than_it_should_be():
    """With 19 draws, p = 0.05 has probability 0.05."""
    found = []
    for seed in range(lca.N_SIMULATIONS):
        rng = np.random.default_rng(seed)
        items = lca.answers(rng.choice(2, 400, p=[0.6, 0.4]), rng, lca.YES[[0, 2]])
        selection = select([2, 3], items.mask(rng.random(items.shape) < 0.05), seed=seed)
        pairs = selection.fits[2].local_dependence(19)
        found.append(
            [
                selection.enumeration(19).loc[3, "blrt_p"] <= 0.05,
                (pairs["p"] <= 0.05).mean(),
                pairs["p_adjusted"].min() <= 0.05,
                not checked_fit(bm.Mixture(2), items, bm.EM(starts=2)).diagnostics.ok,
            ]
        )
    shares = np.mean(found, 0)
    print("Rejections by the bootstrap test, of a pair, of any pair, and by the default check:", shares)
    assert shares[:3].max() < 0.05 + 2.5 * np.sqrt(0.05 * 0.95 / lca.N_SIMULATIONS)
    assert shares[1] > 0.03
    assert shares[3] == 0
