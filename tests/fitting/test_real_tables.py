"""Published latent class and count data, and the penguins as they come."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from tests.helpers import checked_fit

FAMILIES = {
    "gss82_k2": bm.Categorical(),
    "gss82_k3": bm.Categorical(),
    "election_k3": bm.Categorical(),
    "election_k3_missing": bm.Categorical(),
    "housevotes84_k2": None,
    "death_notices_k2": bm.Poisson(),
}


def load(name, reference, answers):
    case = answers[name]
    table = pd.read_csv(reference / case["file"])
    table = table[case.get("items", table.columns)]
    table = table.dropna() if case.get("rows") == "complete items only" else table
    assert len(table) == case["N"]
    return bm.Mixture(case.get("K", 2), FAMILIES[name]), table


@pytest.mark.parametrize("name", FAMILIES)
def test_default_em_reaches_the_best_known_likelihood(name, reference, answers):
    fit, case = checked_fit(*load(name, reference, answers), "em", expect=["dependence", "rivals"]), answers[name]
    assert fit.score_samples().sum() == pytest.approx(case["must_reach"], abs=0.02)
    assert fit.aic == pytest.approx(-2 * case["must_reach"] + 2 * case.get("n_params", 3), abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_the_default_engine_converges(name, reference, answers):
    found = checked_fit(*load(name, reference, answers), expect=["dependence"]).diagnostics
    assert found.max_rhat < 1.01
    assert found.min_ess > 400
    assert not found.divergences


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["em", "svi", "nuts"])
def test_the_whole_penguins_table_fits_as_it_is(engine):
    """Gentoos stand apart. The rest divide about as well by sex as by species, and each engine must say so."""
    birds = bm.datasets.penguins()
    table = birds.drop(columns="species")
    fit = checked_fit(bm.Mixture(3), table, engine, expect=["dependence", "modes", "rivals"])
    assert table.shape == (344, 6)
    component, measured = fit.predict(), table["body_mass_g"].notna()
    gentoo = birds["species"] == "Gentoo"
    assert ((component == component[gentoo][0]) == gentoo)[measured].all()
    assert "rival" in " ".join(fit.diagnostics.messages)
    assert np.isfinite(fit.summary()["mean"]).all()
    filled = fit.impute()
    assert filled.notna().all().all()
    assert filled.mask(table.isna()).equals(table)
    assert set(filled["sex"]) == {"female", "male"}
    assert set(fit.sample(200)["island"]) == set(table["island"])
