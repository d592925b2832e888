"""A user's program bound to its data: reads new rows as arguments, and writes drawn ones as a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.arguments import argument_labels, as_trained, in_training_order, read_arguments
from bayesmix.data.rows import Rows
from bayesmix.density.base import Variable
from bayesmix.errors import DataError, ModelError, listing
from bayesmix.models.numpyro.program import ProgramTarget
from bayesmix.runtime.numerics import Array


@dataclass(frozen=True)
class ProgramBinding:
    target: ProgramTarget
    variables: dict[str, Variable]
    classes: list[Any]
    description: list[str]
    n_cells: float
    n_rows: int
    factors: tuple[str, ...]  # outside the plate
    required: tuple[str, ...]  # the arguments that new rows must have; the rest of theirs are not read
    settings: dict[str, Any]  # the other arguments that bear on a row's density
    labels: dict[str, tuple[str, ...]]  # of the columns of arguments that came as tables

    @property
    def coords(self) -> dict[str, list[Any]]:
        return {"component": self.classes}

    def require_likelihood(self) -> None:
        """Refuse to maximise a likelihood that may lack one of its terms."""
        if self.factors:
            raise ModelError(
                f"Factor {listing(self.factors)} is outside plate {self.target.plate!r}, so it counts with the prior, "
                "and maximum likelihood would drop it. Use bm.EM(map=True), NUTS or SVI, or give each row its own "
                "term inside the plate."
            )

    def read(self, data: Any) -> Rows:
        trained = self.target.prior_rows
        arrays, options, index = read_arguments(data, [*self.required, *self.settings], list(self.required))
        for name in self.required:
            if name not in arrays or arrays[name].shape[1:] != trained[name].shape[1:]:
                shape = "".join(f", {size}" for size in trained[name].shape[1:]) or ","
                raise DataError(
                    f"{name!r} has shape {np.shape(arrays.get(name, 0))}, and the fit expects (rows{shape})."
                )
        for name, labels in argument_labels(data, self.required[0]).items():
            if name in self.required:
                arrays[name] = in_training_order(arrays[name], labels, self.labels.get(name))
        lengths = {name: len(arrays[name]) for name in self.required}
        if len(set(lengths.values())) > 1:
            raise DataError(f"The arrays differ in length: {lengths}. Give each one entry for each row.")
        n_rows = max(lengths.values())
        for name, value in (arrays | options).items():
            counts_rows = name in options and (value, self.settings.get(name)) == (n_rows, self.n_rows)
            if name in self.settings and not (counts_rows or np.array_equal(value, self.settings[name])):
                raise DataError(
                    f"{name!r} differs from its value in training, which the fit keeps. Leave it out. If it varies "
                    "from row to row, fit again with an array of one entry for each row."
                )
        fields = {
            name: as_trained(name, arrays[name], own) if name in self.required else own[:1].repeat(n_rows, 0)
            for name, own in trained.items()
        }
        return Rows.of(fields, pd.RangeIndex(n_rows) if index is None else index)

    def observations(self, fields: dict[str, Array]) -> dict[str, Array]:
        """Each observed column's cells [N]."""
        table = self.write({name: fields[name] for _, name in self.target.observed})
        return {str(name): cells.to_numpy() for name, cells in table.items()}

    def write(self, fields: dict[str, Array]) -> pd.DataFrame:
        columns: dict[str, Array] = {}
        for name, values in fields.items():
            flat = values.reshape(len(values), -1).T
            columns |= {name: values} if values.ndim == 1 else {f"{name}[{d}]": cells for d, cells in enumerate(flat)}
        return pd.DataFrame(columns)
