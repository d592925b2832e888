"""The result that users hold. `result/` gives it its methods; here it gains those that need `storage/`."""

import os
from typing import Any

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
