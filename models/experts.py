"""A mixture of K experts: linear regressions, each likelier over its own range of x.

    score_k ~ Normal(0, 2), an intercept and a slope
    gate_k = score_k - mean_j score_j
    coef_k ~ Normal(0, 5)
    sigma_k ~ HalfNormal(2)
    z_n ~ Categorical(softmax_k(gate[k, 0] + gate[k, 1] x_n))
    y_n ~ Normal(coef[z_n, 0] + coef[z_n, 1] x_n, sigma[z_n])

No class is a reference, so the prior treats all alike and `gate` can be relabelled like any other site.
For x with mean 0 and sd 1, its built-in twin is

    priors = {"coef": dist.Normal(0, 5), "sigma": dist.HalfNormal(2)}
    bm.Mixture(2, bm.Regression("y ~ x", priors=priors), weights=bm.Gated("~ x"))

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), table)`, where the table has columns x and y.
"""

import numpyro
import numpyro.distributions as dist

DIMS = {
    "score": ["component", "gate_term"],
    "gate": ["component", "gate_term"],
    "coef": ["component", "term"],
    "sigma": ["component"],
}


def model(x, y, n_components=2):
    with numpyro.plate("component", n_components):
        score = numpyro.sample("score", dist.Normal(0.0, 2.0).expand([2]).to_event(1))
        coef = numpyro.sample("coef", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    gate = numpyro.deterministic("gate", score - score.mean(0))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Categorical(logits=gate[:, 0] + gate[:, 1] * x[:, None]))
        numpyro.sample("y", dist.Normal(coef[z, 0] + coef[z, 1] * x, sigma[z]), obs=y)
