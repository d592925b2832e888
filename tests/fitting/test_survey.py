"""Survey designs."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesmix as bm
from tests import latent_classes as lca
from tests.helpers import checked_fit, kinds, mcse

DESIGN = bm.Survey("w", "stratum", "school")


@pytest.fixture(scope="module")
def schools():
    """Two far-apart classes, whose shares differ between schools. Each stratum numbers its schools from 0."""
    rng, school = np.random.default_rng(0), np.repeat(np.arange(40), 20)
    z = rng.random(800) < rng.beta(1, 2, 40)[school]
    design = {"w": rng.uniform(1, 4, 800) * (1 + z), "stratum": school // 10, "school": school % 10}
    return pd.DataFrame({"y": rng.normal(40 * z), **design}), z


def linearised_share(table, z):
    """A weighted share and its standard error, as in Cochran's Sampling Techniques."""
    share = np.average(z, weights=table["w"])
    totals = (table["w"] * (z - share) / table["w"].sum()).groupby([table["stratum"], table["school"]]).sum()
    return share, np.sqrt((10 * totals.groupby("stratum").var()).sum())


def test_em_has_the_design_based_error_whatever_the_scale_of_the_weights(schools, tmp_path):
    table, z = schools
    share, error = linearised_share(table, z)
    for scale in 1e-9, 1e9:
        fit = bm.fit(bm.Mixture(2), table.assign(w=scale * table["w"]), "em", survey=DESIGN, progress=False)
        fit.save(tmp_path / "fit.nc")
        sizes = bm.load(tmp_path / "fit.nc").classification().sizes
        assert sizes["mean"].max() == pytest.approx(max(share, 1 - share))
        np.testing.assert_allclose(sizes["sd"], error, rtol=1e-3)
    assert fit.record.binding.schema.names == ["y"]
    np.testing.assert_array_equal(fit.predict(table), fit.predict())


@pytest.mark.parametrize("engine", ["nuts", "svi"])
def test_a_posterior_is_stretched_to_the_design(schools, engine):
    table, z = schools
    fit = checked_fit(bm.Mixture(2), table, engine, survey=DESIGN)
    draws = fit.posterior["pi"][..., 0]
    # Beside Monte Carlo error, the prior's 8 rows in 800 and the logistic's bend are worth a per cent or two.
    assert abs(draws.std() - linearised_share(table, z)[1]) < 4 * mcse(draws, "sd") + 0.03 * draws.std()
    with pytest.raises(bm.ModelError, match="survey design"):
        fit.loo()


def test_selection_leaves_out_whole_clusters(schools):
    found = bm.select(
        [bm.Mixture(1), bm.Mixture(2)], schools[0], "em", criterion="kfold", survey=DESIGN, progress=False
    )
    assert found.best.model.n_components == 2
    with pytest.raises(bm.ModelError, match="no meaning with a survey"):
        found.enumeration(9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(w=t["w"].mask(t.index == 5)), "'w' holds nan in row 5"),
        (lambda t: t.assign(school=t["school"].mask(t["stratum"] == 2, 0)), "Stratum 2 .* only one sampling unit"),
        (lambda t: t.assign(stratum=t["stratum"].mask(t.index == 7)), "'stratum' is missing in row 7"),
        (lambda t: t.drop(columns="school"), "lacks column 'school'"),
    ],
)
def test_a_faulty_design_is_refused(schools, change, message):
    with pytest.raises(bm.DataError, match=message):
        bm.fit(bm.Mixture(2), change(schools[0]), survey=DESIGN)


def test_few_clusters_are_warned_of(schools):
    assert "design" in kinds(
        checked_fit(
            bm.Mixture(2),
            schools[0][["y", "stratum"]],
            "em",
            survey=bm.Survey(None, None, "stratum"),
            expect=["design"],
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize("engine", [bm.EM(starts=4), bm.NUTS(draws=300, chains=2, starts=4)], ids=["em", "nuts"])
def test_class_sizes_are_covered_under_an_informative_clustered_design(engine):
    """Schools differ in their classes' shares, and a pupil of the second class is three times as likely to be taken."""
    yes, shifts = lca.YES[[0, 2]], np.random.default_rng(0).normal(-0.85, 1, 1_000_000)
    truth, hits, naive = special.expit(shifts).mean(), [], []
    for seed in range(lca.N_SIMULATIONS):
        rng, school = np.random.default_rng(seed), np.repeat(np.arange(60), 40)
        z = (rng.random(2400) < special.expit(rng.normal(-0.85, 1, 60))[school]).astype(int)
        table = lca.answers(z, rng, yes).assign(w=np.where(z, 1.0, 3.0), school=school)
        table = table[rng.random(2400) < 0.9 / table["w"]]
        fit = checked_fit(
            bm.Mixture(2), table, engine, survey=bm.Survey("w", clusters="school"), seed=seed, expect=["mixing"]
        )
        sizes = fit.classification().sizes.loc[lca.true_order(fit)[1:]]
        hits.append(lca.covers(sizes, truth))
        naive.append(abs(sizes["mean"].item() - truth) < 1.6 * np.sqrt(truth * (1 - truth) / len(table)))
    lca.assert_covers(hits, "Class sizes in a survey")
    assert np.mean(naive) < 0.75  # so the design matters here
