"""Successes out of a fixed number of trials."""

from dataclasses import dataclass, replace

import numpyro.distributions as dist
from scipy.special import gammaln

from bayesmix.data.domains import COUNT, Domain
from bayesmix.errors import require_count
from bayesmix.families.bernoulli import Bernoulli
from bayesmix.runtime.numerics import Array, Params


@dataclass(frozen=True, repr=False)
class Binomial(Bernoulli):
    """y_d ~ Binomial(trials, mu_d), with the probability mu_d ~ Beta(1, 1).

    For columns with different numbers of trials, give each its own Binomial through `Columns`.
    """

    trials: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("trials", self.trials)
        vars(self)["trials"] = int(self.trials)

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return replace(COUNT, description=f"whole numbers from 0 to {self.trials}")

    @property
    def n_trials(self) -> Array:
        return float(self.trials)

    def supports(self, y: Array) -> Array:
        return COUNT.contains(y) & (y <= self.trials)

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Binomial(self.trials, params["mu"])

    def n_cells(self) -> float:
        return (self.trials + 1.0) ** min(self.n_columns, 24)

    def log_base(self, y: Array) -> Array:
        return gammaln(self.trials + 1) - gammaln(y + 1) - gammaln(self.trials - y + 1)
