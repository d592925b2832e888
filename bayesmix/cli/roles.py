"""The part that the flags give to each of a file's columns."""

import csv
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from bayesmix.cli.arguments import FAMILIES
from bayesmix.cli.columns import column_list
from bayesmix.cli.recorded import Recorded
from bayesmix.data.formulas.formula import parse, spelled
from bayesmix.data.readers.base import Wanted, require_names
from bayesmix.errors import ModelError
from bayesmix.text import listing

_OF_LEVELS = "Categorical", "Bernoulli", "Ordinal"


class FamilyFlag(NamedTuple):
    """`--family a,b=gaussian:diag`. No columns means all that no other flag names."""

    columns: tuple[str, ...]
    kind: str
    option: str

    @classmethod
    def of(cls, flag: str, names: Sequence[str]) -> Self:
        columns, _, family = flag.rpartition("=")
        name, _, option = family.partition(":")
        if (kind := FAMILIES.get(re.sub("[-_ ]", "", name.lower()))) is None:
            raise ModelError(f"--family must be one of {listing(FAMILIES, 20)}, not {name!r}.")
        found = cls(tuple(column_list([columns], names)), kind, option)
        if kind == "LatentTrait" and found.of_items not in _OF_LEVELS:
            raise ModelError("--family latenttrait takes bernoulli, ordinal or categorical, as in latenttrait:ordinal.")
        return found

    @property
    def of_items(self) -> str:
        """The family of each column by itself."""
        return self.option.partition(":")[0].capitalize() if self.kind == "LatentTrait" else self.kind


@dataclass(frozen=True)
class Roles:
    """`items` are clustered on. The model reads `covariates` too, and the columns `beside` are used around the fit."""

    items: list[str]
    named: set[str]  # the items that a flag asks for by name
    covariates: list[str]
    beside: list[str]
    codes: set[str]
    families: list[FamilyFlag]
    regressions: dict[str, str]  # by response
    recorded: Recorded
    gated: str | None
    predictors: str | None
    outcomes: list[str]
    nominal: list[str]  # those outcomes that are categories, though they may be numbers
    events: dict[str, dict[str, Any]]  # for those outcomes that are times
    adjust: str | None
    chain: dict[str, Any]  # the formulas of `Markov`
    varying: bool | list[str]

    @classmethod
    def of(cls, options: Namespace, names: Sequence[str]) -> Self:
        recorded = Recorded.of(options, names)
        names = [*names, *(name for name in recorded.binned if name not in names)]  # which need be no column
        families = [FamilyFlag.of(flag, names) for flag in options.family]
        if sum(not flag.columns for flag in families) > 1:
            raise ModelError("Only one --family may be for all columns. Name the others' columns, as in a,b=poisson.")
        gated, predictors = _right_side(options.gated, names), _right_side(options.predictors, names)
        regressions = {_response(formula): formula for formula in options.regression}
        if len(regressions) < len(options.regression):
            raise ModelError("Two --regression flags have one response. Join their terms in one formula.")
        outcomes = column_list(options.outcomes or [], names)
        nominal = [
            own for own in families if own.kind == "Categorical" and own.columns and {*own.columns} <= {*outcomes}
        ]
        families = [own for own in families if own not in nominal]
        events, adjust = recorded.of_outcomes(outcomes), _right_side(options.adjust, names)
        recorded = recorded.without(events)
        subjects = [random.groups for formula in options.regression if (random := parse(formula).random)]
        design = _given(options.groups, *subjects, options.strata, options.psu, options.by, options.nested)
        chain = {
            name: own for name in ("transitions", "initial") if (own := _right_side(getattr(options, name), names))
        }
        terms = _read_by([*regressions.values(), gated, *chain.values()])
        covariates = _distinct(
            [*terms, *recorded.sources, *design, *_given(options.weights, options.time, options.sigma_by)]
        )
        timing = _given(*(name for own in events.values() for name in own.values()))
        beside = _distinct(
            [*_read_by([predictors, adjust]), *outcomes, *timing, *_given(options.labels, options.frequencies)]
        )
        require_names([*regressions, *covariates, *beside, *_given(options.index)], names)

        chosen = column_list(options.columns or [], names)
        described = [*(name for flag in families for name in flag.columns), *recorded.names]
        named = {*chosen, *described, *regressions}
        if both := [name for name in (*_read_by([predictors, adjust]), *outcomes) if name in named]:
            raise ModelError(
                f"Column {listing(both)} can't both form the classes and be tested against them. Take it out of "
                "--predictors, --outcomes and --adjust, or out of the model's flags."
            )
        others = {*covariates, *beside, options.index} - {*described, *regressions}
        pool = chosen or ([] if regressions else names)
        dropped = column_list(options.drop or [], names)
        items = [name for name in _distinct([*pool, *regressions, *described]) if name not in others]
        if lost := [name for name in described if name in dropped or (chosen and name not in {*chosen, *regressions})]:
            raise ModelError(f"Column {listing(lost)} has a family, and --columns or --drop leaves it out.")
        items = [name for name in items if name not in dropped]
        codes = {
            *design,
            *_given(options.labels),
            *_categorical([*regressions.values(), gated, predictors, adjust, *chain.values()]),
        }
        codes -= {options.time}
        varying = options.varying is not None and (column_list(options.varying, names) or True)
        return cls(
            items,
            named,
            covariates,
            beside,
            codes,
            families,
            regressions,
            recorded,
            gated,
            predictors,
            outcomes,
            [name for own in nominal for name in own.columns],
            events,
            adjust,
            chain,
            varying,
        )

    @property
    def modelled(self) -> list[str]:
        return _distinct([*(name for name in self.items if name not in self.recorded.binned), *self.covariates])

    def family_of(self, name: str) -> FamilyFlag | None:
        general = (flag for flag in self.families if not flag.columns)
        return next((flag for flag in self.families if name in flag.columns), next(general, None))

    def wanted(self, options: Namespace, names: Sequence[str]) -> Wanted:
        kinds = {name: flag.of_items for name in self.items if (flag := self.family_of(name))}
        numbers = {name for name, kind in kinds.items() if kind not in _OF_LEVELS}
        numbers |= {*self.recorded.names, *self.recorded.sources}
        return Wanted(
            _distinct([*self.modelled, *self.beside]),
            options.index,
            codes=self.codes | {name for name, kind in kinds.items() if kind == "Categorical"},
            numbers=numbers | set(_given(options.weights, options.frequencies)),
            ordered={name for name, kind in kinds.items() if kind == "Ordinal"},
            not_na=answers(options.not_na, names),
            levels=_orders(options.levels, names),
        )


def answers(flags: Sequence[str], names: Sequence[str]) -> dict[str | None, set[str]]:
    """The words of --not-na, by column."""
    found: dict[str | None, set[str]] = {}
    for flag in flags:
        columns, _, word = flag.rpartition("=")
        keys: Sequence[str | None] = column_list([columns], names)
        for name in keys or [None]:
            found.setdefault(name, set()).add(word)
    return found


def _orders(flags: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
    """The answers of --levels, by column."""
    found: dict[str, list[str]] = {}
    for flag in flags:
        columns, _, words = flag.partition("=")
        levels = [word.strip() for word in next(csv.reader([words], skipinitialspace=True))]
        if len(set(levels)) < max(2, len(levels)):
            raise ModelError(f"--levels takes columns and their different answers, as in a,b=low,high, not {flag!r}.")
        found |= dict.fromkeys(column_list([columns], names), levels)
    return found


def _given(*names: str | None) -> list[str]:
    return [name for name in names if name is not None]


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _right_side(flag: str | None, names: Sequence[str]) -> str | None:
    """A formula with no response, from one or from a list of columns."""
    if flag is None or "~" in flag:
        return flag
    if flag not in names and re.search(r"[+*(:]", flag):
        return f"~ {flag}"
    return "~ " + " + ".join(map(spelled, column_list([flag], names)))


def _response(formula: str) -> str:
    if (response := parse(formula).response) is None:
        raise ModelError(f"--regression {formula!r} has no response. Name it on the left, as in 'y ~ x'.")
    return response


def _read_by(formulas: Iterable[str | None]) -> list[str]:
    return [name for formula in _given(*formulas) for name in parse(formula).columns]


def _categorical(formulas: Iterable[str | None]) -> set[str]:
    return {name for formula in _given(*formulas) for name in parse(formula).categorical}
