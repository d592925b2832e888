"""Checks that the table of `ProgramTarget`, made a block of rows at a time, is the density of the program itself."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesmix.backends import traced
from bayesmix.data.rows import Rows, count_rows
from bayesmix.errors import ModelError
from bayesmix.models.numpyro import sites
from bayesmix.models.numpyro.outline import Outline, Structure
from bayesmix.models.numpyro.program import ProgramTarget
from bayesmix.runtime.numerics import Params, Tensor
from bayesmix.text import listing

_MIN_COMPARED_BLOCKS, _MAX_COMPARED_BLOCKS = 6, 30
_MAX_TRIES = 10  # at parameters under which the rows are possible


class Block(NamedTuple):
    """One run on a block of rows."""

    table: Tensor  # [K, B]
    terms: Params  # [B] for each site in the plate, with z as given
    outside: Params  # the term of each other site
    values: Tensor  # [K]: of z
    params: Params  # at u, where the prior sees only `prior_rows`
    log_prior: Tensor


class Whole(NamedTuple):
    """One run for each component on the program's real arguments."""

    params: Params
    log_prior: Tensor
    terms: Params  # [K, picked rows] for each site in the plate
    as_given: Params  # whether a site observes its argument as it is


@traced
def _run_block(target: ProgramTarget, u: Tensor, params: Params, fields: Params, z: Tensor) -> Block:
    trace = target.run(fields, target.given(params, z))
    outside = {
        name: sites.log_prob(site).sum()
        for name, site in trace.items()
        if site["type"] == "sample" and not sites.in_plate(site, target.plate)
    }
    values = sites.value_of(trace[target.assignment], jnp.arange(target.n_components))
    return Block(target.log_joint(params, fields), target.row_terms(trace), outside, values, *target.constrain(u))


@traced
def _run_whole(target: ProgramTarget, u: Tensor, picked: Tensor) -> Whole:
    """Runs the program on all rows, one component at a time, so that it takes no more memory than the program does."""
    (params, log_prior), fields = target.constrain(u), target.prior_rows
    latents = {name: value for name, value in params.items() if name not in target.derived}

    def of(component: Tensor) -> tuple[Params, Params]:
        trace, as_given = target.run(fields, target.given(latents, component)), {}
        for site, argument in target.observed:
            value, field = jnp.asarray(trace[site]["value"]), fields[argument]
            if value.size == field.size == np.prod(jnp.broadcast_shapes(value.shape, trace[site]["fn"].shape())):
                as_given[site] = (value.ravel() == field.ravel()).all()
        return {name: term[picked] for name, term in target.row_terms(trace).items()}, as_given

    return Whole(params, log_prior, *lax.map(of, jnp.arange(target.n_components)))


def agree(first: Tensor, second: Tensor) -> bool:
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-9, atol=1e-9, equal_nan=True)


class Probe:
    """Runs the program on the few rows in `target.prior_rows`, at random parameters and a random z."""

    def __init__(self, target: ProgramTarget, structure: Structure) -> None:
        rng = np.random.default_rng(0)
        self.target, self.fields = target, target.prior_rows
        self.z = rng.integers(target.n_components, size=count_rows(self.fields))
        shapes = structure.latents | {name: structure.early[name] for name in target.derived}
        self.params = {name: np.zeros(shape) for name, shape in shapes.items()}
        # Infinite densities agree whatever the program does, so look for parameters that leave few of them.
        tries = []
        for spread in 0.5 * 1.5 ** np.arange(_MAX_TRIES):
            self.u = spread * rng.normal(size=target.size)
            self.params = self.run().params
            self.block = self.run()
            possible = np.isfinite(self.block.table).any(0).mean()
            tries.append((possible, self.u, self.params, self.block))
            if possible == 1:
                break
        _, self.u, self.params, self.block = max(tries, key=lambda one: one[0])

    def run(self, params: Params | None = None, fields: Params | None = None, z: Tensor = None) -> Block:
        """The program on one block, with any of the probe's own inputs replaced."""
        return _run_block(self.target, self.u, params or self.params, fields or self.fields, self.z if z is None else z)

    def table_matches_program(self) -> bool:
        table, terms = self.block.table, sum(self.block.terms.values())
        return table.shape[1:] == self.z.shape and agree(table[self.z, np.arange(len(self.z))], terms)

    def check_rows_are_independent(self) -> None:
        name, block = self.target.assignment, self.block
        at_zero = self.run(z=np.zeros_like(self.z)).outside
        coupled = [site for site, term in at_zero.items() if not agree(term, block.outside[site])]
        if coupled or not self.table_matches_program():
            through = f" through site {listing(coupled)}" if coupled else ""
            raise ModelError(
                f"Rows are coupled by {name!r}{through}: one row's density depends on other rows' {name!r}, or lies "
                f"outside plate {self.target.plate!r}, so it can't be summed out row by row. Let each row use its "
                "own value only, inside the plate."
            )
        # Copies of row 1 replace all later rows, which must leave the densities of rows 0 and 1 as they were.
        crowd = np.minimum(np.arange(len(self.z)), 1)
        crowded = self.run(fields={key: field[crowd] for key, field in self.fields.items()})
        if not agree(crowded.table[:, :2], block.table[:, :2]):
            self._refuse([site for site, term in block.terms.items() if not agree(term[:2], crowded.terms[site][:2])])

    def compare_with_whole(self, rows: Rows, outline: Outline) -> ProgramTarget:
        """Refuse a program that gives blocks other densities than it gives all rows. Returns the target to fit."""
        fed = {site: names for site, names in outline.observes.items() if len(names) == 1 and names <= set(rows.fields)}
        observed = tuple((site, next(iter(fed[site]))) for site in sorted(fed))
        picked = _pick_rows(rows, len(self.z))
        whole = _run_whole(self.target.replace(prior_rows=rows.fields, observed=observed), self.u, picked)
        for places in np.arange(len(picked)).reshape(-1, len(self.z)):
            block = self.run(whole.params, {name: field[picked[places]] for name, field in rows.fields.items()})
            terms = {site: table[:, places] for site, table in whole.terms.items()}
            if not agree(block.table, sum(terms.values())):
                at_z = self.z, np.arange(len(self.z))
                self._refuse([site for site, table in terms.items() if not agree(table[at_z], block.terms[site])])
        # The prior can make do with the probe's few rows only if it doesn't read them.
        same = agree(whole.log_prior, self.block.log_prior)
        same &= all(agree(value, self.params[name]) for name, value in whole.params.items())
        same &= not any(names & set(rows.fields) for names in outline.outside.values())
        observed = tuple(pair for pair in observed if np.all(whole.as_given.get(pair[0], False)))
        return self.target.replace(prior_rows=self.fields if same else rows.fields, observed=observed)

    def _refuse(self, differing: list[str]) -> None:
        where = f"site {listing(differing)} in " if differing else ""
        counts = self.target.row_counts
        count = f" {listing(counts)} must stand for the number of rows and for nothing else." if counts else ""
        raise ModelError(
            f"A row's density at {where}plate {self.target.plate!r} depends on other rows, on their number or on its "
            "place among them, as it does with y.max(), len(y), jnp.arange(len(y)) or shapes [N, 1] and [N] together. "
            f"Compute such values outside the program, and pass them in with the data.{count}"
        )


def _pick_rows(rows: Rows, block_size: int) -> Tensor:
    """Whole blocks of shuffled positions: all rows of a small table, or the ends, extremes and a sample."""
    n_rows, rng = len(rows), np.random.default_rng(1)
    limit = _MAX_COMPARED_BLOCKS * block_size
    picked = rng.choice(n_rows, min(n_rows, limit), replace=False)
    if n_rows > limit:
        fields = [field for field in rows.fields.values() if field.size]
        extremes = [cell // field[0].size for field in fields for cell in (field.argmin(), field.argmax())]
        special = [0, n_rows - 1, *extremes][:limit]
        picked[: len(special)] = special
    # With very few rows, one block could leave each of them in its place by chance.
    n_blocks = max(math.ceil(len(picked) / block_size), _MIN_COMPARED_BLOCKS)
    return rng.permutation(np.resize(picked, n_blocks * block_size))
