"""LOO and WAIC of many rows from a random few, by the difference estimator.

    elpd = mean_s log p(y | theta_s) + sum_n (elpd_n - mean_s log p(y_n | theta_s))

The engine has recorded the first term on all rows. The second is about -p / 2 however many rows there are,
so a sample estimates it closely (Magnusson, Andersen, Jonasson and Vehtari 2020).
"""

from dataclasses import replace

import numpy as np

from bayesmix.analysis.criteria import Elpd, total
from bayesmix.data.rows import Rows
from bayesmix.errors import require_count
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array

_MAX_SCORED_WHOLE = 100_000
_DEFAULT_SIZE = 10_000


def choose(record: Record, size: int | None, seed: int) -> Rows | None:
    """The rows to score, or None for all. Fits to the same data get the same rows from one seed."""
    units, n_units = record.rows.units, _n_units(record)
    if size is None:
        size = n_units if n_units <= _MAX_SCORED_WHOLE else _DEFAULT_SIZE
    else:
        require_count("subsample", size, 100)
    if size >= n_units == len(units):
        return None
    counted = np.flatnonzero(record.counted.units.weight)
    return units.take(np.sort(np.random.default_rng(seed).choice(counted, min(size, len(counted)), replace=False)))


def _n_units(record: Record) -> int:
    return record.n_rows if record.full_data else len(record.rows.units)


def expand(record: Record, rows: Rows, of_sample: Elpd) -> Elpd:
    """The estimate for all rows, from that for the sample `rows`."""
    weight = rows.weight * record.counted.units.weight.sum() / rows.weight.sum()
    mean_log_likelihood: Array = record.reduce(rows, lambda _, values: (values.mean(0),))[0]
    totals = record.draws.stats["total_log_likelihood"].ravel()
    known = totals[~np.isnan(totals)]  # SVI scores only some of its draws on all rows
    gap = of_sample.elpd_i - mean_log_likelihood
    variance = (1 - len(rows) / _n_units(record)) * ((weight * (gap - np.average(gap, weights=weight))) ** 2).sum()
    variance += (1 - len(known) / len(totals)) * known.var() / len(known)
    offset = known.mean() - total(mean_log_likelihood, weight)
    return replace(of_sample, weight=weight, offset=float(offset), subsampling_se=float(np.sqrt(variance)))
