"""What abstract runs tell about a program, with nothing compiled: its shapes, and which arguments each site reads."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from bayesmix.data.rows import count_rows
from bayesmix.density.bijections import bijection_to
from bayesmix.errors import ModelError
from bayesmix.models.numpyro import sites
from bayesmix.models.numpyro.program import ProgramTarget
from bayesmix.models.numpyro.sites import Site, in_plate
from bayesmix.runtime import tracing
from bayesmix.runtime.numerics import Params

Shape = tuple[int, ...]


class Structure(NamedTuple):
    """The program on its real arguments."""

    assignment: str
    plate: Any
    n_components: int
    latents: dict[str, Shape]
    size: int  # of the unconstrained parameters
    early: dict[str, Shape]  # deterministic sites that come before z
    factors: tuple[str, ...]  # outside the plate
    n_cells: float


class Outline(NamedTuple):
    """The program on a block of rows. Each set holds names of array arguments."""

    derived: tuple[str, ...]
    reads: dict[str, set[str]]  # by the density of each site in the plate
    observes: dict[str, set[str]]  # by the value of each observed site in the plate
    outside: dict[str, set[str]]  # by every other site
    factors: tuple[str, ...]  # in the plate
    batch_sizes: set[int]  # of the axes of sites in the plate
    pairs_rows: bool  # it makes an array of rows by rows
    fingerprint: str


def _any_value(site: Site) -> Any:
    """Something of the right shape and type for a latent site."""
    if not sites.is_latent(site):
        return None
    return jnp.zeros(sites.prior_of(site).shape(), int if site["fn"].is_discrete else float)


def read_structure(fn: Callable[..., Any], assignment: str, arrays: Params, options: dict[str, Any]) -> Structure:
    found = []

    def run(arrays: Params) -> None:
        with handlers.block():
            program = handlers.seed(handlers.substitute(fn, substitute_fn=_any_value), 0)
            trace = handlers.trace(program).get_trace(**arrays, **options)
        z = sites.find_assignment(trace, assignment)
        plate = sites.check_sites(trace, z)
        latents = {name: site for name, site in trace.items() if sites.is_latent(site) and name != z}
        free = (bijection_to(site["fn"].support).inverse_shape(site["value"].shape) for site in latents.values())
        observed = [site for site in trace.values() if site.get("is_observed")]
        before = list(trace.items())[: list(trace).index(z)]
        structure = Structure(
            assignment=z,
            plate=plate,
            n_components=len(trace[z]["fn"].enumerate_support(expand=False)),
            latents={name: site["value"].shape for name, site in latents.items()},
            size=sum(map(math.prod, free)),
            early={name: jnp.shape(site["value"]) for name, site in before if site["type"] == "deterministic"},
            factors=tuple(site["name"] for site in observed if not in_plate(site, plate.name)),
            n_cells=math.prod(sites.n_outcomes(site, plate.size) for site in observed if in_plate(site, plate.name)),
        )
        found.append(structure)

    try:
        with tracing:
            jax.eval_shape(run, arrays)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ModelError(
            "The program needs the value of an array while it is being compiled. Use jax.numpy in place of NumPy, "
            "float() and `if`, use .mask() or jnp.where in place of indexing by booleans, or pass such values in as "
            f"scalars. JAX says: {str(error).splitlines()[0]}"
        ) from error
    return found[0]


def read_outline(target: ProgramTarget, structure: Structure, fields: Params) -> Outline:
    """Trace the program on a block of rows.

    Raises what the program raises there, or ValueError if its shapes show that it is another model on these rows.
    """
    n_rows, found = count_rows(fields), dict[str, Any]()

    def run(arrays: Params) -> dict[str, Params]:
        outside: Params = {}

        def substitute(site: Site) -> Any:
            if site["type"] == "deterministic" and structure.early.get(site["name"]) == jnp.shape(site["value"]):
                outside[site["name"]] = site["value"]
                return jnp.zeros(jnp.shape(site["value"]))  # rows get it as a parameter, whatever it was made from
            return _any_value(site)

        constants = {name: arrays[name] for name in target.constants}
        trace = target.replace(constants=constants).run({name: arrays[name] for name in fields}, substitute)
        _require_same_shapes(trace, structure, n_rows)
        found["derived"], terms = tuple(outside), target.row_terms(trace)
        found["factors"] = tuple(name for name in terms if sites.is_factor(trace[name]))
        found["batch_sizes"] = {size for name in terms for size in trace[name]["fn"].batch_shape}
        for name in (*structure.latents, *structure.factors):
            outside[name] = [sites.log_prob(trace[name])]
        for name, shape in structure.latents.items():  # the bounds of a prior may read the rows too
            bijection = bijection_to(trace[name]["fn"].support)
            outside[name].append(bijection(jnp.zeros(bijection.inverse_shape(shape))))
        observes = {name: jnp.asarray(trace[name]["value"]) for name in terms if trace[name]["is_observed"]}
        return {"reads": terms, "observes": observes, "outside": outside}

    arrays = target.constants | fields
    with tracing:
        closed, shapes = jax.make_jaxpr(run, return_shape=True)(arrays)
    sources = jax.tree.unflatten(jax.tree.structure(shapes), _sources(closed.jaxpr, sorted(arrays)))
    merged: dict[str, Any] = {
        part: {name: set().union(*jax.tree.leaves(own)) for name, own in by_site.items()}
        for part, by_site in sources.items()
    }
    made = (variable.aval for step in _steps(closed.jaxpr) for variable in step.outvars)
    pairs_rows = any(getattr(array, "shape", ()).count(n_rows) > 1 for array in made)
    return Outline(**found, **merged, pairs_rows=pairs_rows, fingerprint=_fingerprint(closed))


def _require_same_shapes(trace: dict[str, Site], structure: Structure, n_rows: int) -> None:
    if math.prod(trace[structure.assignment]["fn"].shape()) != n_rows:
        raise ValueError("its plate keeps its size.")
    latents = {n: s["value"].shape for n, s in trace.items() if sites.is_latent(s) and n != structure.assignment}
    if changed := dict(latents.items() ^ structure.latents.items()):
        raise ValueError(f"the shape of site {next(iter(changed))!r} follows the number of rows.")


def _sources(jaxpr: Any, names: list[str]) -> list[frozenset[str]]:
    """For each output, the inputs that it may depend on."""
    known = {id(variable): frozenset([name]) for variable, name in zip(jaxpr.invars, names, strict=True)}
    for step in jaxpr.eqns:
        inputs = frozenset[str]().union(*(known.get(id(variable), ()) for variable in step.invars))
        known |= dict.fromkeys(map(id, step.outvars), inputs)
    return [known.get(id(variable), frozenset()) for variable in jaxpr.outvars]


def _steps(jaxpr: Any) -> Iterator[Any]:
    for step in jaxpr.eqns:
        yield step
        for inner in jax.tree.leaves(list(step.params.values())):
            if hasattr(inner, "eqns"):
                yield from _steps(inner)


def _fingerprint(closed: Any) -> str:
    """A hash of a traced program's operations and constants."""
    digest, places = hashlib.sha256(), dict[int, int]()

    def note(array: Any) -> None:
        if not jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.extended):  # a random key
            digest.update(np.asarray(array).tobytes())

    for constant in closed.consts:
        note(constant)
    for step in _steps(closed.jaxpr):
        options = [value for value in step.params.values() if not hasattr(value, "eqns")]
        digest.update(re.sub("0x[0-9a-f]+", "", f"{step.primitive}{options}").encode())
        for variable in (*step.invars, *step.outvars):
            note(variable.val if hasattr(variable, "val") else places.setdefault(id(variable), len(places)))
    return digest.hexdigest()
