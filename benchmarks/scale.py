"""Entries for data beyond memory, for minibatches, for several devices and for float32."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.optimize import linear_sum_assignment

import bayesmix as bm
import bayesmix.fitting.selection  # names load on first use, which would be on the clock
from benchmarks.scoring import timed
from benchmarks.workloads import draw_gaussian, gaussian, gaussian_truth

N_COLUMNS, N_COMPONENTS = 8, 8
MODEL = bm.Mixture(N_COMPONENTS)
_ROWS_IN_GROUP = 250_000


def _truth():
    return gaussian_truth(np.random.default_rng(0), N_COLUMNS, N_COMPONENTS)


def write_parquet(path, n_rows):
    rng, names = np.random.default_rng(1), [f"x{column}" for column in range(N_COLUMNS)]
    with pq.ParquetWriter(path, pa.schema((name, pa.float64()) for name in names)) as file:
        for _ in range(n_rows // _ROWS_IN_GROUP):
            file.write_table(pa.table(list(draw_gaussian(rng, _ROWS_IN_GROUP, *_truth())[0].T), names))
    return {}


def from_parquet(path, engine):
    """The time of the whole fit, and the largest error in each parameter."""
    seconds, fit = timed(lambda: bm.fit(MODEL, path, engine, progress=False))
    centres, pi, roots = _truth()
    means = fit.posterior.mean(["chain", "draw"])
    order = linear_sum_assignment(np.linalg.norm(centres[:, None] - means["mu"].to_numpy(), axis=-1))[1]
    truth = {"pi": pi, "mu": centres, "cov": roots @ roots.mT}
    errors = {name: float(np.abs(means[name].to_numpy()[order] - true).max()) for name, true in truth.items()}
    return {"seconds": seconds, "errors": errors, "ok": fit.diagnostics.ok}


def _distance(fit, reference):
    """The largest gap in means, in the reference's sds, and the least and greatest ratio of sds."""
    ours, theirs = fit.summary(), reference.summary()
    ratios = ours["sd"] / theirs["sd"]
    return {"means": (abs(ours["mean"] - theirs["mean"]) / theirs["sd"]).max(), "sds": [ratios.min(), ratios.max()]}


def minibatches(path):
    """SVI in memory and from the file, against Gibbs sampling on all rows."""
    table = pq.read_table(path).to_pandas()
    exact = bm.fit(MODEL, table, bm.Gibbs(chains=2, draws=600, warmup=100), progress=False)
    sources = {"memory": table, "parquet": path}
    return {name: _distance(bm.fit(MODEL, data, "svi", progress=False), exact) for name, data in sources.items()}


def one_pass(n_rows, n_devices=1, precision="float64"):
    """The time of the likelihood and its gradient, on XLA."""
    import jax

    from bayesmix import backends
    from bayesmix.engines.feed import Feed
    from bayesmix.runtime.devices import Placement

    jax.config.update("jax_num_cpu_devices", n_devices)
    placement = Placement.of(jax.make_mesh((n_devices,), ("rows",)) if n_devices > 1 else None, precision)
    with backends.using(backends.preferred("xla")):
        binding, rows = MODEL._bind(gaussian(n_rows, N_COLUMNS, N_COMPONENTS)[0])
        density, u = Feed(rows, placement).density(binding.target), np.zeros(binding.target.size)
        runs = [timed(lambda: density.value_and_gradient(u, 1.0))[0] for _ in range(30)]
    return {"seconds": float(np.median(runs))}


def single_precision(n_rows):
    """What float32 does to EM's answer, in posterior sds, and to its BIC."""
    y = gaussian(n_rows, N_COLUMNS, N_COMPONENTS)[0]
    double, single = (bm.fit(MODEL, y, "em", precision=own, progress=False) for own in ("float64", "float32"))
    sds = bm.fit(MODEL, y, "svi", progress=False).summary()["sd"]
    moved = abs(single.summary()["mean"] - double.summary()["mean"]) / sds
    return {"means": moved.max(), "bic": abs(single.bic - double.bic), "ok": single.diagnostics.ok}
