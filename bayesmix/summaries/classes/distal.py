"""Distal outcomes: how the classes differ in a variable that played no part in finding them."""

import html
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis.auxiliary import class_means
from bayesmix.analysis.estimates import wald_test
from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY, LEVEL
from bayesmix.data.kinds import guess_domains
from bayesmix.data.survey import covariance_of_total
from bayesmix.data.table import as_table
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import DataError, ModelError, warn
from bayesmix.record import external
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import uncertainty
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.summaries.notebook import for_notebook
from bayesmix.text import FEWER_COMPONENTS, listing

_MAX_LEVELS = 50  # each is a mean for every class
_MIN_ROWS = 5  # with an outcome, in each class


@dataclass(frozen=True, repr=False, eq=False)
class Distal:
    """The result of `Fit.distal`.

    Attributes
    ----------
    means : DataFrame
        `mean`, `sd`, `lower` and `upper` for each component. For a yes/no outcome the mean is the probability of the
        second level, and a categorical outcome has a row for each component and level.
    differences : DataFrame
        The same for each `component` less each earlier one, `versus`, with `p_positive`.
    p_value : float
        Of Wald's test that all classes have the same mean.
    n_rows : int
        How many rows have the outcome.
    description : str
        What was estimated, and how.
    """

    means: pd.DataFrame
    differences: pd.DataFrame
    p_value: float
    n_rows: int
    description: str

    def _caption(self) -> str:
        return f"{self.description} Wald test of no difference: p = {self.p_value:.2g}."

    def __repr__(self) -> str:
        return f"{self._caption()}\n\n{self.means.to_string(float_format='{:.3g}'.format)}"

    def _repr_html_(self) -> str:
        table = self.means.to_html(escape=True, border=0, float_format="{:.3g}".format)
        return for_notebook(f"<p>{html.escape(self._caption())}</p>", table)


def distal(record: Record, outcome: Any, data: Any, prob: float) -> Distal:
    external.require_classes(record, "A distal outcome")
    cells = external.outcome_cells(record, outcome, data)
    column, y = _encode(record, cells)
    suspect = external.screened(as_table(cells)[record.rows.weight > 0], [column])
    weight = record.rows.weight * ~np.isnan(y[:, 0])
    y, covariances = np.nan_to_num(y), list[Array]()

    def means(scorer: Scorer) -> Array:
        found = []
        for responsibilities in external.each_draw(scorer, record.rows):
            estimate, influence = class_means(
                responsibilities, responsibilities if assigned is None else assigned, y, weight
            )
            found.append(estimate)
            if assigned is None or not covariances:
                covariances.append(covariance_of_total(influence, weight, record.sampling))
        return np.array(found)

    with record.computing():
        probabilities = record.scorer.thinned(external.MAX_DRAWS).responsibilities(record.rows).mean(1)
        assigned = None if record.engine.has_posterior else np.eye(record.n_components)[probabilities.argmax(1)]
        _require_rows(record, weight @ (probabilities if assigned is None else assigned), column.name)
        estimates = uncertainty(record).thinned(external.MAX_DRAWS).of(means)
    estimates = estimates.with_noise(np.array(covariances), generator(record.seed, Purpose.AUXILIARY))

    later, earlier = np.array([pair[::-1] for pair in itertools.combinations(range(record.n_components), 2)]).T
    contrasts = np.eye(record.n_components)[later] - np.eye(record.n_components)[earlier]
    differences = estimates.times(np.kron(contrasts, np.eye(y.shape[1])))
    classes = pd.Index(record.classes)
    levels = column.levels if y.shape[1] > 1 else None
    table = estimates.table(prob)[["mean", "sd", "lower", "upper"]].set_axis(_index(levels, component=classes))
    if column.yes_no or column.levels:  # the correction can overshoot where a class has next to none
        table = table.clip(0, 1)
    pairs = _index(levels, component=classes[later], versus=classes[earlier])
    n_rows = int(np.count_nonzero(weight))
    what = f"Mean of {column.name!r}" if column.levels is None else f"Probability of each level of {column.name!r}"
    if column.levels and levels is None:
        what = f"Probability that {column.name!r} is {column.levels[1]!r}"
    how = "draw by draw" if assigned is None else "by BCH"
    description = (
        f"{what}, from the {n_rows:,} of {len(weight):,} {record.noun}s that have it, corrected for classification "
        f"error {how}, with {prob:.0%} intervals."
    )
    description += " The outcome's values are in doubt: see the warning." if suspect else ""
    return Distal(table, differences.table(prob).set_axis(pairs), wald_test(differences), n_rows, description)


def _encode(record: Record, cells: pd.Series) -> tuple[Column, Array]:
    """[N, 1] for numbers and yes/no answers, and [N, levels] of indicators for categories."""
    if cells.name in record.binding.schema.names:
        raise ModelError(
            f"Column {cells.name!r} was clustered on, so it is no distal outcome. profiles() describes it; or fit "
            "again without it."
        )
    if cells.nunique() < 2:
        raise DataError(f"The outcome {cells.name!r} has no two different values. Check the column and its index.")
    domain = guess_domains(cells.to_frame())[str(cells.name)]
    if domain is LEVEL and pd.api.types.is_numeric_dtype(cells):  # two numbers, whose mean is in their own units
        return Column(str(cells.name)), cells.to_numpy(float, na_value=np.nan)[:, None]
    column = Column.learn(cells, domain)
    codes = column.encode(cells)[:, None]
    if domain is BINARY or len(column.levels or ()) <= 2:
        return column, codes
    if len(column.levels or ()) > _MAX_LEVELS:
        raise DataError(f"The outcome {cells.name!r} has over {_MAX_LEVELS} levels. Merge the rare ones.")
    return column, np.where(np.isnan(codes), np.nan, codes == np.arange(len(column.levels or ())))


def _require_rows(record: Record, counts: Array, name: str) -> None:
    classes = np.array(record.classes)
    if (counts < 0.5).any():
        raise DataError(
            f"Component {listing(classes[counts < 0.5])} has no {record.noun} with the outcome {name!r}, so its mean "
            f"can't be estimated. Use {FEWER_COMPONENTS}."
        )
    if (counts < _MIN_ROWS).any():
        warn(
            f"Component {listing(classes[counts < _MIN_ROWS])} has under {_MIN_ROWS} {record.noun}s with the outcome "
            f"{name!r}, so its interval is too narrow. Don't read it, or use {FEWER_COMPONENTS}."
        )


def _index(levels: tuple[Any, ...] | None, **classes: pd.Index) -> pd.Index:
    keys = pd.DataFrame(classes)
    if levels is not None:
        keys = keys.merge(pd.DataFrame({"level": levels}), how="cross")
    return keys.set_index(list(keys.columns)).index
