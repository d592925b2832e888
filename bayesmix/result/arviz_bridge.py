"""The one module that knows how ArviZ 0.x and 1.x differ. ArviZ is slow to import, so it loads on use."""

import warnings
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    import xarray as xr


def to_idata(groups: dict[str, "xr.Dataset"]) -> Any:
    """An InferenceData for ArviZ 0.x, and a DataTree for 1.x."""
    if not version("arviz").startswith("0."):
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


def summarise(draws: "xr.Dataset", prob: float, chains: bool) -> pd.DataFrame:
    """ArviZ's summary, unrounded. Convergence columns are for Markov chains alone."""
    import arviz_stats

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a constant entry has no R-hat
        table = arviz_stats.summary(
            without_slashes(draws), kind="all" if chains else "stats", ci_prob=prob, ci_kind="eti", round_to="none"
        )
    slashed = [str(name) for name in draws.data_vars if "/" in str(name)]

    def restored(entry: str) -> str:
        name = max((name for name in slashed if entry.startswith(name.replace("/", "%2F"))), key=len, default="")
        return entry.replace("%2F", "/", name.count("/"))

    return pd.DataFrame(table).rename(index=restored)
