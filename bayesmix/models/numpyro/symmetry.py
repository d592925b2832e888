"""Which components of a program may trade names, and along which axes of its parameters."""

import itertools

import numpy as np

from bayesmix.backends import traced
from bayesmix.models.numpyro.guards import Probe, agree
from bayesmix.models.numpyro.program import ProgramTarget
from bayesmix.runtime.numerics import Array, Params

_MAX_GUESSES = 1000


@traced
def _derive(target: ProgramTarget, latents: Params) -> Params:
    params = target.visit(lambda name, *_: latents[name])
    return {name: params[name] for name in target.derived}


def _swappable(probe: Probe, axes: dict[str, int], order: Array) -> bool:
    """Whether reordering these axes reorders the table and leaves the prior as it is."""
    target, before = probe.target, probe.block
    swapped = probe.params | {name: np.take(probe.params[name], order, axis) for name, axis in axes.items()}
    after = probe.run(swapped)
    same_prior = agree(sum(after.outside.values()), sum(before.outside.values()))
    if not (same_prior and agree(after.table, before.table[order])):
        return False
    latents = {name: value for name, value in swapped.items() if name not in target.derived}
    return not target.derived or all(agree(value, swapped[name]) for name, value in _derive(target, latents).items())


def exchangeable(probe: Probe, axes: dict[str, int]) -> list[list[int]]:
    """The groups of components whose members may be swapped."""
    groups: list[list[int]] = []
    for k in range(probe.target.n_components):
        for group in groups:
            order = np.arange(probe.target.n_components)
            order[[k, group[0]]] = group[0], k
            if _swappable(probe, axes, order):
                group.append(k)
                break
        else:
            groups.append([k])
    return groups


def component_axes(probe: Probe, declared: dict[str, int | None]) -> dict[str, int]:
    """Each parameter's component axis. One that `dims` leaves open counts only if the program is symmetric in it."""
    known = {name: axis for name, axis in declared.items() if axis is not None}
    n_components = probe.target.n_components
    options = {
        name: [*(axis for axis, size in enumerate(value.shape) if size == n_components), None]
        for name, value in probe.params.items()
        if name not in declared
    }
    choices = itertools.islice(itertools.product(*options.values()), _MAX_GUESSES)
    guesses = ({n: axis for n, axis in zip(options, choice, strict=True) if axis is not None} for choice in choices)
    for guess in sorted(guesses, key=len):
        if n_components > 1 and _swappable(probe, known | guess, np.roll(np.arange(n_components), 1)):
            return known | guess
    return known
