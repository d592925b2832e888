"""From flags to the models and the engine."""

import ast
import inspect
import re
import runpy
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix import families
from bayesmix.cli.recorded import Recorded
from bayesmix.cli.roles import FamilyFlag, Roles
from bayesmix.data.formulas.formula import parse
from bayesmix.data.survey import Survey
from bayesmix.engines.automatic import Automatic
from bayesmix.engines.base import Engine
from bayesmix.engines.nuts import NUTS
from bayesmix.errors import ModelError
from bayesmix.families import Binned, Censored, Columns, Gaussian, LatentTrait, Truncated
from bayesmix.families.base import FamilySpec
from bayesmix.families.columns import key_columns
from bayesmix.families.regression import Regression
from bayesmix.fitting.arguments import as_engine
from bayesmix.models.mixture.choice import guess_family
from bayesmix.models.mixture.gates import Gated
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.structures.markov import Markov
from bayesmix.models.mixture.structures.nested import Nested
from bayesmix.models.mixture.weights import Weights
from bayesmix.models.numpyro.user import Program, from_numpyro
from bayesmix.text import listing

_COMPARED = range(1, 7)  # when flags give the model, and no -k


def mixtures(options: Namespace, roles: Roles, table: pd.DataFrame) -> list[Mixture]:
    sizes: Any = [options.k] if isinstance(options.k, str) else options.k or _COMPARED
    family = family_of_table(roles, table, options)
    others = {"by": options.by, "varying": roles.varying, "max_components": options.max_components}
    return [
        Mixture(size, _in_some(family, size, options.dependent), weights=_weights(options, roles), **others)
        for size in sizes
    ]


def _in_some(family: Any, size: int | str, n_dependent: int | None) -> Any:
    """With `n_dependent`, a list in which the later classes hold all their items independent."""
    if n_dependent is None:
        return family

    def independent(own: Any) -> Any:
        return (
            own.family
            if isinstance(own, LatentTrait)
            else families.Categorical()
            if getattr(own, "joint", False)
            else own
        )

    plain = (
        Columns({key: independent(own) for key, own in family.blocks})
        if isinstance(family, Columns)
        else independent(family)
    )
    if plain == family or isinstance(size, str) or n_dependent < 1:
        raise ModelError(
            "--dependent is a number of classes. It needs a fixed -k, and a --family with latenttrait or "
            "categorical:joint."
        )
    return [family if k < n_dependent else plain for k in range(size)]


def _weights(options: Namespace, roles: Roles) -> Weights | None:
    if options.time:
        return Markov(options.time, **roles.chain)
    if options.nested:
        return Nested(options.nested, 2 if options.n_classes is None else options.n_classes, roles.gated or "~ 1")
    return Gated(roles.gated) if roles.gated else None


def family_of_table(roles: Roles, table: pd.DataFrame, options: Namespace) -> FamilySpec | Columns | None:
    """Columns that no flag names get the flag without columns, or else the automatic choice."""
    if not (roles.families or roles.regressions or roles.recorded.names):
        return None
    # Columns share a block if they have the same flag and censoring, and are neither binned nor a response.
    shares: dict[Any, list[str]] = {}
    named_first, recorded = [*(name for flag in roles.families for name in flag.columns), *roles.items], roles.recorded
    if twice := [name for name in roles.items if sum(name in flag.columns for flag in roles.families) > 1]:
        raise ModelError(f"Column {listing(twice)} is in two --family flags. Take it out of one.")
    for name in dict.fromkeys(named_first):
        key = roles.family_of(name), recorded.censored.get(name), recorded.binned.get(name), roles.regressions.get(name)
        shares.setdefault(key, []).append(name)

    blocks: dict[Any, Any] = {}
    for (flag, ends, bins, formula), columns in shares.items():
        if not (flag or ends or bins or formula):
            guessed = guess_family(table[columns])
            for names, family in guessed.blocks if isinstance(guessed, Columns) else [(tuple(columns), guessed)]:
                blocks[names] = _as_recorded(family, key_columns(names), recorded)
        elif formula and not (flag or columns[0] in recorded.names):
            blocks[columns[0]] = Regression(formula)
        else:
            # With random effects the classes share one residual variance, unless a flag names the family.
            default = FamilyFlag((), "Gaussian", "tied" if formula and parse(formula).random else "")
            family = _as_recorded(_family(flag or default, independent=bool(ends) and not formula), columns, recorded)
            # A regression goes under its response's name, which its parameters then have.
            blocks |= {columns[0]: Regression(formula, family)} if formula else {tuple(columns): family}
    blocks |= {key: replace(own, nodes=options.nodes) for key, own in blocks.items() if isinstance(own, LatentTrait)}
    regressions = {key: own for key, own in blocks.items() if isinstance(own, Regression)}
    blocks |= _with_options(regressions, options)
    named = any(flag.columns for flag in roles.families) or recorded.censored or recorded.binned
    return next(iter(blocks.values())) if len(blocks) == 1 and (roles.regressions or not named) else Columns(blocks)


def _with_options(regressions: dict[Any, Regression], options: Namespace) -> dict[Any, Regression]:
    """Each flag goes to the regressions that it suits. If it suits none, it goes to all, and is refused there."""
    given: dict[Any, dict[str, Any]] = {key: {"shared": []} for key in regressions}

    def suited(test: Callable[[Regression], Any], or_all: bool = True) -> list[dict[str, Any]]:
        return [given[key] for key, own in regressions.items() if test(own)] or list(given.values()) * or_all

    tests: dict[str, Callable[[Regression], Any]] = {
        "random_covariance": lambda own: own.random,
        "nodes": lambda own: own.random,
        "sigma_by": lambda own: own.is_linear_normal,
        "proportional_hazards": lambda own: isinstance(own.family.latent, families.Weibull),
    }
    for name in (name for name in tests if getattr(options, name)):
        for arguments in suited(tests[name], name != "nodes"):  # which may be for a trait
            arguments[name] = getattr(options, name)
    for term in options.shared:
        read = (
            set()
            if term == "Intercept"
            else {
                name
                for own in regressions.values()
                for name in parse(own.formula).columns
                if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", term)
            }
        )
        for arguments in suited(lambda own, read=read: read <= set(parse(own.formula).columns)):  # type: ignore[misc]
            arguments["shared"].append(term)
    return {key: replace(own, **given[key]) for key, own in regressions.items()}


def _as_recorded(family: Any, columns: Sequence[str], recorded: Recorded) -> Any:
    """The family of a block, with what the flags say befell its columns."""
    errors = {key if len(key) > 1 else key[0]: own for key, own in recorded.errors.items() if key[0] in columns}
    if errors and not isinstance(family.latent, Gaussian):
        raise ModelError(f"--errors is for Gaussian columns, and {listing(columns)} has {family!r}. Change --family.")
    if errors:
        family = family.around(replace(family.latent, errors=errors))
    if ends := recorded.censored.get(columns[0]):
        family = Censored(family, **ends._asdict())
    if ends := recorded.binned.get(columns[0]):
        family = Binned(family, str(ends.lower), str(ends.upper))
    windows = {name: ends for name, ends in recorded.truncated.items() if name in columns}
    lower, upper = ({name: own[side] for name, own in windows.items() if own[side] is not None} for side in (0, 1))
    return Truncated(family, lower or None, upper or None) if windows else family


def _family(flag: FamilyFlag, independent: bool) -> Any:
    kind = getattr(families, flag.kind)
    if kind is LatentTrait:
        if (rest := flag.option.partition(":")[2]) not in ("", "separate"):
            raise ModelError(f"--family latenttrait takes only :separate after its family, not {rest!r}.")
        return kind(getattr(families, flag.of_items)(), shared=not rest)
    if not flag.option and independent and kind in (Gaussian, families.StudentT):
        return kind(covariance="diag")
    numbers: list[Any] = [int(word) if word.isdigit() else word for word in filter(None, flag.option.split(":"))]
    switches = {word: True for word in ("joint", "shared", "shrink") if word in numbers}
    values = [value for value in numbers if value not in switches]
    if kind is families.StudentT and values and isinstance(values[0], str):  # a form, with no df before it
        values.insert(0, None)
    try:
        return kind(*values, **switches)
    except TypeError as error:
        raise ModelError(
            f"--family {flag.kind.lower()} has an option too many or too few. Write it like poisson, gaussian:diag, "
            "binomial:10, categorical:joint or factors:2:shared."
        ) from error


def annotations(options: Namespace, table: Any) -> dict[str, Any]:
    """What the flags say about the rows, as arguments of `bm.fit`."""
    given = {"groups": options.groups}
    if options.frequencies:
        given["sample_weight"] = table[options.frequencies]
    if options.labels:
        given["labels"] = table[options.labels]
    if options.weights or options.strata or options.psu or options.sandwich:
        given["survey"] = Survey(options.weights, options.strata, options.psu)
    return {name: value for name, value in given.items() if value is not None}


def engine(options: Namespace, model: Any) -> Engine | None:
    """None if no flag speaks of the engine."""
    settings = {name: value for name in ("draws", "warmup", "starts") if (value := getattr(options, name)) is not None}
    settings |= {name.replace("-", "_"): _value(text) for name, _, text in (o.partition("=") for o in options.option)}
    if options.engine is None and not settings:
        return None
    chosen: Any = as_engine(options.engine, model)
    if isinstance(chosen, Automatic) and set(settings) - {"draws"}:
        chosen = NUTS()
    known = [field.name for field in fields(chosen)]
    if unknown := [name for name in settings if name not in known]:
        flag = f"--{unknown[0]}" if unknown[0] in ("draws", "warmup") else f"--option {unknown[0]}"
        raise ModelError(f"--engine {type(chosen).__name__.lower()} takes {listing(known, 10)}. Leave out {flag}.")
    return replace(chosen, **settings)


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() or "True")
    except (ValueError, SyntaxError):
        return text


def program(path: Path) -> Program:
    """The function `model` of a Python file, with the file's `DIMS` if it has them."""
    names = runpy.run_path(str(path))
    if not callable(names.get("model")):
        raise ModelError(f"{path} has no function called `model`. The files in models/ show the form.")
    return from_numpyro(names["model"], dims=names.get("DIMS"))


def program_data(model: Program, table: pd.DataFrame, k: range | str | None = None) -> dict[str, Any]:
    """Columns go to the arguments of the same name, and all other columns together to the first argument."""
    arguments = list(inspect.signature(model.fn).parameters)
    data: dict[str, Any] = {name: table[name] for name in arguments if name in table}
    rest = table.drop(columns=list(data))
    if arguments[0] not in data:
        data[arguments[0]] = rest.squeeze("columns")
    if k is not None:
        if "n_components" not in arguments or isinstance(k, str) or len(k) > 1:
            raise ModelError("With --model, -k must be one number, and `model` must take `n_components`.")
        data["n_components"] = k[0]
    return data
