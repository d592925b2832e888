"""Markov chains over the classes: a long series by EM against hmmlearn, and a panel by NUTS against NumPyro's scan."""

import warnings

import numpy as np
import pandas as pd

from benchmarks.scoring import judge_draws, timed
from benchmarks.table import compare_costs, compare_rates, compare_times, measure
from benchmarks.workloads import REFERENCE

MOVES = np.array([[0.9, 0.07, 0.03], [0.05, 0.85, 0.1], [0.1, 0.1, 0.8]])
MEANS, SDS = np.array([0.0, 2.0, 4.5]), np.array([1.0, 0.8, 1.2])
ITEMS, CHAINS = ["employed", "birth"], 2
_SAME = 0.05  # nats


def series(n_steps):
    rng, z = np.random.default_rng(0), np.zeros(n_steps, int)
    following = (np.cumsum(MOVES, 1)[:, :-1, None] < rng.random(n_steps)).sum(1)
    for step in range(1, n_steps):
        z[step] = following[z[step - 1], step]
    return pd.DataFrame({"t": np.arange(n_steps), "y": rng.normal(MEANS[z], SDS[z])})


def our_em(n_steps, summaries=False):
    from bayesmix import Markov, Mixture, fit

    table = series(n_steps)

    def work():
        found = fit(Mixture(3, weights=Markov("t")), table, "em", progress=False)
        return (found, found.assignments(), found.path())[0] if summaries else found

    seconds, found = timed(work)
    check = f"log-likelihood {found.log_likelihood:,.2f}" + ", not ok" * (not found.diagnostics.ok)
    return {"seconds": seconds, "log_likelihood": found.log_likelihood, "check": check}


def hmmlearn_em(n_steps, wanted, implementation):
    """One start, stopped as soon as it is within 0.05 of `wanted`. Of three seeds, the quickest stands.

    Its transitions start even, since from its random ones it often stays far below the optimum.
    """
    from hmmlearn.base import ConvergenceMonitor
    from hmmlearn.hmm import GaussianHMM

    class Reached(ConvergenceMonitor):
        converged = property(lambda self: self.history[-1] > wanted - _SAME or self.iter == self.n_iter)

    y, runs = series(n_steps)[["y"]].to_numpy(), []
    for seed in range(3):
        model = GaussianHMM(3, n_iter=300, random_state=seed, implementation=implementation, init_params="mc")
        model.startprob_, model.transmat_ = np.full(3, 1 / 3), np.full((3, 3), 1 / 3)
        model.monitor_ = Reached(0, 300, False)
        runs.append((timed(lambda model=model: model.fit(y))[0], model.monitor_.iter, model.monitor_.history[-1]))
    seconds, n_iter, reached = min(runs)
    return {
        "seconds": seconds,
        "check": f"{reached:,.2f} after {n_iter} steps; seeds took {[round(run[0], 1) for run in runs]} s",
    }


def _psid():
    return pd.read_csv(REFERENCE / "psid.csv")[["id", "wave", *ITEMS]]


def our_posterior():
    from bayesmix import BayesmixWarning, Markov, Mixture, fit

    warnings.simplefilter("ignore", BayesmixWarning)
    table = _psid()

    def sample():
        found = fit(Mixture(2, weights=Markov("wave")), table, groups="id", progress=False).posterior
        return found["initial"].to_numpy(), np.concatenate([found["mu"], found["transition"]], -1)

    seconds, draws = timed(sample)
    return judge_draws(*draws, seconds)


def numpyro_posterior():
    """The same priors, with z enumerated through `scan` as in NumPyro's example. It starts at the estimate."""
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()
    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro.contrib.control_flow import scan
    from numpyro.infer import MCMC, NUTS, init_to_value

    y = _psid().sort_values(["wave", "id"])[ITEMS].to_numpy().reshape(7, -1, len(ITEMS))

    def model():
        initial = numpyro.sample("initial", dist.Dirichlet(jnp.ones(2)))
        moves = numpyro.sample("transition", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
        mu = numpyro.sample("mu", dist.Beta(1.0, 1.0).expand([2, len(ITEMS)]).to_event(2))

        def step(before, wave):
            first, answers = wave
            with numpyro.plate("subject", y.shape[1]):
                z = numpyro.sample(
                    "z", dist.Categorical(jnp.where(first, initial, moves[before])), infer={"enumerate": "parallel"}
                )
                numpyro.sample("y", dist.Bernoulli(mu[z]).to_event(1), obs=answers)
            return z, None

        scan(step, jnp.zeros(y.shape[1], int), (jnp.arange(len(y)) == 0, y))

    start = {"initial": [0.66, 0.34], "transition": [[0.95, 0.05], [0.13, 0.87]], "mu": [[0.97, 0.05], [0.1, 0.1]]}
    kernel = NUTS(model, init_strategy=init_to_value(values={name: jnp.array(own) for name, own in start.items()}))
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=1000, num_chains=CHAINS, progress_bar=False)

    def sample():
        mcmc.run(jax.random.key(0))
        found = mcmc.get_samples(group_by_chain=True)
        return np.asarray(found["initial"]), np.concatenate([found["mu"], found["transition"]], -1)

    seconds, draws = timed(sample)
    return judge_draws(*draws, seconds)


def long_series():
    ours = measure("chains.our_em", 100_000)
    for implementation in ("log", "scaling"):
        peer = measure("chains.hmmlearn_em", 100_000, ours["log_likelihood"], implementation)
        compare_times(f"100,000 steps, K=3, EM; hmmlearn, {implementation}", ours, peer, "1x")
    for summaries in (False, True):
        title = "1,000,000 steps, EM" + ", assignments and path" * summaries
        compare_costs(
            f"{title}; 100,000", *(measure("chains.our_em", n, summaries) for n in (1_000_000, 100_000)), "at most 10"
        )


def psid():
    compare_rates(
        "psid, K=2, NUTS; NumPyro's scan", measure("chains.our_posterior"), measure("chains.numpyro_posterior"), "30x"
    )


SECTIONS = {"series": long_series, "psid": psid}
