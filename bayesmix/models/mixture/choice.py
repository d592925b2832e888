"""Which family describes which columns of which components."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesmix.data.censoring import Bounds
from bayesmix.data.domains import BINARY, LEVEL, REAL
from bayesmix.data.kinds import guess_domains, limits
from bayesmix.data.schema import require_columns
from bayesmix.data.table import Table, column_names
from bayesmix.errors import DataError, ModelError
from bayesmix.families.base import FamilySpec
from bayesmix.families.censored import Censored
from bayesmix.families.columns import Columns, key_columns
from bayesmix.families.discrete.bernoulli import Bernoulli
from bayesmix.families.discrete.categorical import Categorical
from bayesmix.families.discrete.point_mass import PointMass
from bayesmix.families.gaussian.spec import Gaussian
from bayesmix.families.regression import Regression
from bayesmix.text import listing


class Choice(NamedTuple):
    prefix: str  # of the block's variables in the posterior
    family: FamilySpec
    columns: tuple[str, ...]
    components: tuple[int, ...]
    group: int | None = None  # as in `Part`


def guess_family(table: Table, per_subject: Collection[str] = ()) -> FamilySpec | Columns:
    """Measurements that a subject has only one of can't be correlated with those of each visit, so they stand apart."""
    if sparse.issparse(table):
        return Bernoulli()
    domains = guess_domains(table)
    censored = {name: found for name, domain in domains.items() if domain is REAL and (found := limits(table[name]))}
    plain = {name: (domain, domain is REAL and name in per_subject) for name, domain in domains.items()}
    kinds = [(REAL, False), (REAL, True), (BINARY, False), (LEVEL, False)]
    blocks: dict[Any, FamilySpec] = {
        names: family
        for kind, family in zip(kinds, (Gaussian(), Gaussian(), Bernoulli(), Categorical()), strict=True)
        if (names := tuple(name for name in plain if plain[name] == kind and name not in censored))
    }
    blocks |= {name: Censored(Gaussian(), **bounds) for name, bounds in censored.items()}
    return Columns(blocks) if len(blocks) > 1 else next(iter(blocks.values()))


def choose(families: list[Any], table: Table, reserved: Collection[str] = ()) -> list[Choice]:
    """`families` has one entry for each component. Equal entries make one set of like components.

    A family outside `Columns` takes every column that is not `reserved`, or beside a Regression its response.
    """
    names = column_names(table)
    kinds = [family for k, family in enumerate(families) if family not in families[:k]]
    responses = list(dict.fromkeys(kind.response for kind in kinds if isinstance(kind, Regression)))
    if responses:
        require_columns(table, responses)
    free = responses or [name for name in names if name not in reserved]
    choices = []
    for kind in kinds:
        components = tuple(k for k, family in enumerate(families) if family == kind)
        for key, family in blocks_of([kind]):
            columns = free if key is None else [_column_name(column, names) for column in key_columns(key)]
            if isinstance(family, Regression) and columns != [family.response]:
                raise ModelError(
                    f"{family!r} describes {family.response!r}, and is given {listing(columns)}. "
                    "Give each response a Regression of its own, under its name in Columns."
                )
            alone = isinstance(key, str | int) and len(kinds) == 1
            label = columns[0] if alone else type(family.latent).__name__.lower()
            choices.append(Choice(label, family, tuple(columns), components))
    covered = [{name for c in choices if k in c.components for name in c.columns} for k in range(len(families))]
    uneven = set.union(*covered) - set.intersection(*covered)
    if uneven:
        raise DataError(f"Only some components describe column {listing(sorted(uneven))}. Give it a family in each.")
    if len(choices) == 1 and not isinstance(kinds[0], Columns):
        return [choices[0]._replace(prefix="")]
    return _with_distinct_prefixes(choices)


def blocks_of(kinds: Iterable[Any]) -> list[tuple[Any, Any]]:
    """Each family of some components, with its key in `Columns`, or None outside it."""
    return [pair for kind in kinds for pair in (kind.blocks if isinstance(kind, Columns) else [(None, kind)])]


def _with_distinct_prefixes(choices: list[Choice]) -> list[Choice]:
    labels = [choice.prefix for choice in choices]
    repeats = Counter(labels)
    numbers = [
        labels[: position + 1].count(label) if repeats[label] > 1 else "" for position, label in enumerate(labels)
    ]
    return [choice._replace(prefix=f"{choice.prefix}{n}.") for choice, n in zip(choices, numbers, strict=True)]


def _column_name(key: Any, names: list[str]) -> str:
    if str(key) in names:
        return str(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return names[key]
    raise DataError(f"Columns names {key!r}, and the data has {listing(names)}. Correct the name.")


def bounds_of(family: Any) -> Bounds | None:
    """Those of a `Censored`, or of a regression's response."""
    response = family.family if isinstance(family, Regression) else family
    return response.bounds if isinstance(response, Censored) else None


def share_bounds(choices: list[Choice]) -> tuple[list[Choice], dict[str, Bounds]]:
    """The choices with any point mass put behind the bounds of its columns, and each censored column's bounds.

    Censoring is done by the measurement, so it is the same in every component.
    """
    bounds = {name: own for choice in choices if (own := bounds_of(choice.family)) for name in choice.columns}

    def behind_bounds(choice: Choice) -> Choice:
        first = bounds.get(choice.columns[0])
        if first and isinstance(choice.family, PointMass):
            choice = choice._replace(family=Censored.within(choice.family, first))
        if others := [name for name in choice.columns if bounds.get(name) != bounds_of(choice.family)]:
            raise ModelError(
                f"Column {listing(others)} is not censored at the same bounds in every component: one has "
                f"{choice.family!r}. Wrap each of its families in Censored, with the same lower and upper."
            )
        return choice

    return [behind_bounds(choice) for choice in choices], bounds
