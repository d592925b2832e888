"""The least certain rows as text, for the report and the terminal alike."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.record.record import Record
from bayesmix.summaries.parameters.display import PROB
from bayesmix.text import percent

SURE = 0.995  # prints as 1.00


def least_certain(
    record: Record, assignments: pd.DataFrame, table: Any, n_rows: int, n_columns: int, prob: float = PROB
) -> pd.DataFrame:
    """The rows least sure of their component, beside their first few cells in `table` if there is one."""
    probability = assignments["probability"].to_numpy()
    positions = np.argsort(probability, kind="stable")[: min(n_rows, int((probability < SURE).sum()))]
    rows = assignments.iloc[positions]
    columns: list[tuple[Any, Any]] = [
        (rows.index.name or "row", [str(label) for label in rows.index]),
        ("component", [str(name) for name in rows["component"]]),
        ("probability", [f"{value:.2f}" for value in rows["probability"]]),
    ]
    if record.engine.has_posterior:
        ends = zip(rows["lower"], rows["upper"], strict=True)
        columns.append((f"{percent(prob)} interval", [f"[{lower:.2f}, {upper:.2f}]" for lower, upper in ends]))
    if isinstance(table, pd.DataFrame) and len(table) == len(assignments):
        columns += [(name, list(map(_cell, cells))) for name, cells in table.iloc[positions, :n_columns].items()]
    return pd.concat([pd.Series(cells, name=name, dtype=object) for name, cells in columns], axis=1)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
