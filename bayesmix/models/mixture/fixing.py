"""Hold some of a bound family's parameters at the values of its `fixed=` option."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.backends import traced
from bayesmix.data.column import Column
from bayesmix.errors import ModelError
from bayesmix.models.mixture.part import Part, bounds
from bayesmix.runtime.numerics import Array, Params, Tensor
from bayesmix.text import listing

_PROBES = 0.3, -0.7  # two unconstrained values for the free parameters, to see what still moves


def fix_parameters(part: Part, fixed: Mapping[str, Any], columns: tuple[Column, ...], owner: str) -> Part:
    """`owner` names the family in messages."""
    shapes = {name: value.shape[1:] for name, value in jax.eval_shape(_evaluate, part, 0.0)[0].items()}
    if unknown := [name for name in fixed if name not in shapes]:
        raise ModelError(f"{owner} has no parameter {listing(unknown)} to fix. It has {listing(shapes)}.")
    coords = part.family.coords(columns)
    reported = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    for name, value in fixed.items():
        labels = coords.get(part.family.dims.get(name, ("feature",))[-1], [])
        reported[name] = _shaped(name, value, shapes[name], [str(label) for label in labels])
    family = part.family.fix(reported)
    part = part.replace(family=family.replace(fixed={name: reported[name] for name in fixed}))
    free = [name for name in jax.eval_shape(_declared, family) if name not in family.held]
    if unused := [name for name in family.priors if name not in free]:
        raise ModelError(
            f"With {listing(fixed)} fixed, {owner} has no use for a prior on {listing(unused)}. Drop one of the two."
        )
    first, second = (_probe(part, np.float64(u)) for u in _PROBES)
    if not all(np.all(inside) for inside in first[2].values()):
        raise ModelError(
            f"{owner} can't take those fixed values of {listing(fixed)}: they lie outside the parameter's range, "
            "or are probabilities that don't sum to 1. Correct them."
        )
    for name in fixed:
        _require_held(name, reported[name], [first[0][name], second[0][name]], owner)
    return part.replace(all_held=not free, known_width=first[1] is not None and np.array_equal(first[1], second[1]))


def _declared(family: Any) -> dict[str, None]:
    return dict.fromkeys(family.parameters())


def _shaped(name: str, value: Any, shape: tuple[int, ...], labels: list[str]) -> Array:
    """One component's value. A dict is by the labels of the last axis, and leaves the others NaN."""
    if isinstance(value, Mapping):
        if unknown := [label for label in value if label not in labels]:
            raise ModelError(f"The fixed {name!r} has no entry {listing(unknown)}. It has {listing(labels, 12)}.")
        value = [value.get(label, np.nan) for label in labels]
    try:
        return np.array(np.broadcast_to(np.squeeze(value) if np.size(value) == 1 else value, shape))
    except ValueError:
        raise ModelError(
            f"The fixed value of {name!r} has shape {np.shape(value)}, and one component's {name!r} has shape "
            f"{shape}. All components of a family share it; pass a list of families for one each."
        ) from None


def _require_held(name: str, wanted: Array, probed: list[Array], owner: str) -> None:
    given = ~np.isnan(wanted)
    if all(np.allclose(found[0][given], wanted[given], rtol=1e-8, atol=1e-12) for found in probed):
        return
    if not given.all():
        raise ModelError(
            f"{owner} fixes all of {name!r} or none of it. Give every entry, or put the columns with known values "
            "in a block of their own with Columns."
        )
    raise ModelError(
        f"{owner} can't hold {name!r} at that value, because it follows from other parameters or disagrees with "
        "them. Fix those instead."
    )


def _evaluate(part: Part, u: Tensor) -> tuple[Params, Tensor | None, Params]:
    """What is reported, the widths, and whether each held value is possible, with the free coordinates at u."""
    params = part.visit(lambda _name, prior, to: to(jnp.full(to.inverse_shape(prior.shape()), u)))
    declared = part.family.parameters()
    own = {name: params[part.prefix + name] for name in declared}
    possible = {}
    for name in (name for name in part.family.held if not declared[name].hyper):
        prior = part.prior(name, declared[name], own)
        low, high = bounds(prior)
        possible[name] = jnp.all(prior.support(own[name])) & jnp.all((own[name] > low) & (own[name] < high))
    return part.each(part.family.report, params), part.each(part.family.spread, params), possible


_probe = traced(_evaluate)
