"""bayesmix's entries. Times are of the whole `bm.fit` call."""

import warnings

import numpy as np
import pandas as pd

import bayesmix as bm
from benchmarks.scoring import sampler_figures, seconds_per_iteration, timed
from benchmarks.workloads import load

warnings.simplefilter("ignore", bm.BayesmixWarning)


def _model(workload, shape):
    families = {"election": bm.Categorical, "regression": lambda: bm.Regression("x1 ~ x0")}
    return bm.Mixture(shape[-1], families.get(workload, lambda: None)())


def sampler(workload, shape, engine="nuts", warm=True):
    def sample(y, _z):
        posterior = bm.fit(_model(workload, shape), y, engine, progress=False).posterior
        return posterior["pi"].to_numpy(), posterior["coef" if workload == "regression" else "mu"].to_numpy()

    return sampler_figures(sample, workload, shape, warm)


def own_program(workload, shape):
    from models.multivariate_gaussian import DIMS, model

    def sample(y, _z):
        fit = bm.fit(bm.from_numpyro(model, dims=DIMS), {"y": y, "n_components": shape[-1]}, progress=False)
        return fit.posterior["pi"].to_numpy(), fit.posterior["mu"].to_numpy()

    return sampler_figures(sample, workload, shape)


def em_iteration(workload, shape, many=60):
    y, _ = load(workload, shape)

    def run(n):
        return bm.fit(_model(workload, shape), y, bm.EM(starts=1, max_iter=n, tol=0), progress=False)

    # Short runs also cut the climb on the search's sample short, so the difference counts that against us.
    return {"seconds": seconds_per_iteration(run, 10, many)}


def gibbs_sweep(workload, shape):
    from bayesmix.density.blocks import arrange
    from bayesmix.engines import sweeps
    from bayesmix.runtime import computing

    y, _ = load(workload, shape)
    fit = bm.fit(_model(workload, shape), y, bm.EM(starts=1, max_iter=20, map=True), progress=False)
    with computing():
        target, params = fit._draws.target, {name: value[0] for name, value in fit._draws.flat.items()}
        blocks, key = arrange(target, fit._rows), np.array([0, 1], np.uint32)
        return {"seconds": seconds_per_iteration(lambda n: sweeps.advance(target, blocks, params, key, 1, n), 10, 60)}


def whole_fit(workload, shape, engine, held_out=0, warm=False, **options):
    y, _ = load(workload, (shape[0] + held_out, *shape[1:]))
    engine = {"em": bm.EM, "svi": bm.SVI, "nuts": bm.NUTS, "gibbs": bm.Gibbs}[engine](**options)

    def run():
        return bm.fit(_model(workload, shape), y[held_out:], engine, progress=False)

    if warm:
        run()
    seconds, fit = timed(run)
    return {"seconds": seconds, "log_density": float(fit.score_samples(y[: held_out or 2000]).mean())}


def waiting(what):
    """Where the wait for penguins goes. Compiling is also counted within the stages where it happens."""
    import jax

    from bayesmix.runtime import Progress

    spent, close = {}, Progress.__exit__

    def add(name, seconds):
        spent[name] = spent.get(name, 0) + seconds

    def close_and_record(progress, *args):
        close(progress, *args)
        for name, seconds in progress.seconds.items():
            add(name, seconds)

    Progress.__exit__ = close_and_record
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: add("compiling", seconds) if event.endswith("backend_compile_duration") else None
    )
    figures = {}
    for stage in ("cold", "warm"):
        y = pd.DataFrame(load("penguins", (), again=stage == "warm")[0])
        if what == "select":
            seconds, fit = timed(lambda y=y: bm.select([bm.Mixture(k) for k in range(1, 6)], y, progress=False).best)
        else:
            seconds, fit = timed(lambda y=y: bm.fit(bm.Mixture(3), y, progress=False))
        figures[stage] = {"total": seconds, **spent, "summary": timed(fit.summary)[0]}
        spent.clear()
    return figures


def kernel(workload, shape):
    """One pass for the likelihood and its gradient, beside its two matrix products and one read of its data."""
    import jax

    from bayesmix.backends.xla.kernel import density_and_gradient
    from bayesmix.density.blocks import arrange
    from bayesmix.runtime import computing

    with computing():
        binding, rows = _model(workload, shape)._bind(load(workload, shape)[0])
        target = binding.target
        blocks = arrange(target, rows)
        table = np.array(jax.tree.leaves(blocks.features)[0][: int(blocks.count)])
        eta = np.ones((shape[-1], table.shape[1]))
        works = {
            "pass": lambda: density_and_gradient(target, np.zeros(target.size), blocks, 1.0),
            "products": lambda: [(eta @ block) @ block.T for block in table],
            "read": table.sum,
        }
        return {name: min(timed(work)[0] for _ in range(20)) for name, work in works.items()}
