"""Small tables of text, for the report and the terminal alike."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.result.display import PROB
from bayesmix.result.fit import BaseFit

SURE = 0.995  # prints as 1.00


def least_certain(fit: BaseFit, assignments: pd.DataFrame, table: Any, n_rows: int, n_columns: int) -> pd.DataFrame:
    """The rows least sure of their component, beside their first few cells in `table` if there is one."""
    probability = assignments["probability"].to_numpy()
    positions = np.argsort(probability, kind="stable")[: min(n_rows, int((probability < SURE).sum()))]
    rows = assignments.iloc[positions]
    columns: list[tuple[Any, Any]] = [
        (rows.index.name or "row", [str(label) for label in rows.index]),
        ("component", [str(name) for name in rows["component"]]),
        ("probability", [f"{value:.2f}" for value in rows["probability"]]),
    ]
    if fit.engine.has_posterior:
        ends = zip(rows["lower"], rows["upper"], strict=True)
        columns.append((f"{PROB:.0%} interval", [f"[{lower:.2f}, {upper:.2f}]" for lower, upper in ends]))
    if isinstance(table, pd.DataFrame) and len(table) == len(assignments):
        columns += [(name, list(map(_cell, cells))) for name, cells in table.iloc[positions, :n_columns].items()]
    return pd.concat([pd.Series(cells, name=name, dtype=object) for name, cells in columns], axis=1)


def sizes(assignments: pd.DataFrame, noun: str = "row") -> pd.DataFrame:
    """How many rows each component is given, and how firmly."""
    by_component = assignments.groupby("component")["probability"]
    return pd.DataFrame(
        {
            "component": [str(name) for name in by_component.size().index],
            f"{noun}s": by_component.size().map("{:,}".format).to_numpy(),
            f"share of {noun}s": (by_component.size() / len(assignments)).map("{:.1%}".format).to_numpy(),
            "mean probability": by_component.mean().map("{:.2f}".format).to_numpy(),
        }
    )


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
