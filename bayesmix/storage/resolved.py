"""A Mixture's priors as they were resolved for its data, so that new defaults can't alter a saved fit.

Each is stored with its log density at the first draw. On loading, a prior that no longer has that density is
replaced by the stored one, just as if the user had given it.
"""

from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist

from bayesmix.backends import traced
from bayesmix.density.base import Target, priors_at
from bayesmix.engines.base import Draws
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.part import Part
from bayesmix.storage.priors import describe_prior, read_prior
from bayesmix.storage.values import Json, from_json, to_json


def write_priors(draws: Draws) -> Json:
    """The prior of each raw parameter. An argument that is itself a parameter shows as NaN."""
    blank = {name: np.full(own.shape[2:], np.nan) for name, own in draws.params.items()}
    priors, densities = traced(priors_at)(draws.target, blank)[0], _log_densities(draws.target, draws)
    return {name: describe_prior(prior) | {"log_density": to_json(densities[name])} for name, prior in priors.items()}


def restore_priors(binding: Binding, draws: Draws, saved: Json) -> tuple[Binding, list[str]]:
    """The binding with the stored priors, and the names of any parameters whose priors can't be restored."""
    if not (changed := _changed(binding.target, draws, saved)):
        return binding, []
    priors = {name: prior for name in changed if (prior := _rebuilt(saved[name])) is not None}

    def restored(part: Part) -> Part:
        own = {name: priors[part.prefix + name] for name in part.family.parameters() if part.prefix + name in priors}
        return part.replace(family=part.family.replace(priors={**part.family.priors, **own}))

    target = binding.target.replace(parts=tuple(map(restored, binding.parts)))
    return replace(binding, target=target), _changed(target, draws, saved)


def _changed(target: Target, draws: Draws, saved: Json) -> list[str]:
    """An estimate on a boundary may have no finite density, and then nothing can be told."""
    pairs = {name: (now, from_json(saved[name]["log_density"])) for name, now in _log_densities(target, draws).items()}
    return [name for name, (now, then) in pairs.items() if abs(now - then) > 1e-6 + 1e-8 * abs(then)]


def _rebuilt(saved: Json) -> dist.Distribution | None:
    """None for a prior that depends on other parameters, or whose class a file can't name."""
    try:
        prior = read_prior(saved)
    except (TypeError, ValueError, KeyError, AttributeError, AssertionError):
        return None
    return None if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(prior)) else prior


def _log_densities(target: Target, draws: Draws) -> dict[str, float]:
    densities = traced(priors_at)(target, {name: own[0, 0] for name, own in draws.params.items()})[1]
    return {name: float(value) for name, value in densities.items()}
