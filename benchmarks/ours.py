"""bayesmix's entries. Times are of the whole `bm.fit` call."""

import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd

import bayesmix as bm
import bayesmix.fitting.selection  # names load on first use, which would be on the clock
from benchmarks.scoring import sampler_figures, seconds_per_iteration, timed
from benchmarks.workloads import load

warnings.simplefilter("ignore", bm.BayesmixWarning)


def _model(workload, shape):
    families = {"election": bm.Categorical, "bfi": bm.Categorical, "regression": lambda: bm.Regression("x1 ~ x0")}
    return bm.Mixture(shape[-1], families.get(workload, lambda: None)())


def sampler(workload, shape, engine="nuts"):
    def sample(y, _z):
        posterior = bm.fit(_model(workload, shape), y, engine, progress=False).posterior
        return posterior["pi"].to_numpy(), posterior["coef" if workload == "regression" else "mu"].to_numpy()

    return sampler_figures(sample, workload, shape)


def own_program(workload, shape):
    from models.multivariate_gaussian import DIMS, model

    def sample(y, _z):
        fit = bm.fit(bm.from_numpyro(model, dims=DIMS), {"y": y, "n_components": shape[-1]}, progress=False)
        return fit.posterior["pi"].to_numpy(), fit.posterior["mu"].to_numpy()

    return sampler_figures(sample, workload, shape)


def exploring(backend="auto", n_steps=3):
    """A session on the penguins: `fit` and `summary()` with K=3, then K=2, then with one column fewer."""
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(event.endswith("backend_compile_duration"))
    )
    table = pd.DataFrame(load("penguins", ())[0])

    def step(k, data):
        compilations.clear()
        seconds, _ = timed(lambda: bm.fit(bm.Mixture(k), data, backend=backend, progress=False).summary())
        return {"seconds": seconds, "check": f"{sum(compilations)} compilations"}

    first, *later = (step(*own) for own in [(3, table), (2, table), (2, table.iloc[:, :-1])][:n_steps])
    return first | {"later": later}


def selection(most):
    """`select` over K = 1, ..., `most` on the penguins."""
    y, models = load("penguins", ())[0], [bm.Mixture(k) for k in range(1, most + 1)]
    seconds, found = timed(lambda: bm.select(models, y, progress=False))
    return {"seconds": seconds, "check": f"recommends K={found.best.model.n_components}"}


def default_fit(workload, shape, **options):
    """`options` are those of `bm.fit`."""
    y, _ = load(workload, shape)
    seconds, fit = timed(lambda: bm.fit(_model(workload, shape), y, progress=False, **options))
    engine, found = type(fit.engine).__name__, fit.diagnostics
    return {"seconds": seconds, "check": f"{engine}: R-hat {found.max_rhat:.3f}, ESS {found.min_ess:.0f}"}


def spare_components(workload, shape, n_seeds=10):
    """Default fits in one process: how many are `ok`, and the median time and the first, which includes tracing."""
    y, _ = load(workload, shape)
    runs = [timed(partial(bm.fit, _model(workload, shape), y, seed=seed, progress=False)) for seed in range(n_seeds)]
    seconds = [run[0] for run in runs]
    n_ok = sum(fit.diagnostics.ok for _, fit in runs)
    return {"seconds": float(np.median(seconds)), "first": seconds[0], "longest": max(seconds), "n_ok": n_ok}


def em_iteration(workload, shape, many=60):
    y, _ = load(workload, shape)

    def run(n):
        return bm.fit(_model(workload, shape), y, bm.EM(starts=1, max_iter=n, tol=0), progress=False)

    # Short runs also cut the climb on the search's sample short, so the difference counts that against us.
    return {"seconds": seconds_per_iteration(run, 10, many)}


def whole_fit(workload, shape, engine, held_out=0, warm=False, **options):
    """`options` are the engine's."""
    y, _ = load(workload, (shape[0] + held_out, *shape[1:]))
    engine = {"em": bm.EM, "svi": bm.SVI, "nuts": bm.NUTS, "gibbs": bm.Gibbs}[engine](**options)

    def run():
        return bm.fit(_model(workload, shape), y[held_out:], engine, progress=False)

    if warm:
        run()
    seconds, fit = timed(run)
    return {"seconds": seconds, "check": f"log density {fit.score_samples(y[: held_out or 2000]).mean():.4f}"}


def one_pass(workload, shape):
    """One core's pass for the likelihood and its gradient, beside its two matrix products and one read of its data."""
    from threadpoolctl import threadpool_limits

    from bayesmix import backends
    from bayesmix.engines.feed import Feed
    from bayesmix.runtime.tasks import limit_threads

    n_passes, rows_in_block = 10, 512
    with backends.using(backends.preferred("native")), limit_threads(1), threadpool_limits(1):
        binding, rows = _model(workload, shape)._bind(load(workload, shape)[0])
        density = Feed(rows).density(binding.target)
        u = np.zeros((n_passes, binding.target.size))
        table = np.ones((-(-len(rows) // rows_in_block), density.tiled[0].tiles.shape[1], rows_in_block))
        eta = np.ones((shape[-1], table.shape[1]))
        works = {
            "pass": lambda: density.gradients(u, None),
            "products": lambda: [(eta @ block) @ block.T for _ in u for block in table],
            "read": lambda: [table.sum() for _ in u],
        }
        return {name: min(timed(work)[0] for _ in range(5)) / n_passes for name, work in works.items()}
