"""The container: ArviZ's groups, and a group `bayesmix` with one JSON document and the arrays that it refers to."""

import io
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from bayesmix.errors import BayesmixError, DataError
from bayesmix.runtime import require_memory
from bayesmix.storage.atomic import replacing, require_replaceable
from bayesmix.storage.values import Arrays, Json
from bayesmix.summaries.parameters.arviz_bridge import without_slashes
from bayesmix.text import either

FORMAT = 2
_GROUP = "bayesmix"
_SMALL = 4096  # bytes; compressing less costs more than it saves
_MAX_COMPRESSION = 1100  # zlib can do no better


def write_file(path: Path, groups: dict[str, xr.Dataset], document: Json, arrays: Arrays) -> None:
    own = xr.Dataset({name: (_axes(values), values) for name, values in arrays.items()})
    own["document"] = "byte", np.frombuffer(json.dumps(document, allow_nan=False).encode(), np.uint8)
    groups = {name: _storable(group) for name, group in groups.items()} | {_GROUP: own}
    root = xr.Dataset(attrs={"bayesmix_format": FORMAT, "bayesmix_version": version("bayesmix")})
    encoding = {f"/{name}": _encoding(group) for name, group in groups.items()}
    require_replaceable(path, "a saved fit", _is_saved_fit)
    image = io.BytesIO()  # HDF5 crashes the process when one of its own writes fails, so it never meets the disk
    xr.DataTree.from_dict({"/": root} | groups).to_netcdf(image, engine="h5netcdf", encoding=encoding)
    with replacing(path) as draft:
        draft.write_bytes(image.getbuffer())


def _is_saved_fit(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            with h5py.File(file, "r") as root:
                return "bayesmix_format" in root.attrs
        except OSError:
            return False


def _axes(values: Any) -> list[str]:
    """Named by place and size, so that arrays share them: each takes a kilobyte."""
    return [f"axis_{axis}_of_{size}" for axis, size in enumerate(values.shape)]


def _storable(group: xr.Dataset) -> xr.Dataset:
    """netCDF takes no slash in a name and no NUL in text, and a coordinate must be all of one plain type."""
    for name, axis in list(group.coords.items()):
        if not (isinstance(axis.dtype, np.dtype) and axis.dtype.kind in "iufM"):
            labels = [str(label).replace("\0", "%00") for label in axis.to_index()]
            group = group.assign_coords({name: np.array(labels, object)})
    return without_slashes(group)


def _encoding(group: xr.Dataset) -> dict[Any, dict[str, Any]]:
    """A checksum turns a damaged array into an error, where it would have given wrong numbers."""
    return {
        name: {"fletcher32": True, "zlib": values.nbytes > _SMALL, "complevel": int(values.nbytes > _SMALL)}
        for name, values in group.data_vars.items()
        if values.size and values.ndim
    }


def read_file(path: Path) -> tuple[Json, Arrays]:
    """The document, with the number of its `format`, and the arrays."""
    with path.open("rb") as file:
        try:
            with h5py.File(file, "r") as root:
                number = _read_format(path, root.attrs)
                _require_contained(path, root)
            with xr.open_dataset(file, group=_GROUP, engine="h5netcdf", mask_and_scale=False) as group:
                arrays = Arrays({str(name): values.to_numpy() for name, values in group.data_vars.items()})
            return {"format": number} | json.loads(arrays.pop("document").tobytes()), arrays
        except BayesmixError:
            raise
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise DataError(
                f"{path} is not a saved fit, or it is damaged or cut short. Copy it again, or fit again."
            ) from error


def _read_format(path: Path, attributes: Any) -> int:
    if "bayesmix_format" not in attributes:
        writer = either("fit.save(path)", "`bayesmix fit --out`")
        raise DataError(f"{path} is a netCDF or HDF5 file, but not a saved fit. Fits are written by {writer}.")
    if (number := np.asarray(attributes["bayesmix_format"]).item()) > FORMAT:
        raise DataError(
            f"{path} is in format {number}, from bayesmix {attributes.get('bayesmix_version')}, "
            f"and this release reads formats up to {FORMAT}. Install a newer bayesmix."
        )
    return int(number)


def _require_contained(path: Path, root: Any) -> None:
    """HDF5 lets a small file declare arrays of any size, and lets them stand for the contents of other files."""
    n_bytes = 0

    def member(group: Any, name: str) -> Any:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise KeyError(name)
        return group[name]

    group = member(root, _GROUP)
    for array in (member(group, name) for name in group):
        if not isinstance(array, h5py.Dataset) or array.external or array.is_virtual or array.dtype.kind not in "biuf":
            raise TypeError(array.name)
        n_bytes += array.size if array.is_scale else array.nbytes  # an axis may belong to an array of bytes
    if n_bytes > _MAX_COMPRESSION * path.stat().st_size:
        raise DataError(f"{path} declares {n_bytes / 1e9:,.1f} GB of arrays, which it can't hold. It is damaged.")
    require_memory(n_bytes / 8, f"Loading {path}", "Open it on a machine with more memory.", share=1)
