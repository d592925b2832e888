"""Blocks of columns with different families."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bayesmix.errors import ModelError
from bayesmix.families.base import FamilySpec
from bayesmix.text import listing


@dataclass(frozen=True, init=False, repr=False)
class Columns:
    """Blocks of columns, each with its own family, that are independent given the component.

    The posterior's variables are called `<block>.<name>`. A block of one column takes that column's name, and any
    other block its family's.

    Parameters
    ----------
    blocks : dict
        From a column's name or position, or a tuple of them, to a family. Other columns are not used.

    Examples
    --------
    >>> blocks = bm.Columns({("bill_length_mm", "bill_depth_mm"): bm.Gaussian(), "island": bm.Categorical()})
    >>> fit = bm.fit(bm.Mixture(3, blocks), bm.datasets.penguins(), "em")
    >>> sorted(fit.posterior)
    ['gaussian.cov', 'gaussian.mu', 'gaussian.sigma', 'island.probs', 'pi']
    """

    blocks: tuple[tuple[Any, FamilySpec], ...]

    def __init__(self, blocks: Mapping[Any, FamilySpec]) -> None:
        if not isinstance(blocks, Mapping) or not blocks:
            raise ModelError('Columns takes a dict from columns to families, such as {("a", "b"): Gaussian()}.')
        for family in blocks.values():
            require_family(family)
        named = [name for key in blocks for name in key_columns(key)]
        repeated = dict.fromkeys(name for name in named if named.count(name) > 1)
        if repeated:
            raise ModelError(f"Column {listing(repeated)} is in more than one block. Give each column one family.")
        vars(self)["blocks"] = tuple(blocks.items())

    def __repr__(self) -> str:
        return f"Columns({dict(self.blocks)!r})"


def key_columns(key: Any) -> tuple[Any, ...]:
    return tuple(key) if isinstance(key, tuple | range) else (key,)


def require_family(family: Any) -> None:
    if isinstance(family, type) and issubclass(family, FamilySpec):
        raise ModelError(f"Write {family.__name__}() with its parentheses.")
    if not isinstance(family, FamilySpec):
        raise ModelError(f"{family!r} is not a family. Pass one such as bm.Gaussian().")
