"""One value that occurs far too often, usually zero."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.data.domains import COUNT, Domain
from bayesmix.errors import require_between
from bayesmix.families.flat import Flat
from bayesmix.runtime.numerics import Array, Params


@dataclass(frozen=True, repr=False)
class PointMass(Flat):
    """A component in which every cell has one value, for an excess of zeros. It has no parameters to estimate.

    Parameters
    ----------
    value : float, default 0
        The value of every cell. Beside `Censored` times, `np.inf` is a class that never has the event.

    Examples
    --------
    The zero-inflated Poisson:

    >>> counts = np.random.default_rng(0).poisson([0] * 100 + [4] * 400)
    >>> fit = bm.fit(bm.Mixture(2, [bm.PointMass(), bm.Poisson()]), counts, "em")
    >>> fit.posterior["pi"].values.squeeze().round(1)
    array([0.2, 0.8])
    """

    value: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.value, float) and np.isinf(self.value)):
            require_between("value", self.value, -np.inf, np.inf)

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return replace(COUNT, description=f"only the value {self.value:g}")

    def supports(self, y: Array) -> Array:
        return y == self.value

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Delta(jnp.full(self.n_columns, float(self.value)))

    def log_cell_density(self, y: Array) -> float:
        return 0.0
