"""Which back end runs, what the user is told, and that the default path compiles nothing."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample

import bayesmix as bm
from bayesmix.backends import choice, native
from tests.conftest import MEASUREMENTS, ROOT
from tests.helpers import blobs

MODEL, Y, EM = bm.Mixture(2), blobs([0.0, 6.0], 40), bm.EM(starts=2)


@jax.custom_vjp
def opaque(x):
    return x


opaque.defvjp(lambda x: (x, None), lambda _, slope: (slope,))


def beyond_the_core(y):
    pi, mu = sample("pi", dist.Dirichlet(jnp.ones(2))), sample("mu", dist.Normal(0, 9).expand([2]))
    with plate("row", len(y)):
        sample("y", dist.Normal(opaque(mu)[sample("z", dist.Categorical(pi))]), obs=y)


@pytest.fixture(autouse=True)
def nothing_told_yet(monkeypatch):
    monkeypatch.setattr(choice, "_told", set())
    monkeypatch.setattr(choice, "on_accelerator", lambda: False)


def fit(model=MODEL, data=Y, **options):
    """Any warning is an error."""
    return bm.fit(model, data, EM, progress=False, **options)


def test_the_fit_names_its_back_end_and_both_agree():
    fits = [fit(backend=name) for name in ("auto", "native", "xla")]
    assert [own.backend for own in fits] == ["native", "native", "xla"]
    assert fits[1].bic == pytest.approx(fits[2].bic, rel=1e-9)
    np.testing.assert_allclose(fits[1].predict_proba(), fits[2].predict_proba(), atol=1e-6)


def test_what_the_core_lacks_goes_to_xla_with_one_warning():
    model = bm.from_numpyro(beyond_the_core)
    with pytest.raises(bm.ModelError, match=r"custom_vjp.*backend=\"auto\""):
        fit(model, {"y": Y}, backend="native")
    with pytest.warns(bm.BayesmixWarning, match="runs on XLA.*custom_vjp"):
        first = fit(model, {"y": Y})
    assert first.backend == fit(model, {"y": Y}).backend == "xla"
    np.testing.assert_allclose(np.sort(first.posterior["mu"].squeeze()), Y.reshape(2, -1).mean(1), atol=0.02)


def test_without_the_core_the_fit_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(native, "BUILT", False)
    with pytest.raises(bm.ModelError, match=r"C\+\+20 compiler"):
        fit(backend="native")
    assert fit(backend="xla").backend == "xla"
    with pytest.warns(bm.BayesmixWarning, match=r"runs on XLA.*C\+\+20 compiler"):
        assert fit().backend == "xla"
    assert fit().backend == "xla"


def test_an_accelerator_takes_xla_unless_the_core_is_asked_for(monkeypatch):
    monkeypatch.setattr(choice, "on_accelerator", lambda: True)
    assert (fit().backend, fit(backend="native").backend) == ("xla", "native")


@pytest.mark.parametrize("option", ["mesh", "precision"])
def test_native_refuses_what_needs_xla(option):
    value = jax.make_mesh((1,), ("rows",)) if option == "mesh" else "float32"
    with pytest.raises(bm.ModelError, match=f"{option}.* needs XLA"):
        fit(backend="native", **{option: value})


@pytest.mark.parametrize("name", ["cpp", None, 1])
def test_an_unknown_back_end_is_refused(name):
    with pytest.raises(bm.ModelError, match=r"backend must be one of.*native"):
        fit(backend=name)


def explore(folder):
    """A session with the penguins. Prints each step in which XLA compiled."""
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **about: compiled.append(about) if event.endswith("backend_compile_duration") else None
    )

    def step(name, work, *args):
        result = work(*args)
        if compiled:
            print(name, compiled)
        compiled.clear()
        return result

    birds, engine = bm.datasets.penguins()[MEASUREMENTS], bm.NUTS(draws=100)
    birds.iloc[::9, 1] = np.nan
    first = step("fit", bm.fit, bm.Mixture(3), birds, engine)
    for name in ("summary", "predict_proba", "assignments", "score_samples", "loo", "waic", "impute", "__repr__"):
        step(name, getattr(first, name))
    step("sample", first.sample, 50)
    step("save", first.save, f"{folder}/fit.nc")
    step("new rows", step("load", bm.load, f"{folder}/fit.nc").predict_proba, birds.head(7))
    for name in ("clusters", "density", "contours", "profiles", "assignments", "coclustering", "ppc", "trace"):
        step(name, getattr(bm.plot, name), first)
    step("another K", bm.fit, bm.Mixture(2), birds, engine)
    step("one column fewer", bm.fit, bm.Mixture(3), birds.iloc[:, :3].dropna(), engine)
    step("control", jax.jit(jnp.sin), 1.0)


def test_the_default_path_makes_xla_compile_nothing(tmp_path):
    """In a new process, since this one may hold compiled code already."""
    code = f"from tests.backends.native.test_choice import explore; explore({str(tmp_path)!r})"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["control"], done.stdout
