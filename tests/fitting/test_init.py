"""`init=` adds a start, and a search that nothing replicates is never `ok`."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from tests.helpers import blobs, checked_fit

# Two large groups and a narrow one within the first. One start of k-means spends the third component on a large group.
SIZES = [200, 200, 25]
Z = np.repeat(np.arange(3), SIZES)
TABLE = pd.DataFrame({"x": np.r_[blobs([0, 30], 200, sd=4), blobs([6], 25, sd=0.05)]}, index=np.arange(425) + 1000)
MODEL, ONE_START = bm.Mixture(3), bm.EM(starts=1)


def log_likelihood(**options):
    return checked_fit(MODEL, TABLE, ONE_START, expect=["search"], **options).log_likelihood


@pytest.fixture(scope="module")
def best():
    return checked_fit(MODEL, TABLE, "em", init=Z, expect=["search"])


def test_each_kind_of_start_reaches_what_one_start_misses(best):
    assert log_likelihood() < best.log_likelihood - 3
    shuffled = pd.Series(np.array(["a", "b", "c"])[Z], TABLE.index).sample(frac=1, random_state=0)
    for init in Z, shuffled, {"mu": [0, 30, 6], "sigma": [4, 4, 0.1]}, best:
        assert log_likelihood(init=init) == pytest.approx(best.log_likelihood, abs=1e-3)


def test_a_poor_start_loses_and_pins_nothing():
    y = blobs([0, 8], 50)
    plain, started = (checked_fit(bm.Mixture(2), y, "em", init=init) for init in (None, np.arange(100) % 2))
    assert started.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    np.testing.assert_array_equal(started.predict()[:50], started.predict()[0])


def test_an_unknown_k_starts_from_classes():
    y = blobs([0, 20], 30)
    engine = bm.Gibbs(draws=4, chains=1, warmup=0, thin=1)
    fit = checked_fit(
        bm.Mixture("auto", max_components=6), y, engine, init=np.arange(60) // 10, expect=["mixing", "limit"]
    )
    assert fit.record.unconditional.draws.stats["n_occupied"][0, 0] > 2, "that chain would start from one cluster"


@pytest.mark.parametrize(
    ("init", "words"),
    [
        (np.arange(425) % 4, "init has 4 classes"),
        (Z[:10], "init"),
        ({"means": [0, 1, 2]}, "names 'means'"),
        ({"mu": [0, 1]}, "has shape"),
        ({"sigma": [1, 1, -1]}, "can't take"),
    ],
)
def test_a_bad_start_is_refused(init, words):
    with pytest.raises(bm.BayesmixError, match=words):
        bm.fit(MODEL, TABLE, "em", init=init, progress=False)


@pytest.mark.parametrize("engine", [bm.EM(starts=1), bm.NUTS(starts=1)], ids=repr)
def test_one_start_is_never_ok(engine):
    (problem,) = checked_fit(bm.Mixture(2), blobs([0, 8], 50), engine, expect=["search"]).diagnostics.problems
    assert problem.kind == "search" and problem.remedy.options["starts"] > 1


def test_a_checkpoint_knows_its_start(tmp_path):
    log_likelihood(checkpoint=tmp_path / "run")
    with pytest.raises(bm.ModelError, match="checkpoint of other"):
        log_likelihood(checkpoint=tmp_path / "run", init=Z)
