"""Which of a program's arguments follow its rows.

A length or an integer that equals the number of rows only makes an argument a candidate. A choice among the
candidates stands once blocks that are cut by it get the densities that the program gives to the whole.
"""

import graphlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.data.rows import Rows
from bayesmix.errors import BayesmixError, DataError, ModelError
from bayesmix.models.numpyro.guards import Probe
from bayesmix.models.numpyro.outline import Outline, Structure, read_outline
from bayesmix.models.numpyro.program import ProgramTarget
from bayesmix.runtime.numerics import Params
from bayesmix.text import listing

_PROBE_SIZES = (37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83)
_MAX_CHOICES, _MAX_AMBIGUOUS_CHOICES = 64, 1024
_MAX_PAIRED_ROWS = 3000  # an array of rows by rows is then 72 MB
_SHAPE_ERRORS = ValueError, TypeError, IndexError, AssertionError


class Verified(NamedTuple):
    target: ProgramTarget
    rows: Rows
    outline: Outline
    probe: Probe


def verify(fn: Callable[..., Any], structure: Structure, arrays: Params, options: dict[str, Any]) -> Verified:
    """The first choice of per-row arguments that reproduces the program. If none does, raise the first one's fault."""
    plate = structure.plate
    long = [name for name, array in arrays.items() if len(array) == plate.size]
    counts = [name for name, value in options.items() if type(value) is int and value == plate.size]
    if not long:
        raise DataError(
            f"Plate {plate.name!r} has size {plate.size:,}, and the arrays have shapes "
            f"{ {name: array.shape for name, array in arrays.items()} }. Put the rows on the first axis."
        )
    shapes = *structure.latents.values(), *(array.shape[1:] for array in arrays.values())
    sizes = {structure.n_components, *itertools.chain(*shapes)}
    ambiguous = plate.size in sizes  # then any of the arrays may be about components or columns instead
    taken = [*sizes, *map(len, arrays.values()), *options.values()]
    n_probed = next((size for size in _PROBE_SIZES if size not in taken), _PROBE_SIZES[-1])
    picked = np.resize(np.random.default_rng(0).permutation(plate.size), n_probed)

    def outlined(names: list[str], row_counts: list[str]) -> tuple[ProgramTarget, Outline]:
        target = ProgramTarget().replace(
            fn=fn,
            assignment=structure.assignment,
            n_components=structure.n_components,
            size=structure.size,
            n_free=structure.size,
            plate=plate.name,
            plate_dim=plate.dim,
            options=tuple(item for item in options.items() if item[0] not in row_counts),
            row_counts=tuple(row_counts),
            constants={name: array for name, array in arrays.items() if name not in names},
            prior_rows={name: arrays[name][picked] for name in names},
        )
        outline = read_outline(target, structure, target.prior_rows)
        return target.replace(derived=outline.derived, fingerprint=outline.fingerprint), outline

    crashes: list[Exception] = []
    mismatches: list[BayesmixError] = []
    limit = _MAX_AMBIGUOUS_CHOICES if ambiguous else _MAX_CHOICES
    for names, row_counts in itertools.islice(_choices(long, counts), limit):
        try:
            target, outline = outlined(names, row_counts)
        except _SHAPE_ERRORS as error:
            crashes.append(error)
            continue
        if plate.size in outline.batch_sizes and not ambiguous and mismatches:
            continue  # every row meets all rows of an array that was left whole: shapes [N, 1] and [N] by mistake
        try:
            rows = Rows.of({name: arrays[name] for name in names}, pd.RangeIndex(plate.size))
            return _compared(target, structure, outline, rows)
        except ModelError as error:
            mismatches.append(error)
    if mismatches:
        raise mismatches[0]
    raise ModelError(
        f"The program fails on {len(picked)} of the rows: {crashes[0]}\nIt runs on one block of rows at a time, so "
        f"take the size of plate {plate.name!r} from the data, and pass every per-row array as an argument."
    ) from crashes[0]


def _choices(long: list[str], counts: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Arrays to cut and integers to change. Most such arrays follow the rows, and most such integers need not."""
    for n_exceptions in range(len(long) + len(counts) + 1):
        for exceptions in itertools.combinations([*counts, *long], n_exceptions):
            if names := [name for name in long if name not in exceptions]:
                yield names, [name for name in counts if name in exceptions]


def _compared(target: ProgramTarget, structure: Structure, outline: Outline, rows: Rows) -> Verified:
    try:
        probe = Probe(target.replace(scalar_z=True), structure)
        fast = probe.table_matches_program()
    except _SHAPE_ERRORS:  # the program treats z as a vector, as in z[:, None]
        fast = False
    probe = probe if fast else Probe(target.replace(scalar_z=False), structure)
    probe.check_rows_are_independent()
    if outline.pairs_rows and len(rows) > _MAX_PAIRED_ROWS:
        raise ModelError(
            f"The program makes an array of {len(rows):,} by {len(rows):,} rows. Look for shapes [N, 1] and [N] "
            "that broadcast together, or compute that array's summary outside the program."
        )
    target = probe.compare_with_whole(rows, outline)
    return Verified(target.replace(**_how_to_draw(target, outline)), rows, outline, probe)


def _how_to_draw(target: ProgramTarget, outline: Outline) -> dict[str, Any]:
    """The target's `n_passes`, or `undrawable` if sampling the observed sites would not give the arguments."""
    if outline.factors:
        return {"undrawable": f"factor {listing(outline.factors)} changes their density, and has no sampler."}
    owners = {argument: site for site, argument in target.observed}
    if altered := [site for site in outline.observes if site not in owners.values()]:
        return {
            "undrawable": f"site {listing(altered)} does not observe an argument of its own as it is, so a draw "
            "can't be turned back into data. Transform or split the data first, and pass each site its own array."
        }
    parents = {
        site: {target.assignment, *(owners[name] for name in names if name in owners)} - {site}
        for site, names in outline.reads.items()
    }
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        return {"undrawable": f"sites {listing(sorted(set(error.args[1])))} each depend on another's value."}
    return {"n_passes": len(owners) if any(len(own) > 1 for own in parents.values()) else 1}
