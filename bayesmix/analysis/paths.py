"""Whole sequences of linked rows' z: joint draws, and the most probable one.

Given the data, z is a Markov chain too, so both follow from the posterior probabilities of neighbouring pairs.
"""

from dataclasses import replace

import numpy as np

from bayesmix.data.links import UNIT, LinkedRows, Steps
from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.density.coupling import CHAIN
from bayesmix.engines.scoring import Scorer
from bayesmix.engines.smoothing import Smoother
from bayesmix.runtime.numerics import Array

_TINY = 1e-300


def _steps(rows: LinkedRows, given_data: bool = True) -> tuple[Steps, Array]:
    """Those of the rows' whole units, and the place of each row among them."""
    whole, positions = rows.context
    codes, unit = np.unique(whole.fields[UNIT][positions], return_inverse=True)
    own = whole.of_units(Rows.of({UNIT: codes}, whole.names[codes]))
    if not given_data:
        blank = own.fields | {"y": np.full(own.fields["y"].shape, np.nan)}
        own = replace(own, fields=blank, label=np.full(len(own), UNLABELLED, np.int32))
    steps = own.steps()
    return steps, steps.places[np.searchsorted(own.fields[UNIT], unit) + whole.rank[positions]]


def draw(scorer: Scorer, rows: LinkedRows, rng: np.random.Generator, given_data: bool = True) -> Array:
    """One z [S, N] under each draw, by its raw labels: from the posterior, or else from the prior on z."""
    (steps, places), coupling = _steps(rows, given_data), scorer.target.coupling
    z = np.empty((len(scorer.permutation), len(rows)), int)
    for draws, table in Smoother(scorer.target, scorer.params, scorer.permutation).whole(steps):
        _, start, pairs = coupling.split(table)
        first, following = _choice(start[:, None], rng), _choice(pairs, rng)  # [S, 1, N] and [S, M, N]
        moves = following if coupling.kind == CHAIN else np.arange(coupling.n_states)[:, None]
        state = _composed(np.where(steps.first, first, moves), steps.first)
        z[draws] = (state if coupling.kind == CHAIN else np.take_along_axis(following, state, 1))[:, 0, places]
    return z


def _choice(odds: Array, rng: np.random.Generator) -> Array:
    """A place along the last axis but one."""
    ends = odds.cumsum(-2)
    return (ends[..., :-1, :] < ends[..., -1:, :] * rng.random((len(odds), 1, 1, odds.shape[-1]))).sum(-2)


def _composed(moves: Array, first: Array) -> Array:
    """The state [S, 1, N] after each step, where step n takes state m to moves[s, m, n]. It goes by doubling."""
    longest, reach = np.diff(np.flatnonzero(np.r_[first, True])).max(), 1
    while reach < longest:
        moves[..., reach:] = np.take_along_axis(moves[..., reach:], moves[..., :-reach], 1)
        reach *= 2
    return moves[:, :1]


def mean_pairs(scorer: Scorer, steps: Steps) -> Array:
    """[from, to, steps]: a chain's posterior probabilities, over the draws. A first step is from all alike."""
    coupling = scorer.target.coupling
    joint = np.zeros((coupling.n_states, coupling.n_components, len(steps)))
    for draws, table in Smoother(scorer.target, scorer.params, scorer.permutation).whole(steps):
        _, start, pairs = coupling.split(table)
        for own, order in zip(pairs + start[:, None] / coupling.n_states, scorer.permutation[draws], strict=True):
            joint += own[order[:, None], order]
    return joint / len(scorer.permutation)


def most_probable(scorer: Scorer, rows: LinkedRows) -> Array:
    """z [N] of a chain, by Viterbi's recursion on `mean_pairs`."""
    (steps, places), size = _steps(rows), scorer.target.n_components
    joint = mean_pairs(scorer, steps)
    logs = np.log(np.maximum(joint / np.maximum(joint.sum(1, keepdims=True), _TINY), _TINY)).transpose(2, 0, 1)

    # Units go side by side, the longest first, so those that are still going are always the leading ones.
    begins = np.flatnonzero(steps.first)
    lengths = np.diff(np.r_[begins, len(steps)])
    begins, lengths = begins[order := np.argsort(-lengths)], lengths[order]
    going = np.searchsorted(-lengths, -np.arange(lengths[0]))
    best, came_from = np.zeros((len(begins), size)), np.empty((len(steps), size), int)
    for wave, count in enumerate(going):
        options = best[:count, :, None] + logs[here := begins[:count] + wave]
        best[:count], came_from[here] = options.max(1), options.argmax(1)
    state, z = best.argmax(1), np.empty(len(steps), int)
    for wave, count in reversed(list(enumerate(going))):
        z[here := begins[:count] + wave] = state[:count]
        state[:count] = came_from[here, state[:count]]
    return z[places]
