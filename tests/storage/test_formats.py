"""What a saved fit means stays as it was, whatever a later release takes as its defaults."""

import json
from dataclasses import dataclass, replace

import h5py
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.families.gaussian import correlated
from bayesmix.families.priors import scale as scale_priors
from bayesmix.findings.diagnostics import Diagnostics
from bayesmix.storage import netcdf, outcome, resolved
from bayesmix.storage.values import Arrays
from tests import saved
from tests.helpers import altered, checked_fit
from tests.saved import FOLDER, KINDS, NEWEST, TABLE


def test_each_folder_holds_its_own_format():
    assert NEWEST.name == f"format_{netcdf.FORMAT}"
    for file in saved.FILES:
        with h5py.File(file) as root:
            assert file.parent.name == f"format_{root.attrs['bayesmix_format'].item()}"


@pytest.mark.parametrize("name", ["angles_and_noise", "atom"])
def test_the_densities_of_format_1_survive_saving_again(name, tmp_path):
    old = saved.verify(name, FOLDER, 1e-9)
    old.save(tmp_path / "again.nc")
    np.testing.assert_allclose(bm.load(tmp_path / "again.nc").score_samples(), old.score_samples(), rtol=1e-12)
    assert abs(bm.load(NEWEST / f"{name}.nc").score_samples() - old.score_samples()).max() > 0.01


def test_a_formula_that_is_now_refused_still_opens_and_warns_of_new_rows():
    with pytest.warns(bm.DataWarning, match="depends on the other rows"):
        saved.verify("ranked", FOLDER, 1e-9)


def test_new_defaults_do_not_reach_a_saved_fit(monkeypatch, tmp_path):
    def narrow(family):
        return bm.Parameter(dist.Normal(family.scales.middle, 0.01), centre=family.scales.mean, unit=family.scales.sd)

    def shared_scale(prior, *others):
        return scale_priors.shared_scale(prior or dist.Gamma(50.0, 1.0), *others)

    class Diagonal(bm.Gaussian):
        def __new__(cls):
            return bm.Gaussian("diag")

    def priors_of(fit):
        fit.save(tmp_path / "fit.nc")
        return netcdf.read_file(tmp_path / "fit.nc")[0]["priors"]

    # Compiled code would outlive the change of defaults, as it can't in a new release.
    monkeypatch.setattr(resolved, "traced", lambda function: jax.jit(lambda *args: function(*args)))
    table = TABLE[["x", "y", "dose", "region"]]
    before = priors_of(fit := checked_fit(bm.Mixture(2), table, bm.EM(starts=2), expect=["search"]))
    monkeypatch.setattr(correlated, "mean_parameter", narrow)
    monkeypatch.setattr(correlated, "shared_scale", shared_scale)
    monkeypatch.setattr("bayesmix.models.mixture.spec.Dirichlet", lambda: bm.Dirichlet(0.1))
    monkeypatch.setattr("bayesmix.models.mixture.choice.Gaussian", Diagonal)
    loaded = bm.load(tmp_path / "fit.nc")
    after = priors_of(loaded)
    assert before["gaussian.mu"]["arguments"]["scale"] == pytest.approx(np.ptp(table.iloc[:, :3], axis=0).tolist())
    for name, prior in before.items():
        assert after[name].pop("log_density") == pytest.approx(prior.pop("log_density"))
        assert after[name] == prior
    assert loaded.record.binding.target.conjugate
    np.testing.assert_allclose(loaded.score_samples(), fit.score_samples())


def test_the_stored_prior_of_an_own_family_outlives_its_code(tmp_path):
    class Impatient(saved.Waiting):
        def parameters(self):
            return {"rate": bm.Parameter(dist.Gamma(9.0, 1.0))}

    loaded = bm.load(NEWEST / "own_family.nc", Impatient())
    loaded.save(tmp_path / "again.nc")
    prior = netcdf.read_file(tmp_path / "again.nc")[0]["priors"]["rate"]
    assert prior["log_density"] == pytest.approx(stats.lognorm(2.0).logpdf(loaded.posterior["rate"]).sum())


def test_a_prior_that_cannot_be_restored_is_named():
    with pytest.warns(bm.FitWarning, match="prior of 'log_pi' is not the one"):
        bm.load(NEWEST / "own_family.nc", replace(KINDS["own_family"].model, weights=bm.Dirichlet(0.1)))


def test_fixed_values_and_the_back_end_are_kept(tmp_path):
    fit = bm.load(NEWEST / "fixed.nc")
    np.testing.assert_array_equal(fit.posterior["y.coef"].sel({"y.term": "dose"}), 0.5)
    np.testing.assert_array_equal(fit.posterior["gaussian.sigma"][0, 0], [[1, 2], [1, 2]])
    for backend in ("native", "xla"):
        altered(fit, backend=backend).save(tmp_path / "fit.nc")
        assert bm.load(tmp_path / "fit.nc").backend == backend


def test_the_labels_of_numbered_columns_are_kept():
    fit, table = bm.load(NEWEST / "numbered.nc"), KINDS["numbered"].data
    np.testing.assert_allclose(fit.score_samples(table[[0, 1, 2]]), fit.score_samples())


def test_diagnostics_may_gain_and_lose_optional_fields(monkeypatch):
    @dataclass(frozen=True, repr=False)
    class Later(Diagnostics):
        novel: int = -1

    today, arrays = bm.load(NEWEST / "own_family.nc", saved.Waiting()).diagnostics, Arrays()
    old, new = (json.dumps(outcome.write_diagnostics(one, arrays)) for one in (today, Later(**vars(today), novel=7)))
    assert outcome.read_diagnostics(json.loads(new), arrays).verdict == today.verdict
    monkeypatch.setattr(outcome, "Diagnostics", Later)
    assert [outcome.read_diagnostics(json.loads(text), arrays).novel for text in (old, new)] == [-1, 7]


@pytest.mark.parametrize("name", [name for name in saved.RETIRED if name != "ranked"])
def test_a_table_that_is_now_read_otherwise_keeps_its_saved_reading(name, tmp_path):
    old = saved.verify(name, NEWEST, 1e-9)
    old.save(tmp_path / "again.nc")
    np.testing.assert_allclose(bm.load(tmp_path / "again.nc").score_samples(), old.score_samples(), rtol=1e-12)
