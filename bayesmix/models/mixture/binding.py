"""A Mixture that has met its data."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.groups import GATE
from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.data.schema import COVARIATES, Schema
from bayesmix.data.table import Table
from bayesmix.density.base import Binding, Variable
from bayesmix.errors import ModelError, listing
from bayesmix.families.multinomial import Multinomial
from bayesmix.models.mixture.checks import check_subjects, check_support
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.runtime import tracing
from bayesmix.runtime.numerics import Array


@dataclass(frozen=True)
class MixtureBinding:
    target: MixtureTarget
    schema: Schema
    choices: list[Choice]
    classes: list[Any]
    remarks: list[str]
    table: Table  # the training data as it was given

    @property
    def groups(self) -> str | None:
        """The column that names each measurement's subject."""
        return self.schema.groups

    def read(self, data: Any) -> Rows:
        table = self.schema.align(data)
        rows, subjects = self.schema.measurements(table), self.schema.subjects(table)
        pairs = zip(self.choices, self.target.parts, strict=True)
        check_support(rows, self.schema.names, [(c.family, part.columns, c.components) for c, part in pairs])
        if subjects is None:
            return rows
        check_subjects(rows, subjects, self.target.parts, self.schema.names)
        return subjects.gather(rows.fields)

    def write(self, fields: dict[str, Array]) -> pd.DataFrame:
        if both := [column.name for column in self.schema.covariates if column.name in self.schema.names]:
            raise ModelError(
                f"Column {listing(both)} is both modelled and a covariate, so whole rows can't be drawn at once. "
                "Use predict_response at values of your choice."
            )
        return self.schema.write(fields)

    def observations(self, fields: dict[str, Array]) -> dict[str, Array]:
        """Each modelled column's cells [N] or [subjects, T], with levels as codes and NaN for gaps."""
        return dict(zip(self.schema.names, np.moveaxis(fields["y"], -1, 0), strict=True))

    def without_blanks(self, rows: Rows) -> Rows:
        """The same rows, with weight 0 for those that add nothing to the likelihood and so must count nowhere.

        Such a row has neither a cell nor a label. A Multinomial total of 0 is no cell.
        """
        y = rows.fields["y"]
        given_total = [part for part in self.target.parts if isinstance(part.family, Multinomial)]
        if sparse.issparse(y):
            informative = np.ravel(y.sum(1)) > 0 if given_total else np.ones(len(rows), bool)
        else:
            cells = ~np.isnan(y)
            for part in given_total:
                cells[..., np.array(part.columns)] = part.cells(y) > 0
            informative = cells.reshape(len(y), -1).any(1)
        informative |= rows.label != UNLABELLED
        if informative.all() or not rows.weight[informative].any():
            return rows
        return replace(rows, weight=rows.weight * informative)

    def largest_cell(self, rows: Rows) -> tuple[str, float] | None:
        """The column and size of the largest cell or covariate. None for a sparse matrix."""
        if sparse.issparse(rows.fields["y"]):
            return None
        cells = np.concatenate([rows.fields[name] for name in ("y", COVARIATES) if name in rows.fields], -1)
        sizes = np.nan_to_num(np.abs(cells)).reshape(-1, cells.shape[-1]).max(0)
        return (*self.schema.columns, *self.schema.covariates)[sizes.argmax()].name, sizes.max()

    @property
    def n_cells(self) -> float:
        if self.schema.covariates or self.groups is not None:
            return math.inf
        return math.prod(part.family.n_cells() for part in self.target.parts if 0 in part.components)

    @property
    def description(self) -> list[str]:
        def line(choice: Choice) -> str:
            some = len(choice.components) < len(self.classes)
            where = f", in component {listing(self.classes[k] for k in choice.components)}" if some else ""
            return f"{choice.family!r} for {listing(choice.columns)}{where}"

        return [*map(line, self.choices), *self.remarks]

    def _component_dim(self, part: Part) -> str:
        return "component" if len(part.components) == len(self.classes) else f"{part.prefix}component"

    @cached_property
    def coords(self) -> dict[str, list[Any]]:
        coords = {"component": self.classes}
        if GATE in self.schema.designs:
            coords["gate_term"] = self.schema.designs[GATE].names
        for part in self.target.parts:
            own = part.family.coords(tuple(self.schema.columns[column] for column in part.columns))
            coords |= part.named({"feature_2": own["feature"], **own})
            coords[self._component_dim(part)] = [self.classes[k] for k in part.components]
        return coords

    @cached_property
    def variables(self) -> dict[str, Variable]:
        def report(target: MixtureTarget, u: Array) -> Any:
            params = target.constrain(u)[0]
            for part in target.parts:
                for name, value in part.each(part.family.report, params).items():
                    dims = part.family.dims.get(name, ("feature", "feature_2")[: value.ndim - 1])
                    dims = (self._component_dim(part), *(part.prefix + dim for dim in dims))
                    variables[part.prefix + name] = Variable(dims, 0, part.components)

        variables = {"pi": Variable(("component",), 0, tuple(range(len(self.classes))))}
        if GATE in self.schema.designs:
            variables["gate"] = variables["pi"]._replace(dims=("component", "gate_term"))
        with tracing:
            jax.eval_shape(report, self.target, np.zeros(self.target.size))
        return variables


def as_mixture(binding: Binding) -> MixtureBinding | None:
    """The binding, if it has a schema and families. That of a user's program has neither."""
    return binding if isinstance(binding, MixtureBinding) else None
