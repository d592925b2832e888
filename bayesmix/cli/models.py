"""From flags to the columns, the models and the engine."""

import csv
import inspect
import runpy
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix import families
from bayesmix.data.schema import require_columns
from bayesmix.errors import ModelError, listing
from bayesmix.families.base import FamilySpec
from bayesmix.families.columns import Columns
from bayesmix.fitting.arguments import as_engine
from bayesmix.models.mixture.choice import guess_family
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.numpyro.user import Program, from_numpyro

_CONTINUOUS = "Gaussian", "StudentT", "LogNormal", "Gamma", "Beta", "VonMises"
_DISCRETE = "Bernoulli", "Categorical", "Poisson", "NegativeBinomial", "Binomial", "Multinomial"
FAMILIES: dict[str, type[FamilySpec]] = {name.lower(): getattr(families, name) for name in _CONTINUOUS + _DISCRETE}


def column_list(words: Sequence[str], table: pd.DataFrame) -> list[str]:
    """Names given one by one, or joined by commas. A name that has a comma in it needs no quoting."""
    groups = ([word] if word in table else next(csv.reader([word], skipinitialspace=True)) for word in words)
    names = list(dict.fromkeys(name for group in groups for name in group if name))
    require_columns(table, names)
    return names


def mixtures(k: range | str | None, family_flags: list[str] | None, table: pd.DataFrame) -> list[Mixture]:
    if k is None:
        raise ModelError("Say how many components to fit: -k 3, a range to compare such as -k 1-6, or -k auto.")
    family = _family_of_table(family_flags, table) if family_flags else None
    sizes: Any = [k] if isinstance(k, str) else k
    return [Mixture(size, family) for size in sizes]


def _family_of_table(flags: list[str], table: pd.DataFrame) -> FamilySpec | Columns:
    """Columns that no flag names get the flag without columns, or else the automatic choice."""
    parts = [flag.rpartition("=") for flag in flags]
    general = [_family(name) for columns, _, name in parts if not columns]
    if len(general) > 1:
        raise ModelError("Only one --family may be for all columns. Name the others' columns, as in a,b=poisson.")
    named = [(tuple(column_list([columns], table)), _family(name)) for columns, _, name in parts if columns]
    if not named:
        return general[0]
    rest = tuple(name for name in table if not any(name in columns for columns, _ in named))
    if rest:
        chosen = general[0] if general else guess_family(table[list(rest)])
        named += chosen.blocks if isinstance(chosen, Columns) else [(rest, chosen)]
    return Columns(dict(named))


def _family(flag: str) -> FamilySpec:
    name, _, option = flag.partition(":")
    kind: Any = FAMILIES.get(name.lower().replace("-", "").replace("_", ""))
    if kind is None:
        raise ModelError(f"--family must be one of {listing(FAMILIES, 20)}, not {name!r}.")
    try:
        return kind(int(option) if option.isdigit() else option) if option else kind()
    except TypeError as error:
        raise ModelError(
            f"--family {flag} has an option too many or too few. Write it like poisson, gaussian:diag or binomial:10."
        ) from error


def engine(name: str | None, model: Any, draws: int | None) -> Any:
    chosen: Any = as_engine(name, model)
    if draws is None:
        return chosen
    if "draws" not in {field.name for field in fields(chosen)}:
        raise ModelError(f"--engine {name} gives one point and no draws. Leave out --draws.")
    return replace(chosen, draws=draws)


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
