"""Growth mixtures: the posterior of `paquid` against NumPyro with sampled effects, and many or long histories by EM."""

import warnings

import numpy as np
import pandas as pd

from benchmarks.scoring import judge_draws, timed
from benchmarks.table import compare_costs, compare_rates, duration, measure, row
from benchmarks.workloads import REFERENCE

CHAINS = 2
TERMS = "age65 + I(age65**2)"
# Near the mode, where the peer starts.
START = {
    "pi": [0.79, 0.21],
    "coef": [[63.6, 3.6, -3.8], [64.0, 18.0, -16.3]],
    "shared": 14.1,
    "sigma": 10.05,
    "random_sd": [14.9, 20.7, 6.1],
    "random_corr": np.linalg.cholesky([[1, -0.74, 0.69], [-0.74, 1, -0.96], [0.69, -0.96, 1]]),
}


def _paquid():
    return pd.read_csv(REFERENCE / "paquid.csv").dropna(subset="normMMSE")


def _priors():
    import numpyro.distributions as dist

    spread = {"random_sd": dist.HalfNormal(30.0), "random_corr": dist.LKJCholesky(3, 2.0)}
    return {"coef": dist.Normal(0.0, 100.0), "sigma": dist.HalfNormal(30.0), **spread}


def our_posterior():
    from bayesmix import Mixture, Regression, fit

    table, formula = _paquid(), f"normMMSE ~ {TERMS} + CEP + ({TERMS} | ID)"

    def sample():
        model = Mixture(2, Regression(formula, shared="CEP", priors=_priors()))
        posterior = fit(model, table, progress=False).posterior
        return posterior["pi"].to_numpy(), posterior["coef"].to_numpy()[..., :3]

    seconds, draws = timed(sample)
    return judge_draws(*draws, seconds)


def numpyro_posterior(chains=CHAINS, draws=1000):
    """The same model and priors, with non-centred effects and z summed out. A lone chain's rate is doubled."""
    import numpyro

    numpyro.set_host_device_count(chains)
    numpyro.enable_x64()
    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    table, priors = _paquid(), _priors()
    subject, names = pd.factorize(table["ID"])
    x, cep, y = table[["age65"]].to_numpy() ** np.arange(3), table["CEP"].to_numpy(), table["normMMSE"].to_numpy()

    def model():
        pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(2, 4.0)))
        coef, shared = numpyro.sample("coef", priors["coef"].expand([2, 3])), numpyro.sample("shared", priors["coef"])
        sigma, sd = (
            numpyro.sample("sigma", priors["sigma"]),
            numpyro.sample("random_sd", priors["random_sd"].expand([3])),
        )
        root = sd[:, None] * numpyro.sample("random_corr", priors["random_corr"])
        effects = numpyro.sample("scores", dist.Normal().expand([len(names), 3])) @ root.T
        own = shared * cep + (x * effects[subject]).sum(1)
        visits = dist.Normal(x @ coef.T + own[:, None], sigma).log_prob(y[:, None])
        by_class = jax.ops.segment_sum(visits, subject, len(names), indices_are_sorted=True)
        numpyro.factor("y", jax.nn.logsumexp(jnp.log(pi) + by_class, 1).sum())

    start = {name: jnp.asarray(value) for name, value in START.items()} | {"scores": jnp.zeros((len(names), 3))}
    kernel = NUTS(model, init_strategy=init_to_value(values=start))
    mcmc = MCMC(kernel, num_warmup=draws, num_samples=draws, num_chains=chains, progress_bar=False)

    def sample():
        mcmc.run(jax.random.key(0))
        found = mcmc.get_samples(group_by_chain=True)
        return np.asarray(found["pi"]), np.asarray(found["coef"])

    seconds, found = timed(sample)
    figures = judge_draws(*found, seconds)
    return figures | {name: figures[name] * CHAINS / chains for name in ("rate", "tail_rate")}


def by_em(n_subjects, n_visits):
    from bayesmix import BayesmixWarning, Mixture, Regression, fit

    warnings.simplefilter("ignore", BayesmixWarning)
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(n_subjects), n_visits)
    own = rng.normal([10, 1], [2, 0.5], (n_subjects, 2)) + (rng.random((n_subjects, 1)) < 0.3) * [4, -2.5]
    t = rng.uniform(0, 4, len(subject))
    table = pd.DataFrame({"id": subject, "t": t, "y": rng.normal(own[subject, 0] + own[subject, 1] * t)})
    seconds, found = timed(lambda: fit(Mixture(2, Regression("y ~ t + (1 + t | id)")), table, "em", progress=False))
    return {"seconds": seconds, "check": f"smaller class {float(found.posterior['pi'].min()):.3f} of 0.3"}


LONG_MODELS = {
    "Gaussian": lambda bm: bm.Mixture(2, bm.Gaussian()),
    "regression": lambda bm: bm.Mixture(2, bm.Regression("line ~ t")),
    "random intercept": lambda bm: bm.Mixture(2, bm.Regression("y ~ t + (1 | id)")),
    "Poisson random intercept": lambda bm: bm.Mixture(2, bm.Regression("count ~ t + (1 | id)", bm.Poisson())),
}


def _lengths(kind):
    """Each has 25,000 rows, or 27,000 with the long subject."""
    if kind == "heavy":
        lengths = np.minimum(np.random.default_rng(0).pareto(0.8, 5000) + 1, 5000).astype(int)
        return np.append(5000, lengths[np.cumsum(lengths) <= 20_000])
    return {"short": [5] * 5000, "one long": [5] * 5000 + [2000], "all long": [2500] * 10}[kind]


def by_lengths(kind, model, engine="em", backend="native"):
    import bayesmix as bm

    warnings.simplefilter("ignore", bm.BayesmixWarning)
    rng, lengths = np.random.default_rng(0), _lengths(kind)
    subject = np.repeat(np.arange(len(lengths)), lengths)
    z, t = (np.arange(len(lengths)) % 10 < 3)[subject], rng.uniform(0, 4, len(subject))
    line, effect = 4 * z + (1 - 2 * z) * t, rng.normal(size=len(lengths))[subject]
    columns = {"level": rng.normal(3 * z), "line": rng.normal(line), "y": rng.normal(line + effect)}
    table = pd.DataFrame({"id": subject, "t": t, "count": rng.poisson(np.exp(0.3 * (line + effect))), **columns})
    table = table[["id", "level"]] if model == "Gaussian" else table
    mixture = LONG_MODELS[model](bm)
    seconds, found = timed(lambda: bm.fit(mixture, table, engine, groups="id", backend=backend, progress=False))
    return {"seconds": seconds, "check": f"smaller class {float(found.summary('pi')['mean'].min()):.3f} of 0.3"}


def paquid():
    ours, peer = measure("growth.our_posterior"), measure("growth.numpyro_posterior")
    compare_rates("paquid, K=2, three random effects, NUTS; NumPyro with sampled effects", ours, peer, "30x")


def subjects():
    many = measure("growth.by_em", 100_000, 5)
    cells = duration(many["seconds"]), "", "", "under 1.5 GB", many["check"], f"{many['peak_mb']:.0f}"
    row("100,000 subjects at 5 times, K=2, EM", *cells)
    compare_costs("2,000 subjects at 200 times, EM; at 5 times", *(measure("growth.by_em", 2000, n) for n in (200, 5)))


def long_subjects():
    """Time and peak memory, each over that of 5,000 subjects of 5 rows."""
    for run in [(model,) for model in LONG_MODELS] + [("regression", "nuts"), ("regression", "em", "xla")]:
        short = measure("growth.by_lengths", "short", *run)
        for kind in ("one long", "heavy", "all long") if run == ("regression",) else ("one long",):
            title = f"{', '.join(run)}: lengths {kind}; 5,000 subjects of 5 rows"
            compare_costs(title, measure("growth.by_lengths", kind, *run), short)


SECTIONS = {"paquid": paquid, "subjects": subjects, "long_subjects": long_subjects}
