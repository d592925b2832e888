"""What the user says of each row beside its cells: its weight, and its class where that is known."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.align import Roster, align
from bayesmix.data.column import distinct
from bayesmix.data.rows import UNLABELLED
from bayesmix.data.screen.weights import require_countable
from bayesmix.data.table import as_column, as_table
from bayesmix.errors import DataError
from bayesmix.findings import Blank
from bayesmix.runtime.numerics import Array
from bayesmix.text import LABELS, SAMPLE_WEIGHT, either, listing, row_listing


def per_row(name: str, values: Any, roster: Roster, complete: bool = True) -> pd.Series:
    """One column of values as a Series with a line for each of the roster's rows. `name` is for messages."""
    cells, labelled = as_column(values, name), isinstance(values, pd.Series)
    matched = align(as_table(cells), roster, name, labelled=labelled, columns=[cells.name], complete=complete)
    return matched.iloc[:, 0]


def read_weights(values: Any, roster: Roster) -> Array:
    cells = per_row("sample_weight", values, roster)
    weight = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := ~(np.isfinite(weight) & (weight >= 0))).any():
        raise DataError(
            f"{SAMPLE_WEIGHT} must be a finite number from 0 up, and is not in {roster.noun} "
            f"{row_listing(cells.index[bad])}."
        )
    if not weight.any():
        raise DataError(f"{SAMPLE_WEIGHT} is 0 in every row. Give some rows a positive weight.")
    require_countable(weight)
    return weight


def known_labels(values: Any, roster: Roster, name: str = "labels") -> pd.Series:
    """Each row's class, with a gap where it is unknown. scikit-learn marks that by -1."""
    cells = as_column(values, name).astype(object)
    known = cells.isin(distinct(cells))
    # Beside +1 and gaps, -1 can only be the other class.
    signed = not known.all() and set(distinct(cells)) == {-1, 1}
    cells = cells.where(known if signed else known & (cells != UNLABELLED))
    return per_row(name, cells if isinstance(values, pd.Series) else cells.to_numpy(), roster, complete=False)


def read_labels(values: Any, roster: Roster, n_components: int, name: str = "labels") -> tuple[Array, list[Any]]:
    """Codes [N], with UNLABELLED where the class is unknown, and the classes' names."""
    return coded(known_labels(values, roster, name), n_components, LABELS if name == "labels" else name)


def coded(labels: pd.Series, n_components: int, argument: str = LABELS) -> tuple[Array, list[Any]]:
    """As `read_labels`, from `known_labels`."""
    codes, classes = pd.factorize(labels.astype(object), sort=True)
    names = [int(name) if isinstance(name, float) and name.is_integer() else name for name in classes.tolist()]
    if len(names) > n_components:
        raise DataError(
            f"{argument} has {len(names)} classes, {listing(names)}, for {n_components} components. Raise "
            f"{either('K', '-k')}, or if one of them means that the class is unknown, {Blank.text}."
        )
    return codes.astype(np.int32), names


def name_classes(known: list[Any], n_components: int) -> list[Any]:
    """Known classes keep their names, and the others are numbered."""
    if all(type(name) is int for name in known):
        return [*known, *(k for k in range(2 * n_components) if k not in known)][:n_components]
    if len(known) == n_components:
        return known
    return [*map(str, known), *(f"other {k}" for k in range(len(known), n_components))]
