"""Whatever follows from a fit on XLA runs on XLA."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.backends import native
from bayesmix.resampling import refit
from tests.helpers import blobs, checked_fit

pytestmark = [
    pytest.mark.skipif(not native.BUILT, reason="there is no other back end"),
    pytest.mark.expect("mixing"),
]

TABLE = pd.DataFrame(blobs([[0, 0], [5, 5]], 40), columns=["x", "y"])


def two_lines():
    subject, t = np.divmod(np.arange(240), 4)
    return pd.DataFrame({"id": subject, "t": t, "y": np.random.default_rng(0).normal(3 * t * (subject % 2))})


@pytest.fixture
def only_xla(monkeypatch):
    """Any use of the core fails. So that nothing is compiled, a second core answers to the name of XLA."""
    from bayesmix.backends.native import backend

    class StandIn(backend.Native):
        name = "xla"

    class Forbidden:
        def __getattr__(self, name):
            pytest.fail("The native core was used.")

    monkeypatch.setattr("bayesmix.backends.xla.backend.XLA", StandIn())
    monkeypatch.setattr(backend, "NATIVE", Forbidden())


def test_refits_bootstraps_and_summaries(only_xla, tmp_path):
    models = [bm.Mixture(k, bm.Gaussian("diag")) for k in (1, 2)]
    found = bm.select(models, TABLE, bm.Gibbs(draws=30, warmup=30, chains=2), backend="xla", progress=False)
    assert found.enumeration(bootstrap=3)["blrt_p"][2] == 0.25
    assert bm.compare(found.fits, "kfold", folds=2, progress=False).index[0] == 2
    fit = found.best
    fit.loo(refit=True), fit.local_dependence(3), fit.stack_chains(), fit.merge(), fit.relevance(), fit.impute()
    fit.distal(np.arange(80.0)), fit.predictors("~ u", TABLE.assign(u=np.arange(80) % 2)), fit.predictive_idata()
    fit.save(tmp_path / "fit.nc")
    found.report(tmp_path / "fit.html")


def test_screening_and_the_criteria_of_a_survey(only_xla):
    table = TABLE[["x"]].assign(w=np.tile([1, 2], 40))
    found = bm.cluster(table, (1, 2), "em", survey=bm.Survey("w"), backend="xla", progress=False)
    assert (found.best.backend, found.best.model.n_components) == ("xla", 2)


def test_the_check_against_one_population(only_xla):
    fit = checked_fit(bm.Mixture(2, bm.Regression("y ~ t")), two_lines(), bm.EM(starts=2), groups="id", backend="xla")
    assert fit.diagnostics.ok  # so the score tests passed, and one population was then fitted


@pytest.mark.slow
def test_the_enumeration_keeps_the_precision(monkeypatch):
    found = bm.select([bm.Mixture(1)], TABLE["x"], bm.EM(map=True), precision="float32", progress=False)
    feeds, run = [], refit.run_engine
    monkeypatch.setattr(refit, "run_engine", lambda *args, **more: feeds.append(args[2]) or run(*args, **more))
    found.enumeration()
    assert [feed.placement.single for feed in feeds] == [True]
