"""The result that users hold. `result/` gives it its methods; here it gains those that need `storage/`."""

import os
from typing import Any

from bayesmix.result.fit import BaseFit


class Fit(BaseFit):
    """The result of `bm.fit`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file that `bm.load` and ArviZ open. It holds the training columns that the model uses."""
        from bayesmix import storage  # xarray and h5py are slow to import

        storage.write(self.record, path)


def load(path: str | os.PathLike[str], model: Any = None) -> Fit:
    """Read a saved fit. No code in the file is run."""
    from bayesmix import storage

    return Fit(storage.read(path, model))
