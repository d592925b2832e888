"""What a fit gives back, and how it behaves in a session."""

import os
import signal
import subprocess
import sys
import threading

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import bayesmix as bm
from bayesmix.runtime import Progress
from bayesmix.summaries.parameters.display import estimate
from tests.conftest import MEASUREMENTS
from tests.helpers import blobs, checked_fit


def test_posterior_is_labelled_ordered_and_read_only(penguins_fit):
    posterior = penguins_fit.posterior
    assert posterior["mu"].dims == ("chain", "draw", "component", "feature")
    assert posterior["cov"].shape == (4, 1000, 3, 4, 4)
    assert list(posterior["feature"]) == MEASUREMENTS
    assert (np.diff(posterior["pi"].mean(("chain", "draw"))) < 0).all()
    with pytest.raises(ValueError, match="read-only"):
        posterior["pi"].to_numpy()[0] = 0


def test_scores_and_responsibilities_follow_from_the_reported_draws(penguins_fit, penguins):
    rows, posterior = penguins.iloc[[0, 200, 306]], penguins_fit.posterior
    mu, cov = posterior["mu"].to_numpy(), posterior["cov"].to_numpy()
    residual = rows.to_numpy()[:, None] - mu[:, :, None]
    distance = np.einsum("cdnki,cdkij,cdnkj->cdnk", residual, np.linalg.inv(cov), residual)
    table = (np.log(posterior["pi"].to_numpy()) - np.linalg.slogdet(2 * np.pi * cov)[1] / 2)[:, :, None] - distance / 2
    shares = np.exp(table - logsumexp(table, -1, keepdims=True))
    np.testing.assert_allclose(penguins_fit.responsibilities(rows), shares, atol=1e-9)
    np.testing.assert_allclose(penguins_fit.predict_proba(rows), shares.mean((0, 1)), atol=1e-9)
    np.testing.assert_allclose(penguins_fit.score_samples(rows), logsumexp(table, (0, 1, 3)) - np.log(4000))


def test_new_data_is_matched_by_name(penguins_fit, penguins):
    shuffled = penguins[MEASUREMENTS[::-1]].assign(note="unused")
    np.testing.assert_allclose(penguins_fit.predict_proba(shuffled), penguins_fit.predict_proba())
    with pytest.raises(bm.DataError, match="lacks column 'body_mass_g'"):
        penguins_fit.predict(penguins.drop(columns="body_mass_g"))


def test_a_centre_is_sure_and_a_midpoint_is_not():
    half = blobs([2.0], 100)
    centre, midpoint = bm.fit(bm.Mixture(2), np.r_[half, -half], progress=False).assignments([2.0, 0.0]).itertuples()
    assert centre.probability > 0.99
    assert midpoint.lower < 0.45 < midpoint.probability < 0.55 < midpoint.upper


def test_each_predictive_row_has_its_own_component(penguins_fit):
    rows, mean = penguins_fit.sample(500), penguins_fit.posterior.mean(("chain", "draw"))
    assert list(rows.columns) == MEASUREMENTS
    assert stats.chisquare(np.bincount(rows.index), 500 * mean["pi"]).pvalue > 1e-3
    errors = (rows.groupby("component").mean() - mean["mu"].to_numpy()) / rows.groupby("component").sem()
    assert abs(errors).max(axis=None) < 4
    pd.testing.assert_frame_equal(rows, penguins_fit.sample(500))


def test_simulate_at_given_parameters_and_from_the_prior():
    cov = np.array([[[1, 0.8], [0.8, 1]], [[4, 0], [0, 0.25]]])
    params = {"pi": [0.7, 0.3], "mu": [[0, 0], [10, -5]], "cov": cov}
    data, z, _ = bm.simulate(bm.Mixture(2, bm.Gaussian()), 20_000, params)
    assert z.mean() == pytest.approx(0.3, abs=4 * (0.21 / 20_000) ** 0.5)
    for k in range(2):
        whitened = np.linalg.solve(np.linalg.cholesky(cov[k]), (data[z == k] - params["mu"][k]).T)
        np.testing.assert_allclose(whitened @ whitened.T / (z == k).sum(), np.eye(2), atol=4 * (2 / 6000) ** 0.5)
    answers, z, drawn = bm.simulate(bm.Mixture(1, bm.Bernoulli()), 5000, seed=3)
    assert answers.mean().item() == pytest.approx(drawn["mu"].item(), abs=4 * 0.5 / 5000**0.5)
    with pytest.raises(bm.ModelError, match="sum to 1"):
        bm.simulate(bm.Mixture(2), 5, {"pi": [0.5, 0.2], "mu": [0, 1], "sigma": 1})


@pytest.mark.parametrize("engine", [bm.NUTS(draws=50), "svi", "em"])
def test_the_seed_decides_the_draws(engine):
    y = blobs([0.0, 3.0], 100)
    first, again, other = (
        checked_fit(bm.Mixture(2), y, engine, seed=seed, expect=["mixing"]).posterior for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_a_few_more_rows_compile_nothing(penguins_fit, penguins):
    compiled = []

    def note(event, _seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append(details)

    jax.monitoring.register_event_duration_secs_listener(note)
    checked_fit(bm.Mixture(3), penguins.iloc[:-9].add_prefix("new ") * 2)
    assert compiled == []
    jax.jit(lambda x: x + 1)(1)
    assert compiled


@pytest.mark.parametrize(("centre", "sd"), [(217.17, 0.003), (5e-6, 1e-9), (3e12, 1e4)])
def test_intervals_are_printed_with_enough_digits(centre, sd):
    draws = np.random.default_rng(0).normal(centre, sd, 4000)
    mean, lower, upper = (float(word.strip("[],")) for word in estimate(draws).split())
    assert lower < mean < upper
    assert upper - lower == pytest.approx(2 * 1.598 * sd, rel=0.15)


def test_column_names_stay_text_in_html():
    fit = checked_fit(bm.Mixture(2), pd.Series(blobs([0.0, 5.0], 100), name="<script>x</script>"), "em")
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()
    assert "Gaussian(covariance='full') for '<script>x</script>'" in repr(fit)


def test_progress_goes_to_standard_error(capsys):
    bm.fit(bm.Mixture(2), blobs([0.0, 5.0], 100), "em")
    out, err = capsys.readouterr()
    assert out == ""
    assert "Searching for starts" in err


def test_ctrl_c_stops_every_chain(monkeypatch, penguins_fit, penguins):
    stage, before = Progress.stage, {thread for thread in threading.enumerate() if not thread.daemon}

    def interrupt_sampling(self, name, total=1):
        stage(self, name, total)
        if name == "Sampling":
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()

    monkeypatch.setattr(Progress, "stage", interrupt_sampling)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        bm.fit(bm.Mixture(3), penguins, bm.NUTS(draws=50_000), progress=False)
    signal.signal(signal.SIGINT, handler)
    left = {t for t in threading.enumerate() if not t.daemon and not isinstance(t, threading.Timer)}
    assert left <= before


def test_import_is_light_and_settings_are_left_alone():
    script = """
import sys, jax, numpy
before = dict(jax.config.values)
import bayesmix as bm
assert not {"matplotlib", "arviz", "arviz_stats", "xarray", "sklearn"} & set(sys.modules)
fit = bm.fit(bm.Mixture(1, bm.Bernoulli()), [0, 1, 1], "em", progress=False)
assert fit.posterior["mu"].dtype == numpy.float64
assert jax.numpy.ones(1).dtype == numpy.float32
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_wide_printout_counts_what_it_leaves_out():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"many": rng.integers(45, size=400), "few": rng.integers(3, size=400)})
    fit = bm.fit(bm.Mixture(1, bm.Categorical()), table, "em", progress=False)
    assert f"summary() has {len(fit.summary()) - 30} more" in repr(fit)
    with pytest.raises(bm.DataError, match="holds a row"):
        fit.predict(table.iloc[0])
