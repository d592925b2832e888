"""Simulation-based calibration of each structure, as in `tests.calibration`: truths and data come from NumPy alone."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm
from tests.calibration import N_RANKED, N_REPLICATES, uniformity
from tests.helpers import ANYTHING, checked_fit
from tests.models.structures.oracles import chains

pytestmark = pytest.mark.slow

LEAST_P = 0.01 / 16
UNIT = np.repeat(np.arange(10), 4)


def of_chain(rng):
    truth = {"initial": rng.dirichlet([1, 1]), "transition": rng.dirichlet([1, 1], 2)}
    return truth, chains(10, 4, rng, *truth.values()).ravel()


def of_units(rng):
    truth = {"unit_pi": rng.dirichlet([4, 4]), "pi_within": rng.dirichlet([1, 1], 2).T}
    return truth, (rng.random(40) < truth["pi_within"][1, rng.choice(2, 10, p=truth["unit_pi"])[UNIT]]).astype(int)


def of_groups(rng):
    truth = {"pi_by_group": rng.dirichlet([4, 4], 2).T}
    return truth, (rng.random(40) < truth["pi_by_group"][1, UNIT % 2]).astype(int)


def quantities(values):
    """Four [draws, 4] that no labelling changes."""
    first = values["mu"][..., 0]
    if "transition" in values:
        moves, start = values["transition"], (values["initial"] * first).sum(1)
        own = np.trace(moves, axis1=1, axis2=2), start, np.einsum("sj,sjk,sk->s", values["initial"], moves, first)
    elif "unit_pi" in values:
        means = np.einsum("skw,sk->sw", values["pi_within"], first)
        own = np.ptp(means, axis=1), (means * values["unit_pi"]).sum(1), values["unit_pi"].max(1)
    else:
        own = *np.einsum("skg,sk->gs", values["pi_by_group"], first), values["pi_by_group"][..., 0].max(1)
    return np.column_stack([np.ptp(first, axis=1), *own])


CASES = {
    "chain": (of_chain, {"weights": bm.Markov("wave")}, {"id": UNIT, "wave": np.arange(40) % 4}),
    "units": (of_units, {"weights": bm.Nested("school", 2)}, {"school": UNIT}),
    "groups": (of_groups, {"by": "sex"}, {"sex": UNIT % 2}),
}


@pytest.mark.parametrize("name", CASES)
def test_ranks_are_uniform(name):
    draw, options, columns = CASES[name]
    model, engine, ranks = bm.Mixture(2, bm.Bernoulli(), **options), bm.NUTS(draws=200, chains=2), []
    for seed in range(N_REPLICATES):
        rng = np.random.default_rng(seed)
        truth, z = draw(rng)
        truth["mu"] = rng.random((2, 5))
        table = pd.DataFrame(stats.bernoulli(truth["mu"][z]).rvs(random_state=rng), columns=list("abcde")).assign(
            **columns
        )
        table = table.drop(index=[1, 4, 11])  # a skipped wave, a late entry and an early end
        posterior = checked_fit(
            model, table, engine, groups="id" if "id" in table else None, seed=seed, expect=ANYTHING
        ).posterior
        kept = np.linspace(0, 399, N_RANKED).astype(int)
        draws = {name: posterior[name].to_numpy().reshape(-1, *value.shape)[kept] for name, value in truth.items()}
        ranks.append((quantities(draws) < quantities({name: value[None] for name, value in truth.items()})).sum(0))
    print(name, "p:", uniformity(np.array(ranks)).round(3))
    assert uniformity(np.array(ranks)).min() > LEAST_P
