"""An index or an observed category that is out of range is refused by name, and masked padding is not."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax import lax
from numpyro import plate, sample

import bayesmix as bm
from bayesmix import backends
from tests.helpers import blobs

EM, N_ROWS = bm.EM(starts=2), 120
SITE, EFFECTS = np.arange(N_ROWS) % 3, np.array([0.0, 1.0, -1.0])
Y = blobs([-6.0, 6.0], N_ROWS // 2, sd=0.3) + EFFECTS[SITE]


def program(effect):
    def model(site, y):
        pi, mu = sample("pi", dist.Dirichlet(jnp.ones(2))), sample("mu", dist.Normal(0, 9).expand([2]))
        b = jnp.append(0.0, sample("b", dist.Normal(0, 3).expand([2])))
        with plate("row", len(y)):
            z = sample("z", dist.Categorical(pi))
            sample("y", dist.Normal(mu[z] + effect(b, site, z), 0.3), obs=y)

    return bm.from_numpyro(model)


def check(model, **data):
    with backends.using(backends.preferred()):
        binding, rows = model._bind(data)
        binding.require_fit(rows, uses_prior=True)


FORMS = {
    "brackets": lambda b, site, z: b[site],
    "take": lambda b, site, z: jnp.take(b, site),
    "take_along_axis": lambda b, site, z: jnp.take_along_axis(b[None], site[:, None], 1)[:, 0],
    "two axes": lambda b, site, z: jnp.stack([b, 2 * b])[z, site],
    "get": lambda b, site, z: b.at[site].get(),
    "vmap": lambda b, site, z: jax.vmap(lambda i: b[i])(site),
    "map": lambda b, site, z: lax.map(lambda i: b[i], site),
    "jit": lambda b, site, z: jax.jit(lambda b, i: b[i])(b, site),
    "set": lambda b, site, z: jnp.zeros((len(site), 3)).at[jnp.arange(len(site)), site].set(1.0) @ b,
    "through a table": lambda b, site, z: b[jnp.array([0, 1, 0])[site]],
}


def quick(names, *chosen):
    """Each case traces a program of its own, which takes a second."""
    return [pytest.param(name, marks=() if name in chosen else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("form", quick(FORMS, "take", "set"))
def test_an_index_from_one_is_refused_in_any_form(form):
    check(program(FORMS[form]), site=SITE, y=Y)
    with pytest.raises(bm.DataError, match=r"made from 'site'.* 3 entries, at site 'y', as in row \d+ \(site = 3\)"):
        check(program(FORMS[form]), site=SITE + 1, y=Y)


@pytest.mark.parametrize("backend", quick(["auto", "xla"], "auto"))
def test_a_fit_refuses_it_in_training_and_in_new_rows(backend):
    model, table = program(FORMS["brackets"]), pd.DataFrame({"site": SITE, "y": Y}).rename(lambda n: f"p{n}")
    with pytest.raises(bm.DataError, match=r"'site'.*row 'p2'.*subtract 1"):
        bm.fit(model, table.assign(site=SITE + 1), EM, backend=backend, progress=False)
    fit = bm.fit(model, table, EM, backend=backend, progress=False)
    np.testing.assert_allclose(fit.posterior["b"].squeeze(), EFFECTS[1:], atol=4 * 0.3 * np.sqrt(2 / 40))
    for stray in (3, -4):
        with pytest.raises(bm.DataError, match=rf"'site'.*row 1 \(site = {stray}\)"):
            fit.predict_proba({"site": [0, stray], "y": [6.0, 6.0]})
    assert np.ptp(fit.score_samples({"site": [2, -1], "y": [5.0, 5.0]})) == 0


def test_one_stray_row_among_many_is_found():
    site = np.resize(SITE, 20_000)
    site[17_001] = 3
    with pytest.raises(bm.DataError, match="row 17001 "):
        check(program(FORMS["brackets"]), site=site, y=np.resize(Y, len(site)))


DELIBERATE = {
    "where": lambda b, site, z: jnp.where(site < 3, b[site], 0.0),
    "product": lambda b, site, z: (site < 3) * b[site],
    "where, of NaN": lambda b, site, z: jnp.where(site < 3, jnp.take(b, site), 0.0),
    "clip": lambda b, site, z: jnp.take(b, site, mode="clip") + b[jnp.clip(site, 0, 2)],
    "wrap": lambda b, site, z: jnp.take(b, site, mode="wrap"),
    "JAX's own": lambda b, site, z: jnp.outer(b, b)[jnp.tril_indices(3, -1)].sum() * site,
    "two axes of one size": lambda b, site, z: jnp.stack([b[:2], b[1:]])[z, 1] * site,
    "fill": lambda b, site, z: b.at[site].get(mode="fill", fill_value=0.0),
}


@pytest.mark.parametrize("form", quick(DELIBERATE, "where", "JAX's own", "two axes of one size"))
def test_masked_padding_and_chosen_modes_are_taken(form):
    check(program(DELIBERATE[form]), site=np.where(SITE == 2, 99, SITE), y=Y)


@pytest.mark.parametrize(
    ("effect", "name"), [(lambda b, site, z: b[z + 2], "made from 'z'"), (lambda b, site, z: b[3], "written in")]
)
def test_a_slip_in_the_program_itself_is_refused(effect, name):
    with pytest.raises(bm.ModelError, match=f"{name}.* 3 entries"):
        check(program(effect), site=SITE, y=Y)


def test_an_index_that_is_not_one_for_each_row():
    def model(region, site, y):
        pi, mu = sample("pi", dist.Dirichlet(jnp.ones(2))), sample("mu", dist.Normal(0, 9).expand([2]))
        b = sample("b", dist.Normal(sample("a", dist.Normal(0, 1).expand([2]))[region]))
        with plate("row", len(y)):
            sample("y", dist.Normal(mu[sample("z", dist.Categorical(pi))] + b[site]), obs=y)

    check(bm.from_numpyro(model), region=np.array([0, 1, 1]), site=SITE, y=Y)
    with pytest.raises(bm.DataError, match=r"made from 'region'.* 2 entries, in the prior"):
        check(bm.from_numpyro(model), region=np.array([1, 2, 2]), site=SITE, y=Y)


@pytest.mark.parametrize("validated", quick([True, False], True))
@pytest.mark.parametrize("size", quick([2, 3], 3))
def test_an_observed_category_out_of_range(size, validated):
    def model(answer, asked):
        pi, probs = sample("pi", dist.Dirichlet(jnp.ones(2))), sample("probs", dist.Dirichlet(jnp.ones((2, size))))
        with plate("row", len(answer)):
            own = probs[sample("z", dist.Categorical(pi))]
            kind, chances = (dist.Bernoulli, own[..., 0]) if size == 2 else (dist.Categorical, own)
            sample("item", kind(chances, validate_args=validated).mask(asked), obs=answer)

    answer, everyone = SITE % size, np.ones(N_ROWS, bool)
    for stray in (size, -1):
        coded = np.where(np.arange(N_ROWS) == 70, stray, answer)
        check(bm.from_numpyro(model), answer=coded, asked=coded == answer)
        with pytest.raises(bm.DataError, match=rf"'item' has the categories 0 to {size - 1}.*70 \(answer = {stray}\)"):
            check(bm.from_numpyro(model), answer=coded, asked=everyone)
