"""`Fit.relevance` and `Fit.merge`, against integrals and against how the rows were made."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, sparse, stats
from scipy.special import entr
from sklearn.metrics import adjusted_rand_score, mutual_info_score

import bayesmix as bm
from bayesmix.analysis.relevance import information
from tests.helpers import checked_fit


@pytest.mark.parametrize("second", [stats.norm(0, 1), stats.norm(1.5, 1), stats.norm(0, 3)])
def test_information_is_the_integral_for_a_change_of_location_or_of_spread(second):
    rng, n = np.random.default_rng(0), 20_000
    z, first = rng.integers(2, size=n), stats.norm()
    cells = np.where(z, second.rvs(n, rng), first.rvs(n, rng))
    mixed = integrate.quad(lambda y: entr((first.pdf(y) + second.pdf(y)) / 2), -30, 30)[0]
    exact = mixed - (first.entropy() + second.entropy()) / 2
    assert information(cells, np.eye(2)[z], np.ones(n)) == pytest.approx(exact, abs=4 * 0.5 / np.sqrt(n))


def test_information_of_levels_is_that_of_their_table_less_chance_and_counts_weights_as_copies():
    rng = np.random.default_rng(0)
    z, copies = rng.integers(3, size=300), rng.integers(4, size=300)
    levels = np.where(rng.random(300) < 0.5, z, rng.integers(4, size=300))
    expected = mutual_info_score(z.repeat(copies), levels.repeat(copies)) - 3 * 2 / (2 * copies.sum())
    assert information(levels * 1.0, np.eye(3)[z], copies * 1.0, ordered=False) == pytest.approx(expected)


def test_relevance_ranks_causes_above_echoes_and_noise_in_a_mixed_table_with_gaps():
    rng, z = np.random.default_rng(0), np.arange(600) % 2
    strong = 5 * z + rng.normal(size=600)
    table = pd.DataFrame({"noise": rng.normal(size=600), "echo": strong + rng.normal(size=600), "strong": strong})
    table["weak"] = np.where(rng.random(600) < 0.1, np.nan, 2 * z + rng.normal(size=600))
    table["told"], table["coin"] = np.where(rng.random(600) < 0.75, z, 1 - z), rng.choice(list("abc"), 600)
    fit = checked_fit(bm.Mixture(2), table, bm.EM(starts=4))
    found = fit.relevance()
    assert found.index[:3].tolist() == ["strong", "weak", "told"]
    assert found[["echo", "noise", "coin"]].max() < 0.06
    assert fit.relevance(alone=True).index[:2].tolist() == ["strong", "echo"]
    ax = bm.plot.relevance(fit, most=4)
    assert [bar.get_width() for bar in ax.containers[1]] == found.head(4).tolist()


def test_relevance_and_merge_take_subjects_sparse_rows_and_one_component():
    rng, z = np.random.default_rng(0), np.arange(120) % 2
    long = pd.DataFrame({"id": np.arange(120).repeat(3), "a": rng.normal(size=360), "b": rng.normal(3 * z.repeat(3))})
    grouped = checked_fit(bm.Mixture(2), long, bm.EM(starts=2), groups="id")
    assert grouped.relevance().index.tolist() == ["b", "a"]
    assert adjusted_rand_score(z, grouped.merge().labels) > 0.9
    bits = sparse.csr_array(rng.random((120, 8)) < np.where(np.arange(8) < 4, 0.5, 0.05 + 0.9 * z[:, None]))
    assert set(checked_fit(bm.Mixture(2), bits, bm.EM(starts=2)).relevance().index[:4]) == {"x4", "x5", "x6", "x7"}
    one = checked_fit(bm.Mixture(1), long[["a", "b"]], "em")
    assert one.relevance().tolist() == [0, 0]
    assert one.merge().members == [[0]]
