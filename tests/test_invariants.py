"""What holds of every fit: each kind of model in `tests/saved`, by each engine, on each back end.

The fits are far too short to be trusted, so nothing here depends on their converging.
"""

import pickle
import re
import warnings

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.backends import native
from bayesmix.runtime import computing
from tests.saved import KINDS

ENGINES = [
    bm.EM(starts=2, max_iter=300),
    bm.NUTS(draws=10, chains=2, warmup=20, max_tree_depth=4, starts=2),
    bm.Gibbs(draws=10, chains=2, warmup=5, thin=1, starts=2),
    bm.SVI(draws=30, max_steps=200, starts=2),
]
QUICK = "gaussian_nuts", "random_effects", "cure", "own_program", "counts_and_noise", "chain", "nested"
MARKS = re.compile("[\ufdd0-\ufdef]")


def can_fit(engine, kind):
    """By what the manual says of each engine."""
    given = {name: value for name, value in (kind.options or {}).items() if name == "groups"}
    target = kind.model._bind(kind.data, **given)[0].target
    if isinstance(engine, bm.Gibbs):
        return target.conjugate and "survey" not in (kind.options or {})
    return not target.unknown_k and (target.smooth or not engine.has_posterior)


def cases():
    for backend in ("native", "xla")[not native.BUILT :]:
        for name in KINDS:
            for engine in ENGINES:
                marks = () if backend == "native" and name in QUICK else pytest.mark.slow
                yield pytest.param(KINDS[name], engine, backend, marks=marks, id=f"{name}-{engine.name}-{backend}")


@pytest.mark.parametrize(("kind", "engine", "backend"), list(cases()))
def test_invariants(kind, engine, backend, tmp_path):
    def fitted():
        return bm.fit(kind.model, kind.data, engine, backend=backend, progress=False, **kind.options or {})

    with computing():
        possible = can_fit(engine, kind)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bm.FitWarning)
        if not possible:
            with pytest.raises(bm.BayesmixError, match=r"Gibbs|gibbs"):
                fitted()
            return
        fit = fitted()
        again = fitted()
    told = {kind for one in caught for kind in getattr(one.message, "kinds", ())}
    assert {problem.kind for problem in fit.diagnostics.problems} <= told
    assert fit.diagnostics.ok == (not told)
    assert fit.backend == backend and fit.posterior.equals(again.posterior)
    assert not MARKS.search(repr(fit) + fit._repr_html_() + "".join(str(one.message) for one in caught))

    assert_assignments_agree(fit)
    assert_rows_score_alike_when_new(fit, kind)
    assert len(fit.sample(5).index.unique()) <= fit.record.n_components
    fit.save(tmp_path / "fit.nc")
    for copy in bm.load(tmp_path / "fit.nc", kind.own), pickle.loads(pickle.dumps(fit)):
        np.testing.assert_allclose(copy.predict_proba(), fit.predict_proba(), atol=1e-9)
        assert copy.diagnostics.findings == fit.diagnostics.findings and repr(copy) == repr(fit)


def assert_assignments_agree(fit):
    proba, table = fit.predict_proba(), fit.assignments()
    np.testing.assert_allclose(proba.sum(1), 1)
    np.testing.assert_allclose(fit.responsibilities().mean(("chain", "draw")), proba, atol=1e-12)
    np.testing.assert_allclose(table["probability"], proba.max(1))
    np.testing.assert_array_equal(table["component"], fit.predict())
    np.testing.assert_allclose(fit.posterior["pi"].sum("component"), 1)
    for alike in fit.record.draws.target.exchangeable:
        assert (np.diff(fit.posterior["pi"].mean(("chain", "draw")).to_numpy()[list(alike)]) <= 0).all()


def assert_rows_score_alike_when_new(fit, kind):
    if "labels" in (kind.options or {}):  # a new row has none
        return
    with warnings.catch_warnings(action="ignore", category=bm.DataWarning):
        np.testing.assert_allclose(fit.predict_proba(kind.data), fit.predict_proba(), atol=1e-9)
        np.testing.assert_allclose(fit.score_samples(kind.data), fit.score_samples())
    if not fit.engine.has_posterior:
        scored = fit.record.rows if fit.record.binding.unit_noun == "series" else fit.record.rows.units
        assert fit.score_samples() @ scored.weight == pytest.approx(fit.log_likelihood, abs=1e-4)
