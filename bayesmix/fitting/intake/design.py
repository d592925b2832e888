"""Take a survey's design out of the table, so that the model meets only its own columns."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bayesmix.analysis.curvature import MAX_PARAMETERS
from bayesmix.analysis.diagnostics import Finding
from bayesmix.data.formula import parse
from bayesmix.data.groups import Subjects
from bayesmix.data.sources import as_source
from bayesmix.data.survey import Sampling, Survey, survey_weights
from bayesmix.data.table import as_table
from bayesmix.engines.base import Engine
from bayesmix.errors import ModelError, TooLargeError
from bayesmix.families.columns import Columns
from bayesmix.families.regression import Regression
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.spec import Mixture

_MIN_DEGREES_OF_FREEDOM = 10  # with fewer, a normal 89% interval covers under 86%


def without_design(model: Any, data: Any, survey: Any, groups: str | None) -> tuple[pd.DataFrame, pd.DataFrame, Any]:
    """The whole table, the same without the columns that only the design uses, and the rows' weights."""
    if not isinstance(survey, Survey):
        raise ModelError(f'survey must be a design such as bm.Survey("weight", clusters="school"), not {survey!r}.')
    if not isinstance(model, Mixture) or model.n_components == "auto":
        raise ModelError("survey= needs a bm.Mixture with a fixed K. Compare several with bm.select(..., survey=).")
    source = as_source(data)
    table = as_table(source.load("A survey's rows must all be in memory.") if source else data)
    weight = survey_weights(survey, table)
    named = {groups, *_named_columns(model, list(table.columns))}
    return table, table.drop(columns=[name for name in survey.columns if name not in named]), weight


def _named_columns(model: Mixture, names: list[str]) -> Iterator[str]:
    """Those of the table's columns that the model may ask for by name."""
    kinds = model.family if isinstance(model.family, tuple) else [model.family]
    if any(isinstance(kind, Columns | Regression) for kind in kinds):
        yield from names  # such a model uses only what it names, and may name columns by position
    for formula in model.weights.formulas.values() if model.weights else ():
        yield from parse(formula).columns


def read_sampling(survey: Survey, table: pd.DataFrame, binding: MixtureBinding, engine: Engine) -> Sampling:
    if engine.has_posterior and binding.target.size > MAX_PARAMETERS:
        raise TooLargeError(
            f"The model has {binding.target.size:,} parameters, and a design's correction is made for at most "
            f"{MAX_PARAMETERS:,}. Use fewer components or columns."
        )
    return Sampling.of(survey, table, None if binding.groups is None else Subjects.of(table[binding.groups]))


def doubts_about_design(sampling: Sampling | None) -> Iterator[Finding]:
    if sampling is not None and sampling.degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM:
        yield Finding(
            "design",
            f"The design has only {sampling.degrees_of_freedom} degree(s) of freedom (sampling units less strata), "
            "so its variances are rough and intervals are too narrow. Check the columns of strata and clusters.",
        )
