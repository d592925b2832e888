"""Which family describes which columns of which components."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesmix.data.domains import BINARY, LEVEL, REAL
from bayesmix.data.instrument import NO_BOUNDS, Instrument
from bayesmix.data.kinds import guess_domains, limits
from bayesmix.data.schema import require_columns
from bayesmix.data.table import Table, column_names
from bayesmix.errors import DataError, ModelError
from bayesmix.families.base import FamilySpec
from bayesmix.families.columns import Columns, key_columns
from bayesmix.families.discrete.bernoulli import Bernoulli
from bayesmix.families.discrete.categorical import Categorical
from bayesmix.families.discrete.point_mass import PointMass
from bayesmix.families.gaussian.spec import Gaussian
from bayesmix.families.recorded.base import Recorded
from bayesmix.families.recorded.binned import Binned
from bayesmix.families.recorded.censored import Censored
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
    Beside a Binned it takes that one's value.
    """
    names = column_names(table)
    kinds = [family for k, family in enumerate(families) if family not in families[:k]]
    responses = list(dict.fromkeys(kind.response for kind in kinds if isinstance(kind, Regression)))
    if required := [name for name in responses if not any(map(_binned, kinds))]:
        require_columns(table, required)
    binned = dict.fromkeys(own.value_name(responses[:1]) for kind in kinds if (own := _binned(kind)))
    free = responses or list(binned) or [name for name in names if name not in reserved]
    choices = []
    for kind in kinds:
        components = tuple(k for k, family in enumerate(families) if family == kind)
        for key, family in blocks_of([kind]):
            columns = free if key is None else _block_columns(key, names, kinds)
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


def _block_columns(key: Any, names: list[str], kinds: list[Any]) -> list[str]:
    """The key of a binned value need be no column."""
    if binned := next(filter(None, (_binned(family) for own, family in blocks_of(kinds) if own == key)), None):
        return [
            binned.value_name(
                [names[one] if isinstance(one, int) and one < len(names) else str(one) for one in key_columns(key)]
            )
        ]
    return [_column_name(column, names) for column in key_columns(key)]


def _column_name(key: Any, names: list[str]) -> str:
    if str(key) in names:
        return str(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return names[key]
    raise DataError(f"Columns names {key!r}, and the data has {listing(names)}. Correct the name.")


def response_of(family: FamilySpec) -> FamilySpec:
    """The family itself, or that of a regression's response."""
    return family.family if isinstance(family, Regression) else family


def _binned(family: Any) -> Binned | None:
    layers = () if isinstance(family, Columns) else response_of(family).layers
    return next((layer for layer in layers if isinstance(layer, Binned)), None)


def sources_of(families: list[Any]) -> list[str]:
    """The columns that hold bounds, events, bins or errors."""
    options = [
        getattr(layer, name, None)
        for _, family in blocks_of(families)
        for layer in response_of(family).layers
        if isinstance(layer, Recorded | Gaussian)
        for name in ("lower", "upper", "event", "errors")
    ]
    values = [value for option in options for value in (option.values() if isinstance(option, dict) else [option])]
    return list(dict.fromkeys(value for value in values if isinstance(value, str)))


def share_instruments(choices: list[Choice]) -> tuple[list[Choice], dict[str, Instrument]]:
    """The choices with any point mass recorded as its columns are, and the instrument of each column that has one.

    Truncating, binning and censoring are done by the measurement, so they are the same in every component.
    """

    def by_column(choice: Choice) -> dict[str, Instrument]:
        _, windows, bins, bounds = choice.family.instrument(choice.columns)
        each = (() if not windows or windows[d] == NO_BOUNDS else (windows[d],) for d in range(len(choice.columns)))
        return {name: Instrument(None, own, bins, bounds) for name, own in zip(choice.columns, each, strict=True)}

    owners = {name: choice for choice in choices for name, own in by_column(choice).items() if own != Instrument()}
    instruments = {name: by_column(choice)[name] for name, choice in owners.items()}

    def recorded_alike(choice: Choice) -> Choice:
        owner = next((owners[name] for name in choice.columns if name in owners), None)
        if owner and isinstance(choice.family, PointMass):
            choice = choice._replace(family=response_of(owner.family).around(choice.family))
        if others := [name for name, own in by_column(choice).items() if own != instruments.get(name, Instrument())]:
            wrappers = [type(layer).__name__ for layer in response_of(owners[others[0]].family).layers[:-1]]
            raise ModelError(
                f"Column {listing(others)} is not {' and '.join(wrappers).lower()} at the same bounds in every "
                f"component: one has {choice.family!r}. Wrap each of its families in {' and '.join(wrappers)}, with "
                "the same lower and upper."
            )
        return choice

    return [recorded_alike(choice) for choice in choices] if owners else choices, instruments
