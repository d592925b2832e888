"""The peers' entries, in float64. Samplers start at the true clustering, and use or are credited with both cores."""

import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.scoring import judge_draws, sampler_figures, seconds_per_iteration, timed
from benchmarks.workloads import load

CHAINS = 2


def _doubled(run):
    return run | {name: CHAINS * run[name] for name in ("rate", "tail_rate")}


def truth(workload, y, z):
    """The parameters of the true clustering."""
    groups = [y[z == k] for k in range(z.max() + 1)]
    start = {"pi": np.bincount(z) / len(z), "mu": np.array([group.mean(0) for group in groups])}
    if workload == "gaussian":
        start["sigma"] = np.array([group.std(0) for group in groups])
        start["corr"] = np.array([np.linalg.cholesky(np.corrcoef(group.T)) for group in groups])
    if workload == "regression":
        start |= {
            "mu": np.array([np.polyfit(*group.T, 1)[::-1] for group in groups]),
            "sigma": np.full(len(groups), 0.5),
        }
    return start


def numpyro_nuts(workload, shape, enumerate_z=False):
    """Parallel chains hang or exhaust memory on the large workloads, so there one chain's rate is doubled."""
    import numpyro

    chains = CHAINS if shape[0] <= 1000 else 1
    numpyro.set_host_device_count(chains)
    numpyro.enable_x64()
    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    from models import multivariate_gaussian

    _, n_columns, k = shape

    def components(y):
        if workload == "bernoulli":
            return dist.Bernoulli(numpyro.sample("mu", dist.Beta(1.0, 1.0).expand([k, n_columns]))).to_event(1), y
        mu = numpyro.sample("mu", dist.Normal(0.0, 3.0).expand([k, n_columns]))
        if workload == "regression":
            sigma = numpyro.sample("sigma", dist.HalfNormal(2.0).expand([k]))
            return dist.Normal(mu[:, 0] + mu[:, 1] * y[:, :1], sigma), y[:, 1]
        sigma = numpyro.sample("sigma", dist.HalfNormal(2.0).expand([k, n_columns]))
        corr = numpyro.sample("corr", dist.LKJCholesky(n_columns, 2.0).expand([k]))
        return dist.MultivariateNormal(mu, scale_tril=sigma[..., None] * corr), y

    def marginal(y):
        pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(k, 4.0)))
        family, observed = components(y)
        numpyro.sample("y", dist.MixtureSameFamily(dist.Categorical(pi), family), obs=observed)

    def enumerated(y):
        with numpyro.handlers.infer_config(
            config_fn=lambda site: {"enumerate": "parallel"} if site["name"] == "z" else {}
        ):
            multivariate_gaussian.model(y, k)

    start = init_to_value(values=jax.tree.map(jnp.asarray, truth(workload, *load(workload, shape))))
    kernel = NUTS(enumerated if enumerate_z else marginal, init_strategy=start)
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=1000, num_chains=chains, progress_bar=False, jit_model_args=True)

    def sample(y, _z):
        mcmc.run(jax.random.key(0), y)
        draws = mcmc.get_samples(group_by_chain=True)
        return np.asarray(draws["pi"]), np.asarray(draws["mu"])

    figures = sampler_figures(sample, workload, shape)
    return figures if chains == CHAINS else _doubled(figures)


def nutpie_nuts(workload, shape):
    import nutpie
    import pymc as pm
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # as pm.sample does; otherwise the two chains fight for the cores
    _, n_columns, k = shape

    def sample(y, z):
        true = truth(workload, y, z)
        start = {"pi": true["pi"], "mu": true["mu"]}
        with pm.Model() as model:
            pi, mu, parts = pm.Dirichlet("pi", np.full(k, 4.0)), pm.Normal("mu", 0, 3, shape=(k, n_columns)), []
            for j in range(k):
                sd = pm.HalfNormal.dist(2, shape=n_columns)
                root, _, _ = pm.LKJCholeskyCov(f"root{j}", n=n_columns, eta=2, sd_dist=sd, store_in_trace=False)
                start[f"root{j}"] = (true["sigma"][j][:, None] * true["corr"][j])[np.tril_indices(n_columns)]
                parts.append(pm.MvNormal.dist(mu[j], chol=root))
            pm.Mixture("y", pi, parts, observed=y)
        compiled = nutpie.compile_pymc_model(model, initial_points=start, jitter_rvs=set())
        posterior = nutpie.sample(compiled, draws=1000, chains=CHAINS, seed=0, progress_bar=False).posterior
        return posterior["pi"].to_numpy(), posterior["mu"].to_numpy()

    return sampler_figures(sample, workload, shape)


_BAYESM = """
folder <- commandArgs(TRUE)[1]; y <- as.matrix(read.table(file.path(folder, "y")))
k <- as.integer(commandArgs(TRUE)[2])
set.seed(as.integer(commandArgs(TRUE)[3]))
seconds <- system.time(capture.output(out <- bayesm::rnmixGibbs(
    Data = list(y = y), Prior = list(ncomp = k, a = rep(4, k)), Mcmc = list(R = 2500, nprint = 0))))[["elapsed"]]
mu <- t(sapply(out$nmix$compdraw, function(draw) unlist(lapply(draw, `[[`, "mu"))))
write.table(cbind(seconds, unclass(out$nmix$probdraw), mu), file.path(folder, "draws"),
    row.names = FALSE, col.names = FALSE)
"""


def bayesm_gibbs(workload, shape):
    """It takes no starting point, so the best of three seeds stands. One core's rate is doubled."""
    if not shutil.which("Rscript"):
        raise ImportError("R is not installed")
    k, runs = shape[-1], []
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "y"), load(workload, shape)[0])
        Path(folder, "run.R").write_text(_BAYESM)
        for seed in range(3):
            subprocess.run(
                ["Rscript", Path(folder, "run.R"), folder, str(k), str(seed)], check=True, capture_output=True
            )
            table = np.loadtxt(Path(folder, "draws"))[500:]
            runs.append(
                judge_draws(table[None, :, 1 : 1 + k], table[:, 1 + k :].reshape(1, len(table), k, -1), table[0, 0])
            )
    return _doubled(max(runs, key=lambda run: run["rate"]))


def sklearn_iteration(workload, shape):
    from sklearn.mixture import GaussianMixture

    warnings.simplefilter("ignore")
    y, _ = load(workload, shape)
    options = {"tol": 0, "init_params": "random_from_data", "random_state": 0}
    return {"seconds": seconds_per_iteration(lambda n: GaussianMixture(shape[-1], max_iter=n, **options).fit(y), 2, 10)}


def sklearn_fit(workload, shape, bayesian=False, held_out=0, **options):
    from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

    y, _ = load(workload, (shape[0] + held_out, *shape[1:]))
    model = (BayesianGaussianMixture if bayesian else GaussianMixture)(
        n_components=shape[-1], random_state=0, **options
    )
    seconds, _ = timed(lambda: model.fit(y[held_out:]))
    return {"seconds": seconds, "check": f"log density {model.score(y[: held_out or 2000]):.4f}"}


def stepmix_iteration(workload, shape, many=30):
    from stepmix import StepMix

    warnings.simplefilter("ignore")
    y, _ = load(workload, shape)
    measurement = "categorical" if workload == "election" else "binary"
    options = {"measurement": measurement, "abs_tol": 0, "rel_tol": 0, "random_state": 0, "progress_bar": 0}
    return {"seconds": seconds_per_iteration(lambda n: StepMix(shape[-1], max_iter=n, **options).fit(y), 5, many)}
