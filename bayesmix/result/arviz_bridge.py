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

        return xr.DataTree.from_dict(groups)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # its notice of the 1.x rewrite, which we already support
        import arviz
    return arviz.InferenceData(**groups)


def summarise(draws: "xr.Dataset", prob: float, chains: bool) -> pd.DataFrame:
    """ArviZ's summary, unrounded. Convergence columns are for Markov chains alone."""
    import arviz_stats

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a constant entry has no R-hat
        table = arviz_stats.summary(
            draws, kind="all" if chains else "stats", ci_prob=prob, ci_kind="eti", round_to="none"
        )
    return pd.DataFrame(table)
