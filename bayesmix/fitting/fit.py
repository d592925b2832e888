"""The result that users hold. `result/` gives it its methods; here it gains those that write files."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayesmix import report
from bayesmix.result.distal import Distal
from bayesmix.result.fit import BaseFit


class Fit(BaseFit):
    """The result of `bm.fit`: the relabelled posterior, its diagnostics, and all that follows from it.

    Print it for an overview.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
    >>> fit.diagnostics.ok, np.bincount(fit.predict())
    (True, array([175,  97]))
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file that `bm.load` and ArviZ open. It holds the training columns that the model uses.

        Parameters
        ----------
        path : path
            A file that is there already is replaced whole or not at all.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.save("geyser.nc")
        """
        from bayesmix import storage  # xarray and h5py are slow to import

        storage.write(self.record, path)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        outcomes: Mapping[str, Distal] | None = None,
        predictors: pd.DataFrame | None = None,
        table: pd.DataFrame | None = None,
        prob: float = 0.89,
    ) -> None:
        """Write one HTML page to send to a co-author: the verdict, the classes, their checks, and the methods.

        Parameters
        ----------
        path : path
            A file that is there already is replaced whole or not at all.
        title : str, optional
            The page's heading.
        outcomes : dict, optional
            Results of `distal`, each under its heading.
        predictors : DataFrame, optional
            The result of `predictors`.
        table : DataFrame, optional
            Cells to show beside the least certain rows, with a line for each training row. By default they are from the
            model's first columns.
        prob : float, default 0.89
            The mass of the central intervals. Outcomes and predictors keep their own.

        Examples
        --------
        >>> birds = bm.datasets.penguins()
        >>> fit = bm.fit(bm.Mixture(2), birds[["flipper_length_mm"]], "em", progress=False)
        >>> fit.report("penguins.html", outcomes={"Body mass": fit.distal(birds["body_mass_g"])})
        """
        report.write(path, self, title=title, outcomes=outcomes, predictors=predictors, table=table, prob=prob)


def load(path: str | os.PathLike[str], model: Any = None) -> Fit:
    """Read a saved fit. No code in the file is run.

    Parameters
    ----------
    path : path
        A file from `Fit.save`.
    model : optional
        The model, where it has your own family or program, since a file holds no code.

    Returns
    -------
    Fit
        The fit as it was saved.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
    >>> fit.save("geyser.nc")
    >>> bm.load("geyser.nc").model
    Mixture(2)
    """
    from bayesmix import storage

    return Fit(storage.read(path, model))
