"""`from_numpyro`: the user's own program as a model, and its binding to data."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers

from bayesmix.data.arguments import read_arguments
from bayesmix.data.rows import Rows, name_classes, read_labels, read_weights, require_rows
from bayesmix.errors import DataError, ModelError, listing
from bayesmix.models.numpyro.guards import N_PROBE_ROWS, Probe, any_value, check_sites, derived_sites
from bayesmix.models.numpyro.program import ProgramTarget, in_plate
from bayesmix.numerics import Array
from bayesmix.target.base import Variable


@dataclass(frozen=True)
class ProgramBinding:
    target: ProgramTarget
    variables: dict[str, Variable]
    classes: list[Any]
    description: list[str]
    n_cells: float

    @property
    def coords(self) -> dict[str, list[Any]]:
        return {"component": self.classes}

    def read(self, data: Any) -> Rows:
        wanted = self.target.prior_rows
        arrays, _, index = read_arguments(data, list(wanted), list(wanted))
        for name, like in wanted.items():
            if name not in arrays or arrays[name].shape[1:] != like.shape[1:]:
                raise DataError(f"{name!r} must be an array with one entry of shape {like.shape[1:]} for each row.")
        lengths = {name: len(array) for name, array in arrays.items()}
        if len(set(lengths.values())) > 1:
            raise DataError(f"The arrays differ in length: {lengths}. Give each one entry for each row.")
        return Rows.of(arrays, pd.RangeIndex(max(lengths.values())) if index is None else index)

    def write(self, fields: dict[str, Array]) -> pd.DataFrame:
        columns: dict[str, Array] = {}
        for name, values in fields.items():
            flat = values.reshape(len(values), -1).T
            columns |= {name: values} if values.ndim == 1 else {f"{name}[{d}]": cells for d, cells in enumerate(flat)}
        return pd.DataFrame(columns)


@dataclass(frozen=True, repr=False)
class Program:
    """What `from_numpyro` returns."""

    fn: Callable[..., Any]
    assignment: str = "z"
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)

    def __repr__(self) -> str:
        return f"from_numpyro({getattr(self.fn, '__name__', None) or getattr(self.fn, 'func', self.fn).__name__})"

    def _bind(self, data: Any, sample_weight: Any = None, labels: Any = None) -> tuple[ProgramBinding, Rows]:
        accepted = inspect.signature(self.fn).parameters
        named = [name for name, p in accepted.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = [name for name in named if accepted[name].default is inspect.Parameter.empty]
        arrays, options, index = read_arguments(data, named, required)
        target, rows, n_cells = self._read_structure(arrays, options, index)
        if sample_weight is not None:
            rows = replace(rows, weight=read_weights(sample_weight, rows.index))
        known: list[Any] = []
        if labels is not None:
            codes, known = read_labels(labels, rows.index, target.n_components)
            rows = replace(rows, label=codes)
        require_rows(rows.distinct, target.n_components)

        probe = _verified_probe(target, rows)
        axes = probe.find_component_axes(self._declared_axes(probe))
        groups = [[k for k in group if k >= len(known)] for group in probe.exchangeable(axes)]
        exchangeable = (*((k,) for k in range(len(known))), *(tuple(group) for group in groups if group))
        target = probe.target.replace(exchangeable=exchangeable)
        few = {name: values[:1] for name, values in rows.fields.items()}
        if not probe.prior_reads_rows(few):
            target = target.replace(prior_rows=few)

        everyone = tuple(range(target.n_components))
        variables = {
            name: Variable(self._dims(name, value.ndim, axes.get(name)), axes.get(name), everyone)
            for name, value in probe.params.items()
        }
        description = [
            f"{target.n_components} components, with {self.assignment!r} summed out, for {listing(rows.fields)}"
        ]
        if len(exchangeable) == target.n_components > 1:
            description.append("The program is not symmetric in its components, so they keep its order.")
        classes = name_classes(known, target.n_components)
        return ProgramBinding(target, variables, classes, description, n_cells), rows

    def _read_structure(
        self, arrays: dict[str, Array], options: dict[str, Any], index: pd.Index | None
    ) -> tuple[ProgramTarget, Rows, float]:
        """One abstract run finds the plate, K and the observed sites without compiling anything."""
        found: dict[str, Any] = {}

        def run(arrays: dict[str, Array]) -> None:
            program = handlers.seed(handlers.substitute(self.fn, substitute_fn=any_value), 0)
            trace = handlers.trace(program).get_trace(**arrays, **options)
            plate = found["plate"] = check_sites(trace, self.assignment)
            found["n_components"] = len(trace[self.assignment]["fn"].enumerate_support(expand=False))
            sites = [site for site in trace.values() if site.get("is_observed") and in_plate(site, plate.name)]
            found["observed"] = tuple((s["name"], n) for s in sites for n, a in arrays.items() if s["value"] is a)
            found["n_cells"] = float(np.prod([_n_outcomes(site["fn"], plate.size) for site in sites]))

        try:
            jax.eval_shape(run, arrays)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ModelError(
                "The program needs the value of an array while it is being compiled. Use jax.numpy in place of "
                f"NumPy, float() and `if`, or pass such values in as scalars. JAX says: {str(error).splitlines()[0]}"
            ) from error
        plate = found["plate"]
        fields = {name: array for name, array in arrays.items() if len(array) == plate.size}
        if not fields:
            raise DataError(f"Plate {plate.name!r} has size {plate.size}, and no array in the data has that length.")
        row_counts = tuple(name for name, value in options.items() if type(value) is int and value == plate.size)
        target = ProgramTarget().replace(
            fn=self.fn,
            assignment=self.assignment,
            n_components=found["n_components"],
            plate=plate.name,
            plate_dim=plate.dim,
            options=tuple(item for item in options.items() if item[0] not in row_counts),
            row_counts=row_counts,
            constants={name: array for name, array in arrays.items() if name not in fields},
            prior_rows=fields,
            observed=found["observed"],
            derived=(),
            scalar_z=False,
        )
        has_covariates = len(fields) > len(found["observed"])
        rows = Rows.of(fields, pd.RangeIndex(plate.size) if index is None else index)
        return target, rows, np.inf if has_covariates else found["n_cells"]

    def _declared_axes(self, probe: Probe) -> dict[str, int | None]:
        unknown = [name for name in self.dims if name not in probe.params]
        if unknown:
            raise ModelError(
                f"dims names {listing(unknown)}, and the program's parameters are {listing(probe.params, 12)}."
            )
        axes: dict[str, int | None] = {}
        for name, dims in self.dims.items():
            shape = probe.params[name].shape
            axis = axes[name] = list(dims).index("component") if "component" in dims else None
            if len(dims) > len(shape) or (axis is not None and shape[axis] != probe.target.n_components):
                raise ModelError(
                    f"dims gives {name!r} the axes {list(dims)}, but it has shape {shape} and there are "
                    f"{probe.target.n_components} components."
                )
        return axes

    def _dims(self, name: str, n_axes: int, component_axis: int | None) -> tuple[str, ...]:
        given = tuple(self.dims.get(name, ()))
        rest = ("component" if axis == component_axis else f"{name}_dim_{axis}" for axis in range(len(given), n_axes))
        return (*given, *rest)


def _n_outcomes(fn: Any, n_rows: int) -> float:
    """How many values one row of an observed site can take."""
    base = fn
    while hasattr(base, "base_dist"):
        base = base.base_dist
    if not type(base).__name__.startswith(("Bernoulli", "Categorical")):
        return np.inf
    return float(len(base.enumerate_support(expand=False))) ** min(np.prod(fn.shape()) / n_rows, 64)


def _verified_probe(target: ProgramTarget, rows: Rows) -> Probe:
    try:
        target = target.replace(derived=derived_sites(target, rows.fields))
    except (ValueError, TypeError) as error:
        raise ModelError(
            f"The program fails on {N_PROBE_ROWS} of the rows: {error}\nIt runs on one block of rows at a time, so "
            f"take the size of plate {target.plate!r} from the data, and pass every per-row array as an argument."
        ) from error
    size = sum(target.site_sizes().values())
    target = target.replace(size=size, n_free=size)
    try:
        probe = Probe(target.replace(scalar_z=True), rows)
        fast = probe.table_matches_program()
    except (ValueError, TypeError, IndexError):  # the program treats z as a vector, as in z[:, None]
        fast = False
    probe = probe if fast else Probe(target, rows)
    probe.check_rows_are_independent()
    return probe


def from_numpyro(
    fn: Callable[..., Any], assignment: str = "z", dims: Mapping[str, Sequence[str]] | None = None
) -> Program:
    """Use your own hierarchical NumPyro program as a model. Its site `assignment` is summed out for you.

    The data is a DataFrame or a dict whose keys name `fn`'s arguments. `dims` names the axes of
    sites, as in `{"mu": ["component", "feature"]}`; those called "component" are relabelled.
    """
    if not callable(fn):
        raise ModelError(f"from_numpyro takes the program itself, a function, not {fn!r}.")
    return Program(fn, assignment, {name: (d,) if isinstance(d, str) else tuple(d) for name, d in (dims or {}).items()})
