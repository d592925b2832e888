"""Take a survey's design out of the table, so that the model meets only its own columns."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bayesmix.data.groups import Subjects
from bayesmix.data.loading import loaded
from bayesmix.data.survey import Sampling, Survey, survey_weights
from bayesmix.data.table import as_table
from bayesmix.engines.base import Engine
from bayesmix.engines.curvature import MAX_PARAMETERS
from bayesmix.errors import ModelError, TooLargeError
from bayesmix.families.columns import Columns
from bayesmix.families.regression import Regression
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.spec import Mixture
from bayesmix.text import FEWER_COMPONENTS, SELECT


def without_design(model: Any, data: Any, survey: Any, groups: str | None) -> tuple[pd.DataFrame, pd.DataFrame, Any]:
    """The whole table, the same without the columns that only the design uses, and the rows' weights."""
    if not isinstance(survey, Survey):
        raise ModelError(f'survey must be a design such as bm.Survey("weight", clusters="school"), not {survey!r}.')
    if not isinstance(model, Mixture) or model.n_components == "auto":
        raise ModelError(f"A survey needs a bm.Mixture with a fixed K. Compare several with {SELECT}.")
    table = as_table(loaded(data, "A survey's rows must all be in memory."))
    weight = survey_weights(survey, table)
    named = {groups, *_named_columns(model, list(table.columns))}
    return table, table.drop(columns=[name for name in survey.columns if name not in named]), weight


def _named_columns(model: Mixture, names: list[str]) -> Iterator[str]:
    """Those of the table's columns that the model may ask for by name."""
    kinds = model.family if isinstance(model.family, tuple) else [model.family]
    if any(isinstance(kind, Columns | Regression) for kind in kinds):
        yield from names  # such a model uses only what it names, and may name columns by position
    yield from model.weights.columns if model.weights else ()
    yield from [model.by] if model.by else ()


def read_sampling(survey: Survey, table: pd.DataFrame, binding: Binding, engine: Engine) -> Sampling:
    if engine.has_posterior and binding.target.size > MAX_PARAMETERS:
        raise TooLargeError(
            f"The model has {binding.target.size:,} parameters, and a design's correction is made for at most "
            f"{MAX_PARAMETERS:,}. Use {FEWER_COMPONENTS} or fewer columns."
        )
    return Sampling.of(survey, table, None if binding.groups is None else Subjects.of(table[binding.groups]))
