"""`from_numpyro`: the user's own program as a model."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesmix.data.align import Roster
from bayesmix.data.annotations import name_classes, read_labels, read_weights
from bayesmix.data.arguments import argument_labels, read_arguments
from bayesmix.data.rows import UNLABELLED, Rows, require_rows
from bayesmix.data.table import has_index
from bayesmix.density.base import Variable
from bayesmix.errors import DataWarning, ModelError, warn
from bayesmix.models.numpyro import symmetry
from bayesmix.models.numpyro.binding import ProgramBinding
from bayesmix.models.numpyro.guards import Probe
from bayesmix.models.numpyro.outline import Structure, read_structure
from bayesmix.models.numpyro.ranges import RangeCheck
from bayesmix.models.numpyro.rows import Verified, verify
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array
from bayesmix.text import SAMPLE_WEIGHT, listing

_COPIES_OF_PARAMETERS = 16  # the start search holds at least this many


@dataclass(frozen=True, repr=False)
class Program:
    """A user's NumPyro program as a model. `from_numpyro` makes one."""

    fn: Callable[..., Any]
    assignment: str = "z"
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)

    def __repr__(self) -> str:
        inner = getattr(self.fn, "func", self.fn)  # of a functools.partial
        return f"from_numpyro({getattr(inner, '__name__', type(inner).__name__)})"

    def _bind(
        self, data: Any, sample_weight: Any = None, labels: Any = None, groups: str | None = None
    ) -> tuple[ProgramBinding, Rows]:
        if groups is not None:
            raise ModelError(
                "groups= is for bm.Mixture. In your own program, put z in a plate over subjects, and pass arrays of "
                "[subjects, measurements] with a mask for the padding."
            )
        arrays, options, index = read_arguments(data, *self._arguments(data))
        structure = read_structure(self.fn, self.assignment, arrays, options)
        _require_room(structure, None if index is None or isinstance(data, Mapping) else len(index))
        verified = verify(self.fn, structure, arrays, options)
        target, rows, outline, probe = verified
        rows = rows if index is None or len(index) != len(rows) else replace(rows, index=index)
        roster = Roster(rows.index, labelled=rows.index is index and has_index(data))
        if sample_weight is not None:
            rows = replace(rows, weight=read_weights(sample_weight, roster))
            if unweighted := [name for name in structure.factors if outline.outside[name] & set(rows.fields)]:
                raise ModelError(
                    f"Factor {listing(unweighted)} reads the rows from outside plate {target.plate!r}, where "
                    f"{SAMPLE_WEIGHT} can't reach it. Move it inside."
                )
        axes = symmetry.component_axes(probe, self._declared_axes(probe))
        alike, classes = symmetry.exchangeable(probe, axes), probe.block.values.tolist()
        description = _describe(verified, structure, symmetric=len(alike) < target.n_components)
        if labels is not None:
            rows, classes, pinned = _labelled(
                rows, read_labels(labels, roster, len(classes)), classes, symmetric=len(alike) == 1
            )
            alike = [*([k] for k in pinned), *([k for k in group if k not in pinned] for group in alike)]
        require_rows(rows.distinct, target.n_components)

        everyone = tuple(range(target.n_components))
        variables = {
            name: Variable(self._dims(name, value.ndim, axes.get(name)), axes.get(name), everyone)
            for name, value in probe.params.items()
        }
        read = set().union(*outline.reads.values())
        settings = {name: array for name, array in target.constants.items() if name in read}
        binding = ProgramBinding(
            target=target.replace(
                exchangeable=tuple(tuple(group) for group in alike if group),
                axes=tuple(axes.items()),
                factors=structure.factors,
            ),
            sites=variables,
            classes=classes,
            remarks=description,
            n_answers=math.inf if len(rows.fields) > len(target.observed) else structure.n_cells,
            n_rows=len(rows),
            required=tuple(name for name in rows.fields if name in read) or tuple(rows.fields),
            settings=settings | dict(target.options),
            labels=argument_labels(data, next(iter(arrays))),
            labelled=roster.labelled,
            ranges=RangeCheck.of(target, probe.u, rows),
        )
        return binding, rows

    def _arguments(self, data: Any) -> tuple[list[str], list[str]]:
        """The names that the program is given where the data has them, and those that it can't do without."""
        parameters = inspect.signature(self.fn).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        accepted = [p.name for p in named]
        others = [name for name in data if name not in accepted] if isinstance(data, Mapping) else []
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            accepted += others
        elif ignored := [name for name in others if np.isscalar(data[name])]:
            warn(f"The program has no argument {listing(ignored)}. It takes {listing(accepted, 12)}.", DataWarning)
        if not accepted:
            raise ModelError("The program names no arguments. Let it take its data as arguments, as in model(y).")
        return accepted, [p.name for p in named if p.default is p.empty]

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


def _require_room(structure: Structure, n_table_rows: int | None) -> None:
    plate = structure.plate
    if n_table_rows not in (None, plate.size):
        raise ModelError(
            f"Plate {plate.name!r} has size {plate.size:,}, and the table has {n_table_rows:,} rows. Take the "
            "plate's size from the data, or pass a dict of arrays that have one entry for each of its members."
        )
    require_memory(
        _COPIES_OF_PARAMETERS * structure.size + structure.n_components**2,
        f"Fitting {structure.size:,} parameters in {structure.n_components:,} components",
        "Make the program smaller.",
        share=0.5,
    )


def _describe(verified: Verified, structure: Structure, symmetric: bool) -> list[str]:
    n_components, names = structure.n_components, listing(verified.rows.fields)
    lines = [f"{n_components} components, with {structure.assignment!r} summed out, for {names}"]
    if not symmetric and n_components > 1:
        lines.append("The program is not symmetric in its components, so they keep its order.")
    if structure.factors:
        lines.append(f"Factor {listing(structure.factors)} counts with the prior, and not in any row's score.")
    return lines


def _labelled(
    rows: Rows, labels: tuple[Array, list[Any]], values: list[Any], symmetric: bool
) -> tuple[Rows, list[Any], list[int]]:
    """The rows with their labels, the names of the components, and the components that labels pin.

    Where components have roles, a label that is a value of z means that value.
    """
    codes, known = labels
    if not symmetric and all(name in values for name in known):
        pinned = [values.index(name) for name in known]
        return replace(rows, label=np.array([*pinned, UNLABELLED], np.int32)[codes]), values, pinned
    if not symmetric:
        warn(
            f"The program's components have roles, and labels {listing(known)} are taken to mean z = "
            f"{listing(values[: len(known)])} in that order. To choose, label the rows with the values of z.",
            DataWarning,
        )
    return replace(rows, label=codes), name_classes(known, len(values)), list(range(len(known)))


def from_numpyro(
    fn: Callable[..., Any], assignment: str = "z", dims: Mapping[str, Sequence[str]] | None = None
) -> Program:
    """Use your own NumPyro program as a model. Its discrete site is summed out for you.

    Write the model hierarchically, with that site in a plate over the rows. Fit it to a DataFrame or a dict whose
    keys name the function's arguments, by NUTS, SVI or EM.

    Parameters
    ----------
    fn : callable
        The program.
    assignment : str, default "z"
        The name of the site that gives each row its component.
    dims : dict of str to list of str, optional
        Names for the axes of sites, as in `{"mu": ["component", "feature"]}`. Those called "component" are
        relabelled, as are any others in which the program proves symmetric.

    Returns
    -------
    Program
        A model for `fit`, `select` and `simulate`.

    Examples
    --------
    >>> import numpyro
    >>> import numpyro.distributions as dist
    >>> def model(waiting):
    ...     pi = numpyro.sample("pi", dist.Dirichlet(np.ones(2)))
    ...     mu = numpyro.sample("mu", dist.Normal(70, 30).expand([2]))
    ...     with numpyro.plate("row", len(waiting)):
    ...         z = numpyro.sample("z", dist.Categorical(pi))
    ...         numpyro.sample("obs", dist.Normal(mu[z], 6), obs=waiting)
    >>> fit = bm.fit(bm.from_numpyro(model), bm.datasets.faithful(), "em")
    >>> fit.posterior["mu"].values.squeeze().round(0)
    array([80., 55.])
    """
    if not callable(fn):
        raise ModelError(f"from_numpyro takes the program itself, a function, not {fn!r}.")
    return Program(fn, assignment, {name: (d,) if isinstance(d, str) else tuple(d) for name, d in (dims or {}).items()})
