"""The methods of a fit that assign rows to components."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmix.analysis import assignments
from bayesmix.errors import require_between
from bayesmix.numerics import Array
from bayesmix.result import labelled
from bayesmix.result.core import FitCore
from bayesmix.runtime import require_memory

if TYPE_CHECKING:
    import xarray as xr


class Clustering(FitCore):
    """`data=None` means the training rows. `rows` picks some by position, slice or mask."""

    def predict_proba(self, data: Any = None) -> Array:
        """P(z_n = k | y), averaged over the posterior: [rows, components]."""
        return self._reduce(self._read(data), lambda shares, _: (shares.mean(0).T,))[0]

    def predict(self, data: Any = None) -> Array:
        """Each row's most probable component."""
        return np.array(self._binding.classes)[self.predict_proba(data).argmax(1)]

    def responsibilities(self, data: Any = None, rows: Any = None) -> "xr.DataArray":
        """P(z_n = k | y_n, theta) in every draw, with dims chain, draw, row, component."""
        chosen = self._read(data, rows)
        require_memory(
            2 * len(chosen) * self._permutation.size,
            f"Responsibilities for {len(self._permutation):,} draws of {len(chosen):,} rows",
            "Pass rows= to pick some, or use assignments() or predict_proba(), which work in chunks.",
        )
        (by_row,) = self._reduce(chosen, lambda shares, _: (shares.transpose(2, 0, 1),))
        coords = {"row": labelled.row_labels(chosen.index), "component": self._binding.classes}
        values, dims = {"responsibility": by_row.swapaxes(0, 1)}, {"responsibility": tuple(coords)}
        return labelled.dataset(values, dims, coords, self._draws.shape)["responsibility"]

    def assignments(self, data: Any = None, prob: float = 0.89) -> pd.DataFrame:
        """Each row's component, its probability with a central credible interval, and its entropy in nats.

        The entropy is `overlap`, which more data won't remove, plus `parameter_uncertainty`, which it will.
        """
        require_between("prob", prob, 0, 1)
        rows = self._read(data)
        component, *rest = self._reduce(rows, lambda shares, _: assignments.assess(shares, prob), "Assigning rows")
        columns = np.array(self._binding.classes)[component], *rest
        return pd.DataFrame(dict(zip(assignments.COLUMNS, columns, strict=True)), rows.index)
