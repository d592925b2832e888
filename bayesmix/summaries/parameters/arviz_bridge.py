"""The one module that knows how ArviZ 0.x and 1.x differ. ArviZ is slow to import, so it loads on use."""

import warnings
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr


def is_old() -> bool:
    return version("arviz").startswith("0.")


def to_idata(groups: dict[str, "xr.Dataset"]) -> Any:
    """An InferenceData for ArviZ 0.x, and a DataTree for 1.x."""
    if not is_old():
        import xarray as xr

        return xr.DataTree.from_dict({name: without_slashes(group) for name, group in groups.items()})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # its notice of the 1.x rewrite, which we already support
        import arviz
    return arviz.InferenceData(**groups)


def without_slashes(group: "xr.Dataset") -> "xr.Dataset":
    """A DataTree and a netCDF file read a slash in a name as a path, so it is written %2F."""
    names = map(str, {*group.variables, *group.dims})
    return group.rename({name: name.replace("/", "%2F") for name in names if "/" in name})
