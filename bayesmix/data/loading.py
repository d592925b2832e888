"""Data that is given as a path, brought into memory."""

from typing import Any

import numpy as np

from bayesmix.data.sources import as_source


def loaded(data: Any, remedy: str) -> Any:
    """`data` itself, unless it is a file. `remedy` is for one that is too large."""
    if isinstance(data, np.ndarray) or (source := as_source(data)) is None:
        return data
    table = source.load(remedy)
    return table if source.named else table.to_numpy()
