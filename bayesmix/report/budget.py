"""How much a report may compute. Budgets count work and never time, so that one fit gives one page."""

import numpy as np

from bayesmix.data.rows import WIDTH
from bayesmix.errors import DataError
from bayesmix.record.record import Record, cached
from bayesmix.summaries.criteria.goodness import GoodnessOfFit, goodness_of_fit, obstacle

_ROW_PASSES = 2e10  # draws x the work of a pass
_FEWEST_DRAWS = 100
_COMPONENT_WORK = 20  # an exponential and its share of a softmax, in multiplications
_BOOTSTRAP = 1.5e8  # tables x the work of a pass
_N_TABLES = 199, 99, 39, 19
MAX_CHECKED_COLUMNS = 150  # beyond which a check of pairs or of a few histograms is too slow, or says too little
_MAX_CELLS_FOR_A_ROW = 20  # in a table of patterns. One that is sparser has little to say
_MAX_SIMULATED_COUNTS = 12  # columns of a Multinomial, which are drawn one after another


def pass_work(record: Record) -> float:
    """Roughly the multiplications in one table of log joints."""
    n_measurements = record.rows.fields[WIDTH].sum() if WIDTH in record.rows.fields else len(record.rows)
    nodes = max((part.n_nodes for part in record.parts), default=1)
    return n_measurements * nodes * float(record.draws.target.size + _COMPONENT_WORK * record.n_components)


def for_row_passes(record: Record) -> Record:
    """The record with as many evenly spaced draws as a pass over its rows can afford."""
    most = max(_FEWEST_DRAWS, int(_ROW_PASSES / pass_work(record)))
    return record if record.n_draws <= most else record.take(np.arange(most) * record.n_draws // most)


def can_simulate(record: Record) -> bool:
    """Whether a few hundred tables can be drawn."""
    if len(record.binding.schema.columns) > MAX_CHECKED_COLUMNS:
        return False
    return all(len(part.columns) <= _MAX_SIMULATED_COUNTS for part in record.parts if part.family.given_total)


def n_simulated_tables(record: Record) -> int:
    """For the p-values of local dependence. 0 if too few to reach 0.05 can be afforded."""
    if not can_simulate(record):
        return 0
    return next((count for count in _N_TABLES if count * pass_work(record) <= _BOOTSTRAP), 0)


def has_patterns(record: Record) -> bool:
    return record.finite and not obstacle(record) and len(record.modelled) > 1


@cached
def goodness(record: Record) -> GoodnessOfFit | None:
    """The test of fit, if the model has one that is worth its cost."""
    n_rows, n_tables = record.rows.weight.sum(), n_simulated_tables(record)
    if not has_patterns(record):
        return None
    if sum(np.log(len(column.scores)) for column in record.binding.schema.columns) > np.log(
        _MAX_CELLS_FOR_A_ROW * n_rows
    ):
        return None
    try:
        return goodness_of_fit(record, None, n_tables)
    except DataError:  # no row is complete
        return None
