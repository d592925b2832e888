"""Stan's entry, through stanli. The model and its priors are those of the NumPyro entry."""

import numpy as np
import stanli

from benchmarks.peers import CHAINS, truth
from benchmarks.scoring import sampler_figures

# One solve for each component is several times quicker than `multi_normal_cholesky_lpdf` for each row.
_GAUSSIAN = """
data { int N; int D; int K; matrix[D, N] y; }
parameters {
  simplex[K] weights;
  array[K] vector[D] mu;
  array[K] vector<lower=0>[D] sigma;
  array[K] cholesky_factor_corr[D] corr;
}
model {
  matrix[K, N] log_joint;
  weights ~ dirichlet(rep_vector(4, K));
  for (k in 1:K) {
    matrix[D, D] root = diag_pre_multiply(sigma[k], corr[k]);
    mu[k] ~ normal(0, 3);
    sigma[k] ~ normal(0, 2);
    corr[k] ~ lkj_corr_cholesky(2);
    log_joint[k] = log(weights[k]) - sum(log(diagonal(root)))
                   - columns_dot_self(mdivide_left_tri_low(root, y - rep_matrix(mu[k], N))) / 2;
  }
  for (n in 1:N) target += log_sum_exp(log_joint[, n]);
}
"""


def nuts(workload, shape):
    """Two parallel chains from the true clustering, with the time to translate the model."""
    n_rows, n_columns, k = shape

    def sample(y, z):
        model = stanli.Model(stan_code=_GAUSSIAN, data={"N": n_rows, "D": n_columns, "K": k, "y": y.T})
        start = truth(workload, y, z)
        start["weights"] = start.pop("pi")
        fit = model.sample(chains=CHAINS, inits=model.unconstrain(start), refresh=0)
        pi = [fit.draws(f"weights.{j + 1}") for j in range(k)]
        mu = [[fit.draws(f"mu.{j + 1}.{d + 1}") for d in range(n_columns)] for j in range(k)]
        return np.moveaxis(pi, 0, -1), np.moveaxis(mu, (0, 1), (-2, -1))

    return sampler_figures(sample, workload, shape)
