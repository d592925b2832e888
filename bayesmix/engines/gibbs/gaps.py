"""Drawing the gaps of correlated columns, since the conjugate updates need whole rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesmix.backends import for_each_draw
from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.density.splitmix import as_key
from bayesmix.engines.base import random_key
from bayesmix.engines.feed import Feed
from bayesmix.runtime.numerics import Array, Params


@for_each_draw
def _complete(target: Target, row: tuple[Params, Array, Array], params: Params) -> Array:
    fields, z, key = row
    return target.complete(as_key(key), params, {name: cells[None] for name, cells in fields.items()})[z, 0]


def _with_cells(rows: Rows, y: Array) -> Rows:
    return replace(rows, fields=rows.fields | {"y": y})


class Filler:
    """For a feed in which some rows have gaps on which the kernel depends."""

    def __init__(self, target: Target, feed: Feed) -> None:
        self.target, self.observed = target, target.patterns(feed.rows.fields)
        self.feed = feed
        if feed.digest is not None:  # processes decide the form of their blocks from it, so it must look filled too
            seen: Any = target.patterns(feed.digest.fields)
            self.feed = replace(feed, digest=_with_cells(feed.digest, np.where(seen, feed.digest.fields["y"], 0)))
        if self.observed is not None:  # another process may have all the gaps
            self.places = np.flatnonzero(~self.observed.all(1))
            self.partial = feed.rows.take(self.places)
            self.density = Feed(self.partial).density(target)

    def __call__(self, params: Params, key: Array) -> Density:
        """The density of the rows with their gaps drawn.

        z is drawn with the gaps integrated out. Drawn from filled rows alone, it could never leave its component.
        """
        if self.observed is None:
            return self.feed.density(self.target)
        rng, y = np.random.default_rng([*key, self.feed.placement.process]), self.feed.rows.fields["y"].copy()
        z = (self.density.responsibilities_given(params).cumsum(0)[:-1] < rng.random(len(self.places))).sum(0)
        drawn = _complete(self.target, (self.partial.fields, z, random_key(rng, len(z))), params)
        y[self.places] = np.where(self.observed[self.places], y[self.places], drawn)
        return replace(self.feed, rows=_with_cells(self.feed.rows, y)).density(self.target)
