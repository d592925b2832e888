"""Checks that a user's program is a mixture, and that the table of `ProgramTarget` is true to it."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.backends import traced
from bayesmix.data.rows import Rows
from bayesmix.errors import ModelError, listing
from bayesmix.models.numpyro.program import ProgramTarget, in_plate, site_log_prob
from bayesmix.numerics import Array, Params

N_PROBE_ROWS = 37
_MOST_GUESSES = 1000


def check_sites(trace: dict[str, Any], assignment: str) -> Any:
    """Refuse what can't be summed out one row at a time, and return the frame of the row plate."""
    samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
    z = samples.get(assignment)
    if z is None or z["is_observed"] or not z["fn"].has_enumerate_support:
        raise ModelError(
            f"The program needs an unobserved Categorical site {assignment!r}; its sites are {listing(samples, 12)}. "
            "Pass the site's name as `assignment`."
        )
    if len(z["cond_indep_stack"]) != 1 or z["fn"].event_shape:
        raise ModelError(f"Site {assignment!r} must lie in exactly one numpyro.plate, the one over rows.")
    plate = z["cond_indep_stack"][0]
    for name, site in trace.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ModelError(f"Plate {name!r} is subsampled. Remove subsample_size, and pass SVI(batch_size=...).")
        if site["type"] == "param":
            raise ModelError(f"Site {name!r} is a numpyro.param. Give it a prior with numpyro.sample.")
    for name, site in samples.items():
        per_row = in_plate(site, plate.name)
        if site["is_observed"]:
            if not per_row and not isinstance(site["fn"], dist.Unit):
                raise ModelError(f"Observed site {name!r} is outside plate {plate.name!r}. Move it inside.")
        elif name != assignment and site["fn"].is_discrete:
            raise ModelError(
                f"Site {name!r} is a second discrete latent, and only {assignment!r} is summed out. Fold it into "
                f"{assignment!r}, or pass its data if it is meant to be observed."
            )
        elif name != assignment and per_row:
            raise ModelError(
                f"Site {name!r} is a continuous latent for each row. Integrate it out, move it outside plate "
                f"{plate.name!r}, or pass its data if it is meant to be observed."
            )
        elif site["scale"] is not None and not per_row:
            raise ModelError(f"The prior of site {name!r} is scaled. Write the scaled term with numpyro.factor.")
    if not any(site["is_observed"] for site in samples.values()):
        raise ModelError("The program observes nothing. Pass the data to a site with `obs=`.")
    return plate


@traced
def _params_at(target: ProgramTarget, u: Array) -> tuple[Params, Array]:
    return target.constrain(u)


@traced
def _probe(target: ProgramTarget, params: Params, fields: Params, z: Array) -> tuple[Array, Array, Params]:
    """The table, and at this z each row's term and the term of every site outside the plate."""
    trace = target.run(fields, target.given(params, z))
    outside = {
        name: site_log_prob(site).sum()
        for name, site in trace.items()
        if site["type"] == "sample" and not in_plate(site, target.plate)
    }
    return target.log_joint(params, fields), target.row_terms(trace), outside


@traced
def _derive(target: ProgramTarget, latents: Params) -> Params:
    params = target.visit(lambda name, *_: latents[name])
    return {name: params[name] for name in target.derived}


def _agree(first: Array, second: Array) -> bool:
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-9, atol=1e-9, equal_nan=True)


class Probe:
    """Runs the program on a few rows, at random parameters and a random z."""

    def __init__(self, target: ProgramTarget, rows: Rows) -> None:
        rng = np.random.default_rng(0)
        self.target = target
        self.fields = rows.take(np.resize(rng.permutation(len(rows)), N_PROBE_ROWS)).fields
        self.z = rng.integers(target.n_components, size=N_PROBE_ROWS)
        self.u = rng.normal(size=target.size) / 2
        self.params, self.log_prior = _params_at(target, self.u)

    def __call__(self, **changes: Any) -> tuple[Array, Array, Params]:
        return _probe(*({name: getattr(self, name) for name in ("target", "params", "fields", "z")} | changes).values())

    def table_matches_program(self) -> bool:
        table, terms, _ = self()
        return table.shape[1:] == self.z.shape and _agree(table[self.z, np.arange(len(self.z))], terms)

    def check_rows_are_independent(self) -> None:
        name = self.target.assignment
        table, _, outside = self()
        coupled = [site for site, term in self(z=np.zeros_like(self.z))[2].items() if not _agree(term, outside[site])]
        if coupled or not self.table_matches_program():
            through = f" through site {listing(coupled)}" if coupled else ""
            raise ModelError(
                f"Rows are coupled by {name!r}{through}: one row's density depends on other rows' {name!r}, so it "
                "can't be summed out row by row. Let each row use its own value only."
            )
        crowd = np.minimum(np.arange(N_PROBE_ROWS), 1)
        if not _agree(self(fields={key: field[crowd] for key, field in self.fields.items()})[0][:, :2], table[:, :2]):
            raise ModelError(
                f"A row's density in plate {self.target.plate!r} depends on other rows, as it does with y.max() or "
                "x - x.mean(). Compute such values outside the program, and pass them in with the data."
            )

    def prior_reads_rows(self, few: Params) -> bool:
        params, log_prior = _params_at(self.target.replace(prior_rows=few), self.u)
        return not (_agree(log_prior, self.log_prior) and all(_agree(params[n], v) for n, v in self.params.items()))

    def swappable(self, axes: dict[str, int], order: Array) -> bool:
        """Whether reordering these axes reorders the table and leaves the prior as it is."""
        swapped = self.params | {name: np.take(self.params[name], order, axis) for name, axis in axes.items()}
        latents = {name: value for name, value in swapped.items() if name not in self.target.derived}
        derived = _derive(self.target, latents)
        if not all(_agree(derived[name], swapped[name]) for name in derived):
            return False
        (table, _, prior), (new_table, _, new_prior) = self(), self(params=swapped)
        return _agree(new_table, table[order]) and _agree(sum(new_prior.values()), sum(prior.values()))

    def exchangeable(self, axes: dict[str, int]) -> tuple[tuple[int, ...], ...]:
        groups: list[list[int]] = []
        for k in range(self.target.n_components):
            for group in groups:
                order = np.arange(self.target.n_components)
                order[[k, group[0]]] = group[0], k
                if self.swappable(axes, order):
                    group.append(k)
                    break
            else:
                groups.append([k])
        return tuple(map(tuple, groups))

    def find_component_axes(self, declared: dict[str, int | None]) -> dict[str, int]:
        """Axes that `dims` leaves open count as components only if the program proves symmetric in them."""
        known = {name: axis for name, axis in declared.items() if axis is not None}
        n_components = self.target.n_components
        for guess in self._guesses(declared):
            if n_components > 1 and self.swappable(known | guess, np.roll(np.arange(n_components), 1)):
                return known | guess
        return known

    def _guesses(self, declared: dict[str, int | None]) -> list[dict[str, int]]:
        options = {
            name: [*(axis for axis, size in enumerate(value.shape) if size == self.target.n_components), None]
            for name, value in self.params.items()
            if name not in declared
        }
        choices = itertools.islice(itertools.product(*options.values()), _MOST_GUESSES)
        guesses = ({n: axis for n, axis in zip(options, choice, strict=True) if axis is not None} for choice in choices)
        return sorted(guesses, key=len)


def derived_sites(target: ProgramTarget, fields: Params) -> tuple[str, ...]:
    """The deterministic sites that come before z and whose shape doesn't follow the rows."""

    def shapes(n_rows: int) -> dict[str, Any]:
        found = {}

        def run(target: ProgramTarget, fields: Params) -> None:
            trace = target.run(fields, any_value)
            if trace[target.assignment]["fn"].batch_shape[0] != n_rows:
                raise ValueError("its plate keeps its size.")
            for name in itertools.takewhile(lambda name: name != target.assignment, trace):
                if trace[name]["type"] == "deterministic":
                    found[name] = jnp.shape(trace[name]["value"])

        jax.eval_shape(run, target, {name: np.resize(f, (n_rows, *f.shape[1:])) for name, f in fields.items()})
        return found

    first, second = shapes(N_PROBE_ROWS), shapes(N_PROBE_ROWS + 1)
    return tuple(name for name in first if first[name] == second[name])


def any_value(site: dict[str, Any]) -> Any:
    """Something of the right shape and type for an unobserved site, where only shapes matter."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    return jnp.zeros(site["fn"].shape(), int if site["fn"].is_discrete else float)
