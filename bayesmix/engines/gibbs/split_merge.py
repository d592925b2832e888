"""A Metropolis move that splits one cluster or merges two (Jain and Neal 2007).

Gibbs sweeps open a new cluster only when a draw from the prior happens to land on some rows, which in
several dimensions almost never happens. This move proposes one from the rows themselves.

Two random rows anchor it. Three slots stand for the first anchor's cluster, the second's, and their union.
A few scans over those clusters' rows, begun afresh, launch a last scan that proposes the state the chain
is not in and scores the one that it is in.

A lone row makes a cluster that only a move which it anchors can end. So the first anchor is often one of the most
outlying rows. They are chosen before the chain starts, and so the acceptance ratio stays as it is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from bayesmix.backends import traced
from bayesmix.backends.base import Round, Step
from bayesmix.density.base import Resizable
from bayesmix.engines.gibbs.sweeps import SWEEP, State, Sweeps, draw_z, members, update
from bayesmix.engines.scoring import spaced
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree

_N_SCANS = 6
_N_OUTLYING, _OUTLYING_SHARE = 6, 0.4  # rows, and the share of the moves that they anchor
_N_COMPARED, _NEIGHBOUR = 1000, 4  # a row is outlying by its distance from this neighbour, among so many rows


class Move(NamedTuple):
    n_rows: Tensor
    outlying: Tensor  # numbers of rows
    anchors: Tensor  # [2] numbers of rows
    clusters: Tensor  # [2]: theirs
    scan: Tensor  # how many are done
    slots: Params
    statistics: Tree  # of the slots
    sizes: Tensor  # [3]
    gain: Tensor  # the log acceptance ratio of the split, less the prior on partitions
    accepted: Tensor
    other: Tensor  # the cluster that a split fills or a merge empties

    @property
    def splitting(self) -> Tensor:
        return self.clusters[0] == self.clusters[1]


def _three_slots(target: Resizable) -> Resizable:
    return target.with_slots(3)


def most_outlying(points: Array) -> Array:
    """The numbers of the points [N, any] that have the fewest others near them."""
    distances, _ = KDTree(points[spaced(len(points), _N_COMPARED)]).query(points, [_NEIGHBOUR])
    return np.resize(np.argsort(-distances[:, 0]), _N_OUTLYING).astype(float)


@traced
def idle(target: Resizable, params: Params, n_rows: Tensor, outlying: Tensor) -> Move:
    slots = target.gather(params, np.zeros(3, int))
    zero, statistics = jnp.zeros(()), jax.tree.map(jnp.zeros_like, _three_slots(target).coefficients(slots))
    return Move(n_rows, outlying, jnp.zeros(2), jnp.zeros(2), zero, slots, statistics, jnp.ones(3), zero, zero, zero)


def _choose_anchors(key: Tensor, _target: Resizable, state: State) -> tuple[State, Params]:
    record, move = state
    *places, choice = jax.random.uniform(key, (3,))
    first, second = (jnp.floor(place * move.n_rows) for place in places)
    chosen = jnp.floor(choice / _OUTLYING_SHARE * _N_OUTLYING) == np.arange(_N_OUTLYING)
    first = jnp.where(chosen.any(), move.outlying @ chosen, first)
    return (record, move._replace(anchors=jnp.stack([first, second]))), record.params


def _allocate(state: State, table: Tensor, rows: Params, uniform: Tensor) -> tuple[Tensor, Params, Tree]:
    z, log_likelihood = draw_z(table, rows, uniform)
    chosen = members(z, rows["weight"], len(table))
    clusters = (rows["number"] == state[1].anchors[:, None]) * rows["weight"] * z
    return chosen, rows | {"z": z}, (chosen, log_likelihood, clusters)


def _begin(_key: Tensor, target: Resizable, state: State, _statistics: Tree, totals: Tree) -> State:
    (record, move), (counts, log_likelihood, clusters) = state, totals
    slots = _three_slots(target).fresh(move.slots | target.shared(record.params))
    move = move._replace(clusters=clusters, scan=jnp.zeros(()), slots=slots, sizes=jnp.ones(3))
    return Sweeps(record.params, counts, log_likelihood), move


def _propose(key: Tensor, target: Resizable, state: State) -> tuple[State, Params]:
    """Scan 0 has no statistics yet. The last keeps the parameters of the state that the chain is in."""
    record, move = state
    current = target.gather(record.params, move.clusters[np.array([0, 1, 0])].astype(int))
    keep = jnp.stack([~move.splitting, ~move.splitting, move.splitting])
    last = move.scan == _N_SCANS
    proposed, log_ratios = _three_slots(target).propose(key, move.slots, move.statistics, current, last, keep)
    slots = jax.tree.map(lambda new, old: jnp.where(move.scan > 0, new, old), proposed, move.slots)
    return (record, move._replace(slots=slots, gain=log_ratios[0] + log_ratios[1] - log_ratios[2])), slots


def _choose_sides(state: State, table: Tensor, rows: Params, uniform: Tensor) -> tuple[Tensor, Params, Tree]:
    move = state[1]
    in_first, in_second = rows["z"] == move.clusters[:, None]
    is_first, is_second = rows["number"] == move.anchors[:, None]
    involved = rows["weight"] * (in_first | in_second)
    free = involved * ~(is_first | is_second)
    log_odds = table[1] - table[0] + jnp.log(move.sizes[1] / move.sizes[0])
    drawn = ((uniform < jax.nn.sigmoid(log_odds)) | is_second) & ~is_first
    side = jnp.where((move.scan == _N_SCANS) & ~move.splitting, in_second, drawn)
    # Scan 0 sees the anchors alone, so that each side begins around its own.
    chosen = jnp.stack([~side, side, jnp.ones_like(side)]) * jnp.where(move.scan > 0, involved, involved - free)
    log_proposal = jax.nn.log_sigmoid(jnp.where(side, log_odds, -log_odds))
    gain = involved * (jnp.where(side, table[1], table[0]) - table[2]) - free * log_proposal
    return chosen, rows | {"side": side.astype(float)}, (chosen, gain)


def _count_scan(_key: Tensor, _target: Resizable, state: State, statistics: Tree, totals: Tree) -> State:
    (record, move), (sizes, gain) = state, totals
    return record, move._replace(scan=move.scan + 1, statistics=statistics, sizes=sizes, gain=move.gain + gain)


def _decide(key: Tensor, target: Resizable, state: State) -> tuple[State, Params]:
    (params, counts, log_likelihood), move = state
    splitting, places = move.splitting, np.arange(len(counts))
    first, other = move.clusters[0], jnp.where(splitting, jnp.argmin(counts), move.clusters[1])
    apart = jnp.where(places == first, move.sizes[0], jnp.where(places == other, move.sizes[1], counts))
    together = jnp.where(places == first, move.sizes[2], jnp.where(places == other, 0.0, counts))
    gain = move.gain + target.log_partition_prior(apart) - target.log_partition_prior(together)
    possible = (move.anchors[0] != move.anchors[1]) & (~splitting | (counts.min() == 0))
    accepted = possible & (jnp.log(jax.random.uniform(key)) < jnp.where(splitting, gain, -gain))

    for place, slot in ((other, 1), (first, jnp.where(splitting, 0, 2))):
        params = target.overwrite(params, accepted & (places == place), move.slots, slot)
    return (Sweeps(params, counts, log_likelihood), move._replace(accepted=1.0 * accepted, other=other)), params


def _reallocate(state: State, table: Tensor, rows: Params, _uniform: Tensor) -> tuple[Tensor, Params, Tree]:
    move = state[1]
    moved = (move.accepted > 0) & (rows["z"] == move.clusters[:, None]).any(0)
    z = jnp.where(moved, jnp.where(move.splitting & (rows["side"] > 0), move.other, move.clusters[0]), rows["z"])
    chosen = members(z, rows["weight"], len(table))
    return chosen, rows, (chosen, 0 * rows["weight"])  # the sweep that follows gives the log-likelihood


# With K unknown the number of clusters moves mostly by these moves, so every round has one.
WITH_MOVE = Round(
    (
        (Step(_choose_anchors, _allocate, _begin), 1),
        (Step(_propose, _choose_sides, _count_scan, _three_slots), _N_SCANS + 1),
        (Step(_decide, _reallocate, update), 1),
        (SWEEP, 1),
    ),
    carried=("z", "side"),
)
