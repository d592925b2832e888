"""The prior of `shrink=True`: a spike and slab for each column.

    share ~ Beta(1, 1)        differs_d ~ Bernoulli(share)        theta_kd = own_kd if differs_d else common_d

Both values have the family's usual prior. The update integrates them out to pick `differs`, so a column switches
freely. The one that is not in use has a narrow prior at the whole table's estimate (Carlin and Chib 1995). That
leaves the posterior as it is, and makes the height of a mode charge for each column that differs, as its mass does.
"""

from abc import abstractmethod
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import sparse

from bayesmix.density import conditionals
from bayesmix.density.bijections import Switch
from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, FamilySpec, Parameter, require_flag
from bayesmix.families.informative import emphasised
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.text import listing

# Each conjugate prior's arguments, in the order in which both it and its conditional take them.
_ARGUMENTS = {
    dist.Normal: ("loc", "scale"),
    dist.Gamma: ("concentration", "rate"),
    dist.Beta: ("concentration1", "concentration0"),
    dist.Dirichlet: ("concentration",),
}


def check_shrink(spec: FamilySpec, shrink: Any) -> None:
    """Refuse a bad value of the option, or known values beside it."""
    require_flag("shrink", shrink)
    vars(spec)["shrink"] = bool(shrink)
    if shrink and spec.fixed:
        raise ModelError(
            "shrink=True decides which parameters the classes share, so none can be fixed. Put the columns with known "
            "values in a block of their own with Columns."
        )


def _arguments(prior: dist.Distribution) -> list[Array]:
    return [getattr(prior, name) for name in _ARGUMENTS[type(prior)]]


def _choose(differs: Tensor, if_so: Tensor, if_not: Tensor, event_dim: int) -> Tensor:
    return jnp.where(differs.reshape(differs.shape + (1,) * event_dim) > 0, if_so, if_not)


class Shrunk(Family):
    """Goes before a conjugate family with independent columns, as in `class A(Shrunk, B)`."""

    traced = (*Family.traced, "slabs", "pooled")
    smooth = False

    slabs: dict[str, dist.Distribution]  # the user's priors for the parameters that are shrunk
    pooled: dict[str, dist.Distribution]  # for each of those parameters, roughly its posterior under one class

    @abstractmethod
    def pooled_posteriors(self, cells: Cells) -> dict[str, dist.Distribution]:
        """`pooled`, whose keys say which parameters are shrunk."""

    def columns_of(self, name: str) -> list[int]:
        """The columns that a parameter describes."""
        return list(range(self.n_columns))

    @property
    def owners(self) -> Array:
        """The column behind each coordinate that `embed` gives."""
        return np.arange(self.n_columns)

    @classmethod
    def of(cls, family: Family, cells: Cells) -> Self:
        """From the plain family, once that is bound to the cells."""
        if not family.conjugate:
            raise ModelError(
                f"shrink=True needs conjugate priors, and that for {listing(family.priors)} is not. Use a Normal for a "
                'mean, a Gamma for "scale", and a Beta or Dirichlet for probabilities.'
            )
        shrunk = object.__new__(cls).replace(**vars(family))
        pooled = shrunk.pooled_posteriors(cells)
        slabs = {name: prior for name, prior in family.priors.items() if name in pooled}
        for name, prior in slabs.items():
            if prior.batch_shape not in ((), (1,), pooled[name].batch_shape):
                raise ModelError(
                    f"The prior for {name!r} has shape {prior.batch_shape}. Give one for all columns, or one for each."
                )
        others = {name: prior for name, prior in family.priors.items() if name not in pooled}
        return shrunk.replace(pooled=pooled, slabs=slabs, priors=others)

    def _plain(self) -> dict[str, Parameter]:
        declared = super().parameters()  # type: ignore[safe-super]
        return {name: one._replace(prior=self.slabs.get(name, one.prior)) for name, one in declared.items()}

    def _slab(self, name: str, params: Params) -> dist.Distribution:
        prior = self._plain()[name].prior
        return prior if isinstance(prior, dist.Distribution) else prior(params)

    def prior(self, name: str) -> Any:
        return self.priors[name] if name in self.priors else self._plain()[name].prior

    def parameters(self) -> dict[str, Parameter]:
        def prior(name: str, own: bool, params: Params) -> dist.Distribution:
            slab, differs = self._slab(name, params), params[f"{name}_differs"]
            pairs = zip(_arguments(slab), _arguments(self.pooled[name]), strict=True)
            arguments = (_choose(differs if own else 1 - differs, *pair, slab.event_dim) for pair in pairs)
            return type(slab)(*arguments, validate_args=False)

        def switch(name: str, params: Params) -> dist.Distribution:
            return dist.Bernoulli(params[f"{name}_share"], validate_args=False)

        declared = {}
        for name, plain in self._plain().items():
            if name not in self.pooled:
                declared[name] = plain
                continue
            (size,), levels = self.pooled[name].batch_shape, self.pooled[name].event_shape
            n_values = size * (levels[0] - 1 if levels else 1)
            declared |= {
                f"{name}_share": Parameter(dist.Beta(1.0, 1.0), (), shared=True, hyper=True),
                f"{name}_differs": Parameter(partial(switch, name), (size,), True, bijection=Switch(), redundant=size),
                f"{name}_common": plain._replace(prior=partial(prior, name, False), shared=True, redundant=n_values),
                name: plain._replace(prior=partial(prior, name, True)),
            }
        return declared

    def in_use(self, params: Params) -> Params:
        """The parameters, with the common value wherever a column doesn't differ."""
        return params | {
            name: _choose(params[f"{name}_differs"], params[name], params[f"{name}_common"], pooled.event_dim)
            for name, pooled in self.pooled.items()
        }

    def distribution(self, params: Params) -> dist.Distribution:
        return super().distribution(self.in_use(params))  # type: ignore[safe-super]

    def coefficients(self, params: Params) -> Tree:
        return super().coefficients(self.in_use(params))

    def spread(self, params: Params) -> Tensor | None:
        return super().spread(self.in_use(params))

    def report(self, params: Params) -> Params:
        differs = jnp.zeros(self.n_columns)
        for name in self.pooled:
            differs = differs.at[np.array(self.columns_of(name))].max(params[f"{name}_differs"] * 1.0)
        reported = super().report(self.in_use(params))
        added = self.parameters().keys() - self._plain().keys()
        return {name: value for name, value in reported.items() if name not in added} | {"differs": differs}

    def from_report(self, reported: Params) -> Params:
        values = super().from_report(reported)
        for name, pooled in self.pooled.items():
            values = values | {f"{name}_differs": jnp.ones(pooled.batch_shape), f"{name}_common": values[name]}
        return values

    def update(self, params: Params, statistics: Tree, rule: Rule) -> Params:
        selecting = _Selecting(rule, self, params)
        return super().update(self.in_use(params), statistics, selecting) | selecting.picked  # type: ignore[arg-type]

    def embed(self, y: Array) -> Array:
        """A start that noise decides finds no column that differs, and then stays there."""
        points = super().embed(y)
        return points if sparse.issparse(y) else emphasised(points, self.owners, self.domain.continuous)


class _Selecting:
    """Wraps a rule so that a pick first decides, for each column, between one value and one for each component."""

    def __init__(self, rule: Rule, family: Shrunk, params: Params) -> None:
        self._rule, self._family, self._params = rule, family, params
        self.picked: Params = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rule, name)

    def copies(self, name: str) -> Tensor:
        differs = self.picked.get(f"{name}_differs")
        return 1.0 if differs is None else jnp.where(differs > 0, 1.0, self._rule.pool(1.0))

    def pick(self, name: str, conditional: Any, shared: bool = False) -> Tensor:
        rule = self._rule
        if name not in self._family.pooled:
            return rule.pick(name, conditional, shared)
        slab, share = self._family._slab(name, self._params), self._params[f"{name}_share"]
        kind, idle = type(slab), type(conditional)(*_arguments(self._family.pooled[name]))
        common = self._of_all_rows(conditional, slab)

        # At any one value, a marginal likelihood is the likelihood times the prior over the posterior.
        value = common.mode()
        prior, of_own, of_common = (
            kind(*one, validate_args=False).log_prob(value) for one in (_arguments(slab), conditional, common)
        )
        log_odds = rule.pool(prior - of_own) - (prior - of_common) + jnp.log(share) - jnp.log1p(-share)
        log_odds = jnp.where(rule.floor_weight > 0.5, 1.0, log_odds)  # maximum likelihood has no prior to shrink by
        differs = rule.pick(f"{name}_differs", conditionals.Bernoulli(log_odds), True)

        def pick_either(label: str, if_so: Any, if_not: Any, shared: bool) -> Tensor:
            arguments = (_choose(differs, *pair, slab.event_dim) for pair in zip(if_so, if_not, strict=True))
            self.picked[label] = rule.pick(label, type(conditional)(*arguments), shared)
            return self.picked[label]

        tally = conditionals.Beta(1 + differs.sum(), 1 + (1 - differs).sum())
        self.picked |= {f"{name}_differs": differs, f"{name}_share": rule.pick(f"{name}_share", tally, True)}
        own, one = pick_either(name, conditional, idle, False), pick_either(f"{name}_common", idle, common, True)
        return _choose(differs, own, one, slab.event_dim)

    def _of_all_rows(self, conditional: Any, slab: dist.Distribution) -> Any:
        """The conditional of a value that all components share: theirs multiplied, with the prior counted once."""
        pool, weight = self._rule.pool, self._rule.prior_weight
        if isinstance(slab, dist.Normal):
            own, prior = conditional.sd**-2, weight * slab.scale**-2
            precision = prior + pool(own - prior)
            return conditionals.Normal(
                slab.loc + pool(own * (conditional.mean - slab.loc)) / precision, precision**-0.5
            )
        pairs = zip(conditional, _arguments(slab), strict=True)
        return type(conditional)(*(weight * prior + pool(own - weight * prior) for own, prior in pairs))
