"""Directions, times of day and other angles."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import i0e

from bayesmix.data.domains import ANGLE, TURN, angle_origin, wrap_angle
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.exponential import ExponentialFamily, Natural
from bayesmix.families.priors.bounded import bounded
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor

_SMOOTHING = 30  # the concentration of a density estimate, about 0.2 radians wide


class VonMises(ExponentialFamily):
    """Von Mises components, for directions, times of day and other angles, in radians.

        p(y_d) is proportional to exp(concentration_d cos(y_d - mu_d))

    By default concentration_d ~ LogNormal(1.5, 2) and mu_d ~ Normal(0, 2 pi), which is uniform once wrapped and
    gives a sampler no boundary to cross.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        NumPyro distributions for "mu" or "concentration", in place of the defaults.
    fixed : dict, optional
        Known values of "mu" or "concentration".

    Examples
    --------
    >>> angles = np.random.default_rng(0).vonmises([-2] * 300 + [1] * 100, 20)
    >>> fit = bm.fit(bm.Mixture(2, bm.VonMises()), angles, "em")
    >>> fit.posterior["mu"].values.squeeze().round(1)
    array([-2.,  1.])
    """

    domain = ANGLE
    prior_names = fixed_names = ("mu", "concentration")
    traced = ("priors", "scales", "origin", "seam")

    origin: Array  # [D]: where the user's angles start, 0 or -pi
    seam: Array  # [D]: where reported directions start

    windows = ((-np.inf, np.inf),)  # for each column, or one for all: the values that it describes

    def supports(self, y: Array) -> Array:
        low, high = np.array(self.windows).T
        return (y >= low) & (y <= high)

    def bind(self, cells: Cells) -> Family:
        origin = angle_origin(cells.y)
        seam = [_emptiest_near(start, angles, cells.weight) for start, angles in zip(origin, cells.y.T, strict=True)]
        return super().bind(cells).replace(origin=origin, seam=np.array(seam))

    def parameters(self) -> dict[str, Parameter]:
        concentration = bounded(self, "concentration", dist.LogNormal(1.5, 2.0), start=1.0, low=0.0, high=1e7)
        return {"mu": Parameter(dist.Normal(0.0, TURN)), "concentration": concentration}

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.VonMises(params["mu"], params["concentration"], validate_args=False)

    def report(self, params: Params) -> Params:
        return {**params, "mu": params["mu"] if "mu" in self.held else wrap_angle(params["mu"], self.seam)}

    def folded(self, params: Params) -> tuple[Params, Array | float]:
        """A direction recurs at every turn. Summed over the turns, its default prior is flat."""
        if "mu" not in params or "mu" in self.priors:
            return {}, 0.0
        mu = wrap_angle(params["mu"], self.seam)
        return {"mu": mu}, ((mu / TURN) ** 2 + LOG_TWO_PI).reshape(len(mu), -1).sum(1) / 2

    def statistics(self, y: Array) -> list[Array]:
        return [np.cos(y), np.sin(y)]

    def coefficients(self, params: Params) -> Natural:
        mu, kappa = params["mu"], params["concentration"]
        eta = jnp.concatenate([kappa * jnp.cos(mu), kappa * jnp.sin(mu)])
        return Natural(eta, -kappa - jnp.log(i0e(kappa)) - LOG_TWO_PI)

    def sample(self, key: Tensor, params: Params, n_rows: int) -> Tensor:
        return wrap_angle(super().sample(key, params, n_rows), self.origin)

    def expect(self, params: Params, y: Tensor) -> Tensor:
        return jnp.where(jnp.isnan(y), wrap_angle(params["mu"], self.origin), y)

    def spread(self, params: Params) -> Tensor:
        return params["concentration"] ** -0.5

    def embed(self, y: Array) -> Array:
        return np.nan_to_num(np.hstack(self.statistics(y))) * np.sqrt(2)


def _emptiest_near(origin: float, angles: Array, weight: Array) -> float:
    """The angle within a radian of `origin` where the data is thinnest.

    Reported directions wrap there, because draws on both sides of the seam would average to the opposite direction.
    """
    seen = ~np.isnan(angles)
    counts, edges = np.histogram(angles[seen] % TURN, 360, (0, TURN), weights=weight[seen])
    candidates = origin + np.linspace(-1, 1, 41)
    smoothed = np.exp(_SMOOTHING * np.cos(candidates[:, None] - edges[1:])) @ counts
    return candidates[smoothed.argmin()]
