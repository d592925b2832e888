"""Latent class data with known answers, and the test of an interval's coverage."""

import numpy as np
import pandas as pd

N_SIMULATIONS = 200
ITEMS = [f"u{d}" for d in range(6)]
# Bakk and Kuha's design, whose relative entropy is about 0.6.
SIZES, YES = np.array([0.4, 0.33, 0.27]), np.array([[0.8] * 6, [0.8] * 3 + [0.2] * 3, [0.2] * 6])


def answers(z, rng, yes=YES):
    return pd.DataFrame((rng.random((len(z), yes.shape[1])) < yes[z]).astype(float), columns=ITEMS[: yes.shape[1]])


def three_classes(n_rows, seed):
    rng = np.random.default_rng(seed)
    z = rng.choice(3, n_rows, p=SIZES)
    return answers(z, rng), z, rng


def true_order(fit):
    """The fit's components in the order of YES, by their share of yes."""
    return np.argsort(-fit.posterior["mu"].mean(("chain", "draw", "feature")).to_numpy())


def covers(table, truth, ends=("lower", "upper")):
    return (table[ends[0]].to_numpy() <= truth) & (truth <= table[ends[1]].to_numpy())


def assert_covers(hits, what):
    """89% intervals [simulations, quantities]. The bounds are 2.3 standard errors of one quantity's share."""
    print(f"{what}: {np.mean(hits):.3f} in all, {np.mean(hits, 0).round(3)}")
    assert 0.84 <= np.mean(hits) <= 0.94
    assert np.abs(np.mean(hits, 0) - 0.89).max() < 3.5 * np.sqrt(0.89 * 0.11 / len(hits))
