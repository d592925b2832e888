"""Successes out of a fixed number of trials."""

from dataclasses import dataclass

import numpyro.distributions as dist
from scipy.special import gammaln

from bayesmix.data.domains import COUNT, Domain, counts_up_to
from bayesmix.errors import require_count
from bayesmix.families.discrete.bernoulli import Bernoulli
from bayesmix.runtime.numerics import Array, Params


@dataclass(frozen=True, repr=False)
class Binomial(Bernoulli):
    """Binomial components, for successes out of a known number of trials.

        y_d ~ Binomial(trials, mu_d)

    Parameters
    ----------
    trials : int
        The same for every cell. Where columns differ, give each its own Binomial through `Columns`.
    priors : dict of str to Distribution, optional
        A NumPyro distribution for the probability "mu", in place of Beta(1, 1).
    fixed : dict, optional
        Known values of "mu", which may be 0 or 1.

    Examples
    --------
    >>> heads = np.random.default_rng(0).binomial(20, [0.5] * 300 + [0.9] * 100)
    >>> fit = bm.fit(bm.Mixture(2, bm.Binomial(20)), heads, "em")
    >>> fit.posterior["mu"].values.squeeze().round(1)
    array([0.5, 0.9])
    """

    trials: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("trials", self.trials)
        vars(self)["trials"] = int(self.trials)

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return counts_up_to(self.trials)

    @property
    def n_trials(self) -> float:
        return float(self.trials)

    def supports(self, y: Array) -> Array:
        return COUNT.contains(y) & (y <= self.trials)

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Binomial(self.trials, params["mu"])

    def n_cells(self) -> float:
        return (self.trials + 1.0) ** min(self.n_columns, 24)

    def log_base(self, y: Array) -> Array:
        return gammaln(self.trials + 1) - gammaln(y + 1) - gammaln(self.trials - y + 1)
