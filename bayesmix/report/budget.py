"""How much a report may compute. Budgets count work and never time, so that one fit gives one page."""

from dataclasses import replace

import numpy as np

from bayesmix.data.groups import PRESENT
from bayesmix.families.multinomial import Multinomial
from bayesmix.result.record import Record

_ROW_PASSES = 2e10  # draws x the work of a pass
_FEWEST_DRAWS = 100
_COMPONENT_WORK = 20  # an exponential and its share of a softmax, in multiplications
_BOOTSTRAP = 1.5e8  # tables x the work of a pass
_N_TABLES = 199, 99, 39, 19
MAX_CHECKED_COLUMNS = 150  # beyond which a check of pairs or of a few histograms is too slow, or says too little
_MAX_SIMULATED_COUNTS = 12  # columns of a Multinomial, which are drawn one after another


def pass_work(record: Record) -> float:
    """Roughly the multiplications in one table of log joints."""
    n_measurements = record.rows.fields[PRESENT].size if PRESENT in record.rows.fields else len(record.rows)
    return n_measurements * float(record.draws.target.size + _COMPONENT_WORK * record.n_components)


def for_row_passes(record: Record) -> Record:
    """The record with as many evenly spaced draws as a pass over its rows can afford."""
    most = max(_FEWEST_DRAWS, int(_ROW_PASSES / pass_work(record)))
    if record.n_draws <= most:
        return record
    kept = np.arange(most) * record.n_draws // most
    params = {name: values[kept][None] for name, values in record.draws.flat.items()}
    stats = {name: values.ravel()[kept][None] for name, values in record.draws.stats.items()}
    return replace(
        record, draws=replace(record.draws, params=params, stats=stats), permutation=record.permutation[kept]
    )


def can_simulate(record: Record) -> bool:
    """Whether a few hundred tables can be drawn."""
    if record.mixture is not None and len(record.mixture.schema.columns) > MAX_CHECKED_COLUMNS:
        return False
    return all(
        len(part.columns) <= _MAX_SIMULATED_COUNTS for part in record.parts if isinstance(part.family, Multinomial)
    )


def n_simulated_tables(record: Record) -> int:
    """For the p-values of local dependence. 0 if too few to reach 0.05 can be afforded."""
    if not can_simulate(record):
        return 0
    return next((count for count in _N_TABLES if count * pass_work(record) <= _BOOTSTRAP), 0)
