"""Rows that add nothing to the likelihood, and so must count in no criterion and no finding."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.density.base import Binding
from bayesmix.families.multinomial import Multinomial
from bayesmix.models.mixture.binding import MixtureBinding


def without_blanks(binding: Binding, rows: Rows) -> Rows:
    """The same rows, with weight 0 where one has neither a cell nor a label. A Multinomial total of 0 is no cell."""
    if not isinstance(binding, MixtureBinding):
        return rows
    y = rows.fields["y"]
    given_total = [part for part in binding.target.parts if isinstance(part.family, Multinomial)]
    if sparse.issparse(y):
        telling = np.ravel(y.sum(1)) > 0 if given_total else np.ones(len(rows), bool)
    else:
        cells = ~np.isnan(y)
        for part in given_total:
            cells[..., np.array(part.columns)] = part.cells(y) > 0
        telling = cells.reshape(len(y), -1).any(1)
    telling |= rows.label != UNLABELLED
    return rows if telling.all() or not rows.weight[telling].any() else replace(rows, weight=rows.weight * telling)
