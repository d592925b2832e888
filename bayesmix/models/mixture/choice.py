"""Which family describes which columns of which components."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesmix.data.domains import BINARY, LEVEL, REAL
from bayesmix.data.kinds import guess_domains
from bayesmix.data.schema import require_columns
from bayesmix.data.table import Table, column_names
from bayesmix.errors import DataError, ModelError, listing
from bayesmix.families.base import FamilySpec
from bayesmix.families.bernoulli import Bernoulli
from bayesmix.families.categorical import Categorical
from bayesmix.families.censored import latent_family
from bayesmix.families.columns import Columns, key_columns
from bayesmix.families.gaussian import Gaussian
from bayesmix.families.regression import Regression


class Choice(NamedTuple):
    prefix: str  # of the block's variables in the posterior
    family: FamilySpec
    columns: tuple[str, ...]
    components: tuple[int, ...]


def guess_family(table: Table) -> FamilySpec | Columns:
    if sparse.issparse(table):
        return Bernoulli()
    domains = guess_domains(table)
    blocks = {
        tuple(name for name, domain in domains.items() if domain is wanted): family
        for wanted, family in ((REAL, Gaussian()), (BINARY, Bernoulli()), (LEVEL, Categorical()))
        if wanted in domains.values()
    }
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
            label = columns[0] if alone else type(latent_family(family)).__name__.lower()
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
