"""Uncertainty over assignments, against sums over every assignment."""

import itertools

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import mutual_info_score

import bayesmix as bm
from bayesmix import runtime
from bayesmix.analysis import occupancy, partition
from bayesmix.summaries.classes import memberships
from tests.helpers import blobs, checked_fit

EIGHT = pd.Series([-3.1, -2.6, -2.2, -0.4, 0.5, 2.1, 2.7, 3.2], list("abcdefgh"), name="y")


@pytest.fixture(scope="module")
def eight():
    return checked_fit(bm.Mixture(2), EIGHT, expect=["noise"])


@pytest.fixture(scope="module")
def overlapping():
    return checked_fit(bm.Mixture(2), blobs([-1.8, 1.8], 45))


def responsibilities(fit):
    """[S, N, K]"""
    shares = fit.responsibilities().to_numpy()
    return shares.reshape(-1, *shares.shape[2:])


def every_assignment(shares):
    """All K^N values of z, and the posterior probability of each."""
    _, n_rows, n_components = shares.shape
    z = np.array(list(itertools.product(range(n_components), repeat=n_rows)))
    return z, np.array([shares[:, np.arange(n_rows), one].prod(1).mean() for one in z])


def every_partition(n_rows):
    found = [[0]]
    for _ in range(n_rows - 1):
        found = [[*labels, new] for labels in found for new in range(max(labels) + 2)]
    return np.array(found)


def distances(labels, z):
    """VI [len(z)], from the sizes of the sets that hold each row (Wade and Ghahramani 2018)."""
    ours, theirs = labels[:, None] == labels, z[:, :, None] == z[:, None]
    return np.log(ours.sum(1) * theirs.sum(2) / (ours & theirs).sum(2) ** 2).mean(1)


def exhaustive_search(z, probability):
    candidates = every_partition(z.shape[1])
    losses = [distances(labels, z) @ probability for labels in candidates]
    return candidates[np.argmin(losses)], min(losses)


def canonical(labels):
    return pd.factorize(labels)[0].tolist()


def test_assignments_match_the_posterior_draws(overlapping):
    y, draws = np.array([-1.8, 0.0, 0.4]), overlapping.posterior.stack(s=("chain", "draw")).squeeze("feature")
    joint = draws["pi"].values * stats.norm.pdf(y[:, None, None], draws["mu"].values, draws["sigma"].values)
    shares = joint / joint.sum(1, keepdims=True)  # [N, K, S]
    table = overlapping.assignments(y, prob=0.8)
    own = shares[np.arange(3), table["component"]]
    np.testing.assert_array_equal(table["component"], shares.mean(2).argmax(1))
    np.testing.assert_allclose(table["probability"], own.mean(1))
    np.testing.assert_allclose(table[["lower", "upper"]].T, np.quantile(own, [0.1, 0.9], axis=1))
    np.testing.assert_allclose(table["entropy"], stats.entropy(shares.mean(2), axis=1))
    np.testing.assert_allclose(table["overlap"], stats.entropy(shares, axis=1).mean(1))
    np.testing.assert_allclose(table["overlap"] + table["parameter_uncertainty"], table["entropy"])


def test_more_data_removes_parameter_uncertainty_and_leaves_overlap(overlapping):
    y = blobs([-1.8, 1.8], 45)
    boundary = np.linspace(-0.5, 0.5, 11)
    few = overlapping.assignments(boundary).mean()
    many = checked_fit(bm.Mixture(2), y, sample_weight=np.full(90, 100)).assignments(boundary).mean()
    assert many["parameter_uncertainty"] < few["parameter_uncertainty"] / 20
    assert many["overlap"] > 0.4


def test_summary_of_chosen_rows(eight):
    table = eight.summary(rows=[0, 3])
    np.testing.assert_allclose(table["mean"], eight.predict_proba()[[0, 3]].ravel())
    assert "r_hat" in table and table.index[2] == "responsibility[d, 0]"


def test_coclustering_equals_the_sum_over_assignments(eight, monkeypatch):
    z, probability = every_assignment(responsibilities(eight))
    expected = np.tensordot(probability, z[:, :, None] == z[:, None], 1)
    np.testing.assert_allclose(eight.coclustering(), expected)
    monkeypatch.setattr(memberships, "_CHUNK_NUMBERS", 4000)
    some = eight.coclustering(rows=[6, 1])
    np.testing.assert_allclose(some, expected[np.ix_([6, 1], [6, 1])])
    assert list(some.index) == list(some.columns) == ["g", "b"]


def test_partition_equals_exhaustive_search(eight):
    z, probability = every_assignment(responsibilities(eight))
    labels, loss = exhaustive_search(z, probability)
    found = eight.partition()
    assert canonical(found.labels) == canonical(labels)
    away = distances(labels, z)
    n_draws = 28_000
    assert found.expected_vi == pytest.approx(loss, abs=4 * np.sqrt((away - loss) ** 2 @ probability / n_draws))
    slack = 4 * np.sqrt(0.95 * 0.05 / n_draws)
    assert probability[away <= found.radius + 1e-9].sum() > 0.95 - slack
    assert probability[away < found.radius - 1e-9].sum() < 0.95 + slack
    assert distances(labels, found.farthest[None])[0] == pytest.approx(found.radius)
    assert (distances(labels, np.array([found.coarsest, found.finest])) <= found.radius + 1e-9).all()
    assert len(set(found.coarsest)) <= len(set(found.finest))
    assert "95% credible ball" in repr(found)


@pytest.mark.parametrize("seed", range(12))
def test_search_finds_the_least_loss_of_all_4140_partitions(seed):
    rng = np.random.default_rng(seed)
    n_components = 3 + seed % 2
    shares = rng.dirichlet(np.full(n_components, [0.1, 0.3, 1][seed % 3]), (8, 2)).repeat(30, 1)
    z = occupancy.draw_z(shares, rng)
    found = partition.summarise(z, np.ones(8, int), n_components, 0.95, runtime.Progress(False))
    assert found.expected_vi == pytest.approx(exhaustive_search(z.T, np.full(60, 1 / 60))[1])


def test_distance_is_the_variation_of_information():
    a, b = np.random.default_rng(0).integers(4, size=(2, 50))
    expected = stats.entropy(np.bincount(a)) + stats.entropy(np.bincount(b)) - 2 * mutual_info_score(a, b)
    assert partition.CrossTable(b[:, None], a, 4).distances()[0] == pytest.approx(expected)


def test_partition_merges_twins_and_isolates_a_row_that_belongs_nowhere():
    shares = np.array([[0.5, 0.5, 0, 0]] * 20 + [[0, 0, 1, 0]] * 30 + [[0, 0, 0, 1]] * 30 + [[0, 0, 0.5, 0.5]])
    rng = np.random.default_rng(0)
    shares = shares[:, None].repeat(1000, 1)
    shares[:20, :, :2] = rng.dirichlet([0.2, 0.2], 1000)
    shares[80] = [0.1, 0.1, 0.4, 0.4]
    found = partition.summarise(occupancy.draw_z(shares, rng), np.ones(81, int), 4, 0.95, runtime.Progress(False))
    assert found.labels.tolist() == [0] * 20 + [1] * 30 + [2] * 30 + [3]


def test_clusters_are_numbered_like_components():
    fit = checked_fit(bm.Mixture(2), blobs([-6, 6], 40), "em")
    np.testing.assert_array_equal(fit.partition().labels, fit.predict())
    np.testing.assert_array_equal(fit.partition(rows=slice(30, 50)).labels, fit.predict()[30:50])
    assert fit.n_clusters().to_dict() == {1: 0, 2: 1}


def test_weighted_rows_count_as_their_copies():
    y, weight = blobs([-1.5, 1.5], 20), np.arange(40) % 4
    weighted = checked_fit(bm.Mixture(2), y, "em", sample_weight=weight, expect=["rivals"])
    found, expanded = (
        weighted.partition(),
        checked_fit(bm.Mixture(2), y.repeat(weight), "em", expect=["rivals"]).partition(),
    )
    assert canonical(found.labels.repeat(weight)) == canonical(expanded.labels)
    # Distances lie between 0 and log 4, which bounds their variance, and each side has 3,000 draws or more.
    error = np.sqrt(2 * np.log(4) * found.expected_vi / 3000)
    assert found.expected_vi == pytest.approx(expanded.expected_vi, abs=4 * error)
    sure = weighted.predict_proba().max(1) > 0.9
    np.testing.assert_array_equal(found.labels[sure], weighted.predict()[sure])
    with pytest.raises(bm.DataError, match="weight 0"):
        weighted.partition(rows=[0, 4])


@pytest.mark.parametrize("weight", [np.ones(8), np.array([2, 0, 1, 1, 0, 1, 3, 0])])
def test_n_clusters_equals_the_chance_that_rows_all_agree(weight):
    model = bm.Mixture(2, weights=bm.Dirichlet(0.5))
    fit = checked_fit(model, [-1.2, -0.7, -0.3, -0.1, 0.2, 0.5, 0.9, 1.4], sample_weight=weight, expect=["twins"])
    one = (responsibilities(fit) ** weight[:, None]).prod(1).sum(1).mean()
    assert 0.05 < one < 0.95
    np.testing.assert_allclose(fit.n_clusters(), [one, 1 - one], atol=4 * np.sqrt(0.25 / 4000))
    a_priori = 2 * special.beta(0.5 + 8, 0.5) / special.beta(0.5, 0.5)
    np.testing.assert_allclose(fit.n_clusters(prior=True), [a_priori, 1 - a_priori], atol=4 * np.sqrt(0.25 / 20_000))
    assert fit.n_clusters(occupied=False).to_dict() == {1: 0, 2: 1}


def test_prior_on_clusters_when_k_is_unknown():
    class Unknown:
        prior_on_k, weights = np.array([0.2, 0.3, 0.5]), bm.Dirichlet(1.0)

    # Under Dirichlet(1), each of the C(N + K - 1, N) vectors of counts is equally likely.
    k, used = np.arange(1, 4), np.arange(1, 4)[:, None]
    expected = special.comb(k, used) * special.comb(4, used - 1) / special.comb(5 + k - 1, 5) @ Unknown.prior_on_k
    found = occupancy.frequencies(occupancy.prior_occupied(Unknown, 5, np.random.default_rng(0)), 3)
    np.testing.assert_allclose(found, expected, atol=4 * np.sqrt(0.25 / 20_000))


@pytest.mark.parametrize("method", ["coclustering", "partition", "responsibilities"])
def test_an_answer_too_large_is_refused_with_the_way_round(overlapping, method, monkeypatch):
    monkeypatch.setattr(runtime.memory, "memory_bytes", lambda: 100_000)
    with pytest.raises(bm.TooLargeError, match=r"90 rows.* GB.*Pass rows="):
        getattr(overlapping, method)()


def test_bad_options_are_refused(eight):
    with pytest.raises(bm.ModelError, match="prob must be"):
        eight.partition(prob=95)
    with pytest.raises(bm.DataError, match="positions from 0 to 7"):
        eight.coclustering(rows=[8])


def judge(table, y, pi, mu, sigma):
    """`assignments` beside the truth, with components numbered as in the truth.

    `right` is the chance of being right under the true parameters, which has the mean of the outcome and less noise.
    """
    joint = pi * stats.norm.pdf(y[:, None], mu, sigma)
    truth = joint[np.arange(len(y)), table["component"]] / joint.sum(1)
    return table.assign(right=truth, covered=table["lower"].le(truth) & table["upper"].ge(truth))


def calibration(tables):
    """The share of right assignments less their mean probability in five bins, its error, and the coverage.

    The rows of a table share its errors in the parameters, so the standard error is over tables.
    """
    rows = pd.concat(tables, keys=range(len(tables)), names=["table", "row"])
    bins = pd.cut(rows["probability"], np.linspace(0.5, 1, 6))
    excess = (rows["right"] - rows["probability"]).groupby(["table", bins], observed=False)
    totals, sizes = excess.sum().unstack(), excess.size().unstack()
    gaps, by_table = totals.sum() / sizes.sum(), [table["covered"].mean() for table in tables]
    errors = np.sqrt(((totals - gaps * sizes) ** 2).sum()) / sizes.sum()
    print(pd.DataFrame({"gap": gaps, "se": errors, "rows": sizes.sum()}))
    print(f"coverage {np.mean(by_table):.3f} (se {stats.sem(by_table):.3f})")
    return gaps.abs(), errors, np.mean(by_table)


@pytest.mark.slow
def test_assignments_are_calibrated_in_every_bin_when_the_truth_comes_from_the_prior():
    rng, tables, centres = np.random.default_rng(0), [], [-1.25, 1.25]
    families = [bm.Gaussian(priors={"mu": dist.Normal(c, 0.4), "sigma": dist.LogNormal(0, 0.2)}) for c in centres]
    for number in range(120):
        pi, mu, sigma = rng.dirichlet([4, 4]), rng.normal(centres, 0.4), rng.lognormal(0, 0.2, 2)
        z = rng.choice(2, 300, p=pi)
        y = rng.normal(mu[z], sigma[z])
        fit = checked_fit(bm.Mixture(2, families), y, bm.NUTS(chains=1), seed=number, expect=["mixing", "rivals"])
        tables.append(judge(fit.assignments(), y, pi, mu, sigma))
    gaps, _, coverage = calibration(tables)
    assert gaps.max() < 0.03
    assert 0.84 < coverage < 0.94


@pytest.mark.slow
def test_assignments_are_calibrated_in_every_bin_under_the_default_priors():
    rng, tables = np.random.default_rng(0), []
    for number in range(80):
        first, sigma = rng.uniform(0.3, 0.7), rng.uniform(0.8, 1.2, 2)
        pi, mu = np.array([first, 1 - first]), np.array([0, rng.uniform(2.5, 4)])
        z = rng.choice(2, 300, p=pi)
        y = rng.normal(mu[z], sigma[z])
        fit = checked_fit(bm.Mixture(2), y, bm.NUTS(draws=500), seed=number, expect=["divergences", "mixing", "noise"])
        table, rank = fit.assignments(), fit.posterior["mu"].mean(("chain", "draw")).values.ravel().argsort().argsort()
        tables.append(judge(table.assign(component=rank[table["component"]]), y, pi, mu, sigma))
    gaps, errors, coverage = calibration(tables)
    assert (gaps < np.maximum(0.03, 2.6 * errors)).all()  # one chance in twenty that any of five bins strays so far
    assert 0.84 < coverage < 0.94
