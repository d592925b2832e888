"""What a report is about."""

from collections.abc import Mapping
from typing import Any, Protocol

import pandas as pd

from bayesmix.result.fit import BaseFit


class Selection(Protocol):
    """As much of the result of `bm.select` as a report reads."""

    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def fits(self) -> Mapping[Any, BaseFit]: ...
    @property
    def reason(self) -> str: ...
    def enumeration(self) -> pd.DataFrame: ...
    def formatted(self) -> pd.DataFrame: ...
