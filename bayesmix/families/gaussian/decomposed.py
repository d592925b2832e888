"""Gaussian components that share some of the volume, shape and orientation of their covariances, and not all.

    cov^-1 = precision axes' diag(shape / geometric mean of shape) axes

    scale_d ~ as in `scale_priors`        precision ~ Gamma(2, geometric mean of scale)

The shape is that of a precision with the prior of "diag", or with its orientation that of "full". Its own size is
ignored, which spares a constraint. Axes are the columns, a unit triangular matrix where shape and orientation go
together, and otherwise a uniform rotation.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.linalg import solve_triangular

from bayesmix.density import conditionals
from bayesmix.density.bijections import PrecisionFactor, diagonal_of
from bayesmix.density.rules import COMPONENT_AXIS, Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.fixed import known
from bayesmix.families.gaussian.correlated import CorrelatedGaussian, inverse_factor
from bayesmix.families.gaussian.forms import Form
from bayesmix.families.gaussian.independent import (
    IndependentGaussian,
    has_conjugate_priors,
    mean_parameter,
    root_mean_square,
    update_scale,
)
from bayesmix.families.gaussian.orientation import NearlyOrthogonal, jacobi_sweep, orthonormalised
from bayesmix.families.priors.scale import EXTRA_DF, WishartFactor, shared_scale
from bayesmix.runtime.numerics import Array, Params, Tensor
from bayesmix.text import listing

_DF = 1 + EXTRA_DF
_FIRST_SHAPE = 0.3  # the log variances of a start's axes fall by this in all, so that a sweep sorts them
_OFF_FORM = 1e-3  # how far, relative to its sds, a given covariance may be from the form


def _geometric_mean(values: Tensor) -> Tensor:
    return jnp.exp(jnp.log(values).mean(-1))


def _relative(shape: Tensor) -> Tensor:
    """The same proportions, with a product of 1."""
    return shape / _geometric_mean(shape)[..., None]


@dataclass(frozen=True, repr=False)
class Decomposed(Family):
    """The priors and the conditional M-steps of a form, whichever way its density is computed."""

    form: Form = Form("V", "E", "V")  # noqa: RUF009

    @property
    def _triangular(self) -> bool:
        return not (self.form.diagonal or self.form.rotated)

    def bind(self, cells: Cells) -> Family:
        if unused := [name for name in ("sigma", "corr", "cov") if name in self.priors]:
            raise ModelError(self._lacks(f"take no prior for {listing(unused)}", 'Give one for "scale"'))
        return super().bind(cells)

    def _lacks(self, what: str, remedy: str) -> str:
        return (
            f"The covariances of the form {self.form} are built from a volume, a shape and an orientation, and {what}. "
            f'{remedy}, or use "full", "tied", or for a Gaussian "diag", "spherical", "EEI" or "EII".'
        )

    def parameters(self) -> dict[str, Parameter]:
        form, size = self.form, self.n_columns
        span, sd, resolution = self.scales.span, self.scales.sd, self.scales.resolution
        shared, others = form.shape == "E", {}
        if form.shape == "I":
            span, sd = root_mean_square(span), root_mean_square(sd)
            resolution = resolution.min(keepdims=True)
        elif form.rotated:
            # An axis is no column, so all have one prior. They start as the columns, widest first.
            order = jnp.argsort(-sd)
            span, resolution = span.max() * np.ones(size), resolution.min()
            sd = sd[order] * np.exp(np.linspace(0, -_FIRST_SHAPE / 2, size))
            others["orientation"] = Parameter(
                NearlyOrthogonal((size, size)),
                (size, size),
                form.orientation == "E",
                centre=(np.arange(size)[:, None] == order) * 1.0,
                redundant=size * (size + 1) // 2,
            )
        if self._triangular:
            shape = Parameter(lambda p: WishartFactor(p["scale"]), (size, size), shared, unit=1 / sd[:, None])
            others["shape"] = shape._replace(bijection=PrecisionFactor(), redundant=1)
        elif form.shape != "I":
            others["shape"] = Parameter(
                lambda p: dist.Gamma(_DF / 2, p["scale"]), None, shared, unit=sd**-2, redundant=1
            )
        precision = Parameter(
            lambda p: dist.Gamma(_DF / 2, _geometric_mean(p["scale"])),
            (),
            form.volume == "E",
            unit=_geometric_mean(sd) ** -2,
        )
        scale = shared_scale(self.priors.get("scale"), span, sd, resolution, _DF)
        return {"scale": scale, "mu": mean_parameter(self), "precision": precision, **others}

    def folded(self, params: Params) -> tuple[Params, float]:
        return {}, np.nan if "orientation" in params else 0.0  # axes may trade places and signs

    def along_axes(self, params: Params) -> Tensor:
        """The precision [..., D] along each axis."""
        if "shape" not in params:
            return params["precision"][..., None] * jnp.ones(self.n_columns)
        shape = diagonal_of(params["shape"]) ** 2 if self._triangular else params["shape"]
        return params["precision"][..., None] * _relative(shape)

    def axes(self, params: Params) -> Tensor:
        """[..., D, D], with an axis in each row and a determinant of 1 or -1."""
        if self._triangular:
            return params["shape"].mT / diagonal_of(params["shape"])[..., None]
        return orthonormalised(params["orientation"]) if self.form.rotated else jnp.eye(self.n_columns)

    def from_report(self, reported: Params) -> Params:
        """Covariances that don't have the form give a mean of NaN, for which they are refused."""
        cov = reported["cov"] if "cov" in reported else jnp.diag(reported["sigma"] ** 2)
        values, variances = {}, jnp.diag(cov)
        if self._triangular:
            factor = inverse_factor(cov)
            values["shape"], variances = factor / _geometric_mean(jnp.diag(factor)), jnp.diag(factor) ** -2
        elif self.form.rotated:
            # Any unequal weights do: they keep eigenvalues from tying in the sum.
            blend = lax.psum(cov / np.pi ** lax.axis_index(COMPONENT_AXIS), COMPONENT_AXIS)
            axes = jnp.linalg.eigh(blend if self.form.orientation == "E" else cov)[1][:, ::-1]
            values["orientation"], variances = axes, jnp.diag(axes.T @ cov @ axes)
        if self.form.shape != "I":
            values.setdefault("shape", _relative(1 / variances))
        values["precision"] = 1 / _geometric_mean(variances)
        declared = self.parameters()
        values = {n: lax.pmean(own, COMPONENT_AXIS) if declared[n].shared else own for n, own in values.items()}
        root = jnp.linalg.inv(self.axes(values)) / jnp.sqrt(self.along_axes(values))
        sd = jnp.sqrt(jnp.diag(cov))
        error = lax.pmax(jnp.abs((root @ root.T - cov) / sd / sd[:, None]).max(), COMPONENT_AXIS)
        return reported | values | {"mu": jnp.where(error < _OFF_FORM, reported["mu"], jnp.nan)}

    def fix(self, reported: Params) -> Self:
        held = known(reported)
        if widths := [name for name in ("sigma", "cov") if name in held]:
            raise ModelError(self._lacks(f"can't hold {listing(widths)} fixed", "Leave it free"))
        return self.replace(held=held)

    @property
    def conjugate(self) -> bool:
        return False

    @property
    def has_m_step(self) -> bool:
        return has_conjugate_priors(self)

    def _pooled(self, name: str, value: Array, rule: Rule) -> Tensor:
        """The sum over the components that share this volume, shape or orientation."""
        return rule.pool(value) if getattr(self.form, name) == "E" else value

    def update_along_axes(self, params: Params, count: Array, scatter: Array, rule: Rule) -> Params:
        """The shape, the volume and the scale in turn, from the scatter [D] along the axes."""
        if self.form.shape == "I":
            return self._update_volume(params, count, scatter.sum(), None, rule)
        prior_scatter = rule.prior_weight * 2 * params["scale"] * _geometric_mean(params["shape"])
        relative = _relative(1 / (self._pooled("shape", params["precision"] * scatter, rule) + prior_scatter))
        shape = relative * self.n_columns * _DF / (2 * params["scale"] @ relative)
        return {"shape": shape} | self._update_volume(params, count, relative @ scatter, (_DF, shape), rule)

    def _update_volume(
        self, params: Params, count: Array, distance: Array, shape: tuple[float, Array] | None, rule: Rule
    ) -> Params:
        """`distance` is the sum of squared distances at a volume of 1. `shape` is its df and its diagonal."""
        scale, level = params["scale"], _geometric_mean(params["scale"])
        conditional = conditionals.Gamma(
            (rule.prior_weight * _DF + self._pooled("volume", count * self.n_columns, rule)) / 2,
            rule.prior_weight * level + self._pooled("volume", distance, rule) / 2,
        )
        precision = rule.pick("precision", conditional, self.form.volume == "E")
        # The geometric mean of the scale lies below its tangent, which keeps this step conjugate and uphill.
        terms = {"volume": (_DF / len(scale), precision * level / (len(scale) * scale))}
        terms |= {} if shape is None else {"shape": shape}
        distinct = [own if getattr(self.form, name) == "E" else rule.pool(own) for name, own in terms.items()]
        df, pull = map(sum, zip(*distinct, strict=True))
        return {"precision": precision, "scale": update_scale(self, scale, df, pull, True, rule)}


@dataclass(frozen=True, repr=False)
class DecomposedIndependent(Decomposed, IndependentGaussian):
    """A diagonal form, at a cost linear in the columns."""

    def sigma(self, params: Params) -> Tensor:
        return self.along_axes(params) ** -0.5

    def update_widths(self, params: Params, count: Tensor, scatter: Tensor, rule: Rule) -> Params:
        # Gaps count at their expected scatter, so that all columns have as many rows.
        scatter += (count.max() - count) / self.along_axes(params)
        return self.update_along_axes(params, count.max(), scatter, rule)


@dataclass(frozen=True, repr=False)
class DecomposedCorrelated(Decomposed, CorrelatedGaussian):
    """Any form, through the whitening matrix."""

    @property
    def correlated(self) -> bool:
        return not self.form.diagonal

    def _whitening(self, params: Params) -> Tensor:
        return jnp.sqrt(self.along_axes(params))[..., None] * self.axes(params) * self.scales.sd

    def _root(self, params: Params) -> Tensor:
        if self._triangular:
            whitening = self._whitening(params)
            return solve_triangular(whitening, jnp.broadcast_to(jnp.eye(self.n_columns), whitening.shape))
        return self.axes(params).mT / jnp.sqrt(self.along_axes(params))[..., None, :] / self.scales.sd[:, None]

    def _log_precisions(self, params: Params) -> Tensor:
        return jnp.log(params["precision"]) * jnp.ones(self.n_columns)

    def update_widths(self, params: Params, count: Tensor, scatter: Tensor, rule: Rule) -> Params:
        sd = self.scales.sd
        if self.form.diagonal:
            return self.update_along_axes(params, count, diagonal_of(scatter) * sd**2, rule)
        if self._triangular:
            return self._update_triangular(params, count, scatter, rule)
        # A trace of the present covariance leaves an empty component's axes where they are.
        present = self._root(params)
        root = sd[:, None] * jnp.linalg.cholesky(scatter + 1e-12 * (1 + count) * present @ present.T)
        pool = partial(self._pooled, "orientation", rule=rule)
        axes, along = jacobi_sweep(self.axes(params), root, self.along_axes(params), pool)
        return {"orientation": axes.T} | self.update_along_axes(params, count, along, rule)

    def _update_triangular(self, params: Params, count: Tensor, scatter: Tensor, rule: Rule) -> Params:
        """At a given volume, the best precision is proportional to the inverse of the scatter."""
        size, sd, scale = self.n_columns, self.scales.sd, params["scale"]
        prior_scatter = rule.prior_weight * 2 * scale * _geometric_mean(diagonal_of(params["shape"])) ** 2
        total = self._pooled("shape", params["precision"] * scatter, rule) + jnp.diag(prior_scatter / sd**2)
        factor = inverse_factor(total)
        factor /= _geometric_mean(diagonal_of(factor) / sd)
        distance, df = (factor * (scatter @ factor)).sum(), size + EXTRA_DF
        diagonal = (factor**2).sum(1) / sd**2
        level = size * df / (2 * scale @ diagonal)
        shape = {"shape": jnp.sqrt(level) * factor / sd[:, None]}
        return shape | self._update_volume(params, count, distance, (df, level * diagonal), rule)
