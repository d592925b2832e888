"""A Mixture that has met its data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.backends import traced
from bayesmix.backends.tracing import from_shapes
from bayesmix.data.domains import BINARY, LEVEL, REAL, Domain
from bayesmix.data.groups import totals
from bayesmix.data.links import LinkedRows
from bayesmix.data.rows import SUBJECT, UNLABELLED, WIDTH, Rows, numbers_in_row
from bayesmix.data.schema import COVARIATES
from bayesmix.data.screen.base import Input
from bayesmix.data.table import Table
from bayesmix.density.base import Variable, constrain, priors_at
from bayesmix.errors import ModelError
from bayesmix.families.base import FamilySpec
from bayesmix.families.columns import Columns
from bayesmix.models.binding import Binding, Observed
from bayesmix.models.mixture.checks import check_subjects, check_support, check_truncation
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.inputs import table_inputs
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.remarks import ordinal_hint
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.models.mixture.weights import CONCENTRATION, NEXT, Weights
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import listing


@from_shapes
def _reported_shapes(target: MixtureTarget) -> list[dict[str, tuple[int, ...]]]:
    """Of one component's values, in each part."""

    def ones(_name: str, prior: Any, _bijection: Any) -> Any:
        return jnp.ones(prior.shape())

    params = target.visit(ones)
    return [{name: own.shape[1:] for name, own in part.each(part.report_one, params).items()} for part in target.parts]


@dataclass(frozen=True)
class MixtureBinding(Binding):
    target: MixtureTarget
    written: Sequence[Choice] = ()  # `choices`, before any were split among known groups
    group: int | None = None  # the known group that it is cut down to

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(part for part in self.target.parts if self.group is None or part.group in (None, self.group))

    def in_group(self, group: int) -> Self:
        return replace(self, group=group, choices=[own for own in self.choices if own.group in (None, group)])

    @property
    def weights(self) -> Weights:
        return self.target.weights

    @property
    def chosen_priors(self) -> dict[str, str]:
        chosen = (
            {} if self.weights.is_default or self.weights.formulas else {"log_pi": "pi", CONCENTRATION: "concentration"}
        )
        for choice, part in zip(self.choices, self.parts, strict=True):
            if choice.family.all_priors:
                chosen |= {part.prefix + name: part.prefix + name for name in part.family.priors}
        return chosen

    @cached_property
    def lower_levels(self) -> list[str]:
        blank = traced(constrain)(self.target, np.full(self.target.size, np.nan))[0]
        priors = traced(priors_at)(self.target, blank)[0]
        return [name for name, prior in priors.items() if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(prior))]

    @property
    def family(self) -> FamilySpec | Columns:
        """Of like components, as it would be written."""
        first = self.written[0]
        return Columns({choice.columns: choice.family for choice in self.written}) if first.prefix else first.family

    def columns(self, rows: Rows) -> list[Observed]:
        domains: dict[int, Domain] = {}
        for part in self.parts:
            for position in part.columns:
                # Beside a point mass, a continuous component decides what the column is.
                if position not in domains or part.family.domain.continuous:
                    domains[position] = part.family.domain
        modelled = [
            Observed(column.name, "y", d, domains[d], column.levels or ((0, 1) if domains[d] == BINARY else None))
            for d, column in enumerate(self.schema.columns)
        ]
        return modelled + [
            Observed(column.name, COVARIATES, d, LEVEL if column.levels else REAL, column.levels, modelled=False)
            for d, column in enumerate(self.schema.covariates)
            if column.name not in self.schema.names
        ]

    def hints(self, rows: Rows, guessed: bool) -> list[str]:
        return ordinal_hint(self.schema, self.table, rows.fields["y"], self.choices, guessed)

    def inputs(self, rows: Rows) -> list[Input]:
        return table_inputs(self.schema, self.parts, self.counted_table(rows))

    def read_screened(self, data: Any, training: Rows) -> Rows:
        return self._read_table(self.new_table(data))

    def read(self, data: Any) -> Rows:
        return self._read_table(self.schema.align(data))

    def read_covariates(self, data: Any) -> Rows:
        table = self.new_table(data)
        absent = [name for name in self.schema.names if not sparse.issparse(table) and name not in table]
        return self._read_table(table.assign(**dict.fromkeys(absent, np.nan)) if absent else table)

    def _read_table(self, table: Table) -> Rows:
        """From a table that has the training names."""
        rows, subjects = self.schema.measurements(table), self.schema.subjects(table)
        pairs = zip(self.choices, self.parts, strict=True)
        check_support(rows, self.schema.names, [(c.family, part.columns, c.components) for c, part in pairs])
        check_truncation(rows, subjects, self.parts, self.schema)
        if subjects is None:
            return self._linked(rows, table)
        check_subjects(rows, subjects, self.parts, self.schema)
        return subjects.gather(rows.fields)

    def _linked(self, rows: Rows, table: Table) -> Rows:
        if isinstance(rows := self.schema.linked(rows, table), LinkedRows):
            what = f"The {rows.n_steps:,} waves that these rows span"
            require_memory(
                rows.n_steps * (numbers_in_row(rows.fields) + self.target.coupling.n_entries),
                what,
                "Check their times.",
            )
        return rows

    def write(self, fields: Params) -> pd.DataFrame:
        if both := [column.name for column in self.schema.covariates if column.name in self.schema.names]:
            raise ModelError(
                f"Column {listing(both)} is both modelled and a covariate, so whole rows can't be drawn at once. "
                "Use predict_response at values of your choice."
            )
        return self.schema.write(fields)

    @property
    def observed_fields(self) -> list[str]:
        return ["y", *(field for bins in self.schema.bins.values() for field in bins.fields)]

    def blank_rows(self, rows: Rows, count: int) -> Params:
        """A value that is put in has neither an error nor a bin."""
        first = rows.take(np.arange(1)).fields
        others = {
            name: field[:1].repeat(count, 0) for name, field in first.items() if name not in ("y", SUBJECT, WIDTH)
        }
        others |= {field: np.zeros((count, 1)) for errors in self.schema.errors for field in errors.fields}
        for bins in self.schema.bins.values():
            others |= {
                field: np.full((count, 1), end) for field, end in zip(bins.fields, (-np.inf, np.inf), strict=True)
            }
        return {"y": np.full((count, first["y"].shape[1]), np.nan), **others}

    def from_report(self, reported: Params) -> Params:
        shaped = {name: self._shaped(name, value) for name, value in reported.items()}
        pi = shaped.get("pi", np.full(len(self.classes), 1 / len(self.classes)))
        for name, own in shaped.items():
            dims = self.weights.dims.get(name, ())
            are_shares = dims and not any(dim.endswith("term") for dim in dims)
            if are_shares and ((own < 0).any() or not np.allclose(own.sum(int(NEXT in dims)), 1, 0, 1e-6)):
                raise ModelError(f"{name} must be probabilities that sum to 1, not {own.tolist()}.")
        try:
            return self.target.from_report(shaped | {"pi": pi})
        except KeyError as error:
            raise ModelError(
                f"params lacks {error}. Give every parameter, or none to draw them from the prior."
            ) from error

    def _shaped(self, name: str, value: Array) -> Array:
        """A short array gives its leading axes, so `sigma=[1, 2]` is one sd for each component."""
        dims = self.variables[name].dims
        if not set(dims) <= set(self.coords):
            return value
        shape = tuple(len(self.coords[dim]) for dim in dims)
        if value.ndim > len(shape) or any(size not in (1, n) for size, n in zip(value.shape, shape, strict=False)):
            raise ModelError(f"{name!r} must have shape {shape}, for {listing(dims)}, not {value.shape}.")
        return np.broadcast_to(value.reshape(value.shape + (1,) * (len(shape) - value.ndim)), shape)

    def observations(self, fields: Params) -> Params:
        return dict(zip(self.schema.names, np.moveaxis(fields["y"], -1, 0), strict=True))

    def without_blanks(self, rows: Rows) -> Rows:
        """A blank row has neither a cell nor a label. A total of 0 that is taken as given is no cell."""
        y = rows.fields["y"]
        given_total = [part for part in self.parts if part.family.given_total]
        if sparse.issparse(y):
            informative = np.ravel(y.sum(1)) > 0 if given_total else np.ones(len(rows), bool)
        else:
            cells = ~np.isnan(y)
            for part in given_total:
                cells[..., np.array(part.columns)] = part.cells(y) > 0
            informative = totals(cells.any(1), rows.fields) > 0
        informative |= rows.label != UNLABELLED
        if informative.all() or not rows.weight[informative].any():
            return rows
        return replace(rows, weight=rows.weight * informative)

    def largest_cell(self, rows: Rows) -> tuple[str, float] | None:
        if sparse.issparse(rows.fields["y"]):
            return None
        cells = np.concatenate([rows.fields[name] for name in ("y", COVARIATES) if name in rows.fields], -1)
        sizes = np.nan_to_num(np.abs(cells)).max(0)
        return (*self.schema.columns, *self.schema.covariates)[sizes.argmax()].name, sizes.max()

    @property
    def n_cells(self) -> float:
        links, by = self.schema.links, self.schema.by
        waves = links and links.waves
        others = {column.name for column in self.schema.covariates} - {by and by.name, waves and waves.name}
        if others or self.groups is not None or (links and not waves):
            return math.inf
        n_cells = math.prod(part.n_cells for part in self.parts if 0 in part.components and not part.group)
        with np.errstate(over="ignore"):
            n_series = np.float64(n_cells) ** (self.table[waves.name].nunique() if waves else 1)
        return 1 + (n_series - 1) * max(len(self.schema.known_groups), 1)

    @property
    def description(self) -> list[str]:
        def line(choice: Choice) -> str:
            some = len(choice.components) < len(self.classes)
            where = f", in component {listing(self.classes[k] for k in choice.components)}" if some else ""
            by = f", in each group of {self.schema.by.name!r}" if self.schema.by and choice.group is not None else ""
            return f"{choice.family!r} for {listing(choice.columns)}{where}{by}"

        return [*(line(choice) for choice in self.choices if not choice.group), *self.remarks]

    def _component_dim(self, part: Part) -> str:
        return "component" if len(part.components) == len(self.classes) else f"{part.prefix}component"

    @cached_property
    def coords(self) -> dict[str, list[Any]]:
        coords = (
            {"component": self.classes} | self.weights.coords | ({NEXT: self.classes} if self.target.linked else {})
        )
        for part in self.target.parts:
            own = part.family.coords(tuple(self.schema.columns[column] for column in part.columns))
            coords |= part.named({"feature_2": own["feature"], **own})
            coords[self._component_dim(part)] = [self.classes[k] for k in part.components]
        return coords

    @cached_property
    def variables(self) -> dict[str, Variable]:
        everyone = tuple(range(len(self.classes)))
        variables = {
            name: Variable(dims, 0, everyone) if dims[0] == "component" else Variable(dims)
            for name, dims in self.weights.dims.items()
        }
        for part, shapes in zip(self.target.parts, _reported_shapes(self.target), strict=True):
            for name, shape in shapes.items():
                dims = part.family.dims.get(name, ("feature", "feature_2")[: len(shape)])
                if name not in part.family.dims and set(shape) - {len(part.columns)}:
                    dims = tuple(f"{name}_dim_{axis}" for axis in range(1, 1 + len(shape)))
                dims = (self._component_dim(part), *(part.prefix + dim for dim in dims))
                variables[part.prefix + name] = Variable(dims, 0, part.components)
        if self.weights.learned:
            variables[self.target.concentration_name] = variables["pi"]
        return variables
