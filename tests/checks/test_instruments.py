"""Findings about edges: planted ones are named, and clean data raises none."""

import numpy as np
import pytest

import bayesmix as bm
from tests.helpers import checked_fit, kinds
from tests.remedies import Call, applied


def two_normals(seed, n=1500):
    return np.random.default_rng(seed).normal(np.repeat([0.5, 4], [n * 3 // 5, n * 2 // 5]))


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_hard_edge_earns_a_note_whose_remedy_removes_it(seed, k):
    y = two_normals(seed)
    call = Call(bm.Mixture(k), y[y > 0].round(2), "em")
    fit = call.fit()
    (edge,) = (finding for finding in fit.diagnostics.findings if finding.kind == "edge")
    assert edge.harmless and "Truncated(Gaussian(), lower={'x0': 0" in edge.message
    assert "edge" not in kinds(
        applied(edge.remedy, call._replace(model=bm.Mixture(2), data={"x0": call.data}), fit).fit()
    )


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        (bm.Gaussian(), lambda rng, n: rng.normal(size=n)),
        (bm.Gaussian(), lambda rng, n: rng.normal(size=n).round(1)),
        (bm.StudentT(), lambda rng, n: rng.standard_t(3, n)),
        (bm.Gamma(), lambda rng, n: rng.exponential(size=n)),
        (bm.Beta(), lambda rng, n: rng.random(n)),
    ],
)
def test_a_right_model_has_no_edge(family, draw):
    tables = (draw(np.random.default_rng(seed), n) for seed in range(6) for n in (60, 1000))
    assert not any("edge" in kinds(checked_fit(bm.Mixture(1, family), y, "em")) for y in tables)


@pytest.mark.parametrize(("cut", "found", "ok"), [(-0.5, False, True), (0.8, True, True), (1.9, True, False)])
def test_a_component_that_is_mostly_unseen_is_a_finding(cut, found, ok):
    y = two_normals(0, 40_000)
    family = bm.Truncated(bm.Gaussian("tied"), cut)
    fit = checked_fit(bm.Mixture(2, family), y[y > cut].round(2).clip(cut), "em", expect=[] if ok else ["unseen"])
    assert ("unseen" in kinds(fit), fit.diagnostics.ok) == (found, ok)
