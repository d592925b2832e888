"""Threads change no draw, and Ctrl-C stops them."""

import signal
import threading
import time

import pytest

import bayesmix as bm
from bayesmix.backends.native.density import NativeDensity
from bayesmix.runtime.tasks import limit_threads
from benchmarks.workloads import gaussian
from tests.helpers import checked_fit

MODEL, ROWS = bm.Mixture(3), gaussian(6000, 3, 3)[0]  # enough for threads to share one pass


@pytest.mark.parametrize(
    "engine",
    [bm.NUTS(20, 2, warmup=20, starts=3), bm.EM(starts=3), bm.Gibbs(20, 2, warmup=5, thin=1, starts=3)],
    ids=["nuts", "em", "gibbs"],
)
def test_the_same_seed_gives_the_same_draws_on_any_number_of_threads(engine):
    posteriors = []
    for threads in (1, 2, 7):
        with limit_threads(threads):
            posteriors.append(checked_fit(MODEL, ROWS, engine, backend="native", expect=["mixing", "search"]).posterior)
    assert all(posterior.identical(posteriors[0]) for posterior in posteriors[1:])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("engine", "loop"),
    [
        (bm.NUTS(draws=10**5, starts=2), "nuts"),
        (bm.EM(max_iter=10**6, tol=0), "em_steps"),
        (bm.Gibbs(draws=10**5, starts=2), "gibbs"),
    ],
    ids=["nuts", "em", "gibbs"],
)
def test_ctrl_c_returns_within_a_second(engine, loop, threads, monkeypatch):
    """Of each thread's processor time, which a busy machine doesn't stretch."""
    original, calls, pressed = getattr(NativeDensity, loop), iter(range(10**9)), []

    def press():
        pressed.append(time.process_time())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def watched(*args):
        if next(calls) == 4:  # after the dry_run
            threading.Timer(0.005, press).start()
        return original(*args)

    monkeypatch.setattr(NativeDensity, loop, watched)
    # A job that a shell put in the background inherits an ignored SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with limit_threads(threads), pytest.raises(KeyboardInterrupt):
            checked_fit(MODEL, ROWS, engine, backend="native")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert time.process_time() - pressed[0] < threads
    assert checked_fit(MODEL, ROWS[:300], bm.EM(starts=2), expect=["search"]).backend == "native", (
        "the next fit is not stopped too"
    )
