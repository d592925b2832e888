"""A user's program bound to its data: reads new rows as arguments, and writes drawn ones as a table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.backends import traced
from bayesmix.data import screen
from bayesmix.data.arguments import argument_labels, as_trained, in_training_order, read_arguments
from bayesmix.data.domains import BINARY, COUNT, REAL
from bayesmix.data.rows import Rows
from bayesmix.data.screen.base import Input
from bayesmix.density.base import Variable
from bayesmix.errors import DataError, ModelError
from bayesmix.findings import Blank, Finding, warn_of
from bayesmix.findings.remedies import POSTERIOR_MODE
from bayesmix.models.binding import Binding, Observed
from bayesmix.models.numpyro.program import ProgramTarget
from bayesmix.models.numpyro.ranges import RangeCheck
from bayesmix.runtime import computing
from bayesmix.runtime.numerics import Params, Tensor
from bayesmix.text import listing


@traced
def _table(target: ProgramTarget, u: Tensor, fields: Params) -> Tensor:
    return target.log_joint(target.constrain(u)[0], fields)


@dataclass(frozen=True, kw_only=True)
class ProgramBinding(Binding):
    target: ProgramTarget
    sites: dict[str, Variable]
    n_answers: float  # how many different rows its observed sites can produce
    n_rows: int
    required: tuple[str, ...]  # the arguments that new rows must have; the rest of theirs are not read
    settings: dict[str, Any]  # the other arguments that bear on a row's density
    labels: dict[str, tuple[str, ...]]  # of the columns of arguments that came as tables
    ranges: RangeCheck

    @property
    def variables(self) -> dict[str, Variable]:
        return self.sites

    @property
    def n_cells(self) -> float:
        return self.n_answers

    @property
    def observed_fields(self) -> list[str]:
        return list(dict.fromkeys(argument for _, argument in self.target.observed))

    def columns(self, rows: Rows) -> list[Observed]:
        columns = []
        for field, values in rows.fields.items():
            for position, cells in enumerate(values.reshape(len(values), -1).T):
                name = field if values.ndim == 1 else f"{field}[{position}]"
                levels = (0, 1) if BINARY.contains(cells).all() else None
                domain = BINARY if levels else COUNT if values.dtype.kind == "i" and cells.min() >= 0 else REAL
                columns.append(Observed(name, field, position, domain, levels, field in self.observed_fields))
        return sorted(columns, key=lambda column: not column.modelled)

    def require_fit(self, rows: Rows, uses_prior: bool) -> None:
        """No index or observed category may be out of range, and a likelihood may not lack one of its terms."""
        self.ranges.require(self.target, rows, training=True)
        if self.target.factors and not uses_prior:
            raise ModelError(
                f"Factor {listing(self.target.factors)} is outside plate {self.target.plate!r}, so it counts with the "
                f"prior, and maximum likelihood would drop it. Use {POSTERIOR_MODE.text}, NUTS or SVI, or give each "
                f"row its own term inside the plate."
            )

    def inputs(self, rows: Rows) -> list[Input]:
        return self._columns_to_screen(rows.positive, screen.signs)

    def read_screened(self, data: Any, training: Rows) -> Rows:
        rows = self.read(data)
        signs = partial(screen.signs_in_new_rows, training=partial(screen.arguments, training))
        warn_of(signs(self._columns_to_screen(rows, signs)))
        return rows

    def _columns_to_screen(self, rows: Rows, signs: Callable[[list[Input]], Iterable[Finding]]) -> list[Input]:
        """A value that looks like a code is expected if the program masks it."""
        inputs, places = screen.arguments(rows), {column.name: column for column in self.columns(rows)}
        blanks = [sign.remedy for sign in signs(inputs) if isinstance(sign.remedy, Blank)]
        suspects: dict[str, Any] = {name: values for blank in blanks for name, values in blank.values.items()}
        masked = {name: values for name, values in suspects.items() if self._ignores(rows, places[name], values)}
        return [replace(column, expected=masked.get(column.name, ())) for column in inputs]

    def _ignores(self, rows: Rows, column: Observed, values: tuple[float, ...]) -> bool:
        """Whether the rows that hold these values in a column have the same log joints with an ordinary value there."""
        cells = column.cells(rows.fields)
        held = np.isin(cells, values)
        fields = rows.take(np.flatnonzero(held)).fields
        changed = fields[column.field].copy()
        changed.reshape(len(changed), -1)[:, column.position] = cells[held.argmin()]
        u = np.random.default_rng(0).normal(size=self.target.size) / 3
        with computing():
            before, after = (_table(self.target, u, one) for one in (fields, fields | {column.field: changed}))
        return np.array_equal(before, after)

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
        rows = Rows.of(fields, pd.RangeIndex(n_rows) if index is None or len(index) != n_rows else index)
        with computing():
            self.ranges.require(self.target, rows, training=False)
        return rows

    def observations(self, fields: Params) -> Params:
        table = self.write({name: fields[name] for name in self.observed_fields})
        return {str(name): cells.to_numpy() for name, cells in table.items()}

    def write(self, fields: Params) -> pd.DataFrame:
        columns: Params = {}
        for name, values in fields.items():
            flat = values.reshape(len(values), -1).T
            columns |= {name: values} if values.ndim == 1 else {f"{name}[{d}]": cells for d, cells in enumerate(flat)}
        return pd.DataFrame(columns)
