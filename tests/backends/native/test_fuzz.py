"""Nothing that Python passes can crash the core: every call returns or raises.

Each seed makes the calls of a sound random model, and spoils some of their arguments.
"""

import threading
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from bayesmix.backends.native import core

TILE, OPS = core.TILE_ROWS, list(core.Op)
REFUSALS = TypeError, ValueError, IndexError, OverflowError, MemoryError, core.Unsupported, core.TooLong
ODD_NUMBERS = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-320, 1e308, -1e308, 2.0**31, 2.0**64, np.inf, -np.inf, np.nan]
ENTRIES = "apply", "matmul", "override", "total", "gradient", "values", "Tape", "Rows"
LOOPS = "evaluate", "tables", "iterate", "sample", "walk"


def ids(*parts):
    return np.concatenate([np.zeros(0, np.uint32), *parts])


def arity(op):
    graph = core.Graph()
    for count in (1, 2, 3):
        with suppress(ValueError):
            graph.apply(op, [graph.inputs(core.Stage.Start, 1)] * count)
            return count
    raise AssertionError(f"{op} takes no number of arguments")


ARITIES = {op: arity(op) for op in OPS}


class Fuzzer:
    def __init__(self, seed, tally):
        self.rng, self.tally, self.graph = np.random.default_rng(seed), tally, core.Graph()
        self.rate = self.pick([0, 0.003, 0.03])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def numbers(self, *shape):
        values = self.rng.normal(size=shape)
        return np.where(self.rng.random(shape) < 5 * self.rate, self.rng.choice(ODD_NUMBERS, shape), values)

    def spoiled(self, value, rate):
        if isinstance(value, list | tuple) and self.rng.random() > rate:
            return [self.spoiled(own, rate) for own in value]
        if self.rng.random() >= rate:
            return value
        if self.rng.random() < 0.1:
            return self.pick([None, "text", [], self.graph])
        if isinstance(value, np.ndarray):
            return self.spoiled_array(value)
        if isinstance(value, list | tuple):
            return self.pick([value[1:], value + value[-1:], value[::-1]])
        if isinstance(value, int):  # a large count would be a long wait, which is no fault
            return self.pick([-1, 0, 1, value + 1, 2**64])
        return self.pick(ODD_NUMBERS) if isinstance(value, float) else self.pick([*OPS, *core.Stage])

    def spoiled_array(self, value):
        axis, changed = self.rng.integers(value.ndim), value.copy()
        if value.size and value.dtype != np.uint8:  # which is the flag that stops a call
            nodes = [0, 1, len(self.graph), 2**31, 2**32 - 1, *self.rng.integers(len(self.graph), size=9)]
            changed.flat[self.rng.integers(value.size)] = self.pick(ODD_NUMBERS if value.dtype == float else nodes)
        shorter, empty = (value.take(range(n), axis) for n in (value.shape[axis] - 1, 0))
        read_only = np.frombuffer(value.tobytes(), value.dtype).reshape(value.shape)
        unaligned = np.frombuffer(bytearray(b" " + value.tobytes()), value.dtype, offset=1).reshape(value.shape)
        forms = [shorter, empty, value.repeat(2, axis), value.T, value[::-1], value[None], read_only, unaligned]
        return self.pick([*forms, *[changed] * 4, np.zeros(value.shape, np.int8)])

    def call(self, function, *args, boost=1):
        """The result, or None if the core refuses."""
        try:
            result = function(*(self.spoiled(arg, boost * self.rate) for arg in args))
        except REFUSALS:
            self.tally[function.__name__, "refused"] += 1
            return None
        self.tally[function.__name__, "ran"] += 1
        return result

    def nodes(self, function, *args):
        result = self.call(function, *args)
        return ids() if result is None else result

    def grown(self, pool, n_steps):
        for _ in range(n_steps):
            op, width = self.pick(OPS), self.rng.integers(1, 7)
            if self.rng.random() < 0.2:
                sides = (self.rng.choice(pool, (1, self.rng.integers(1, 10), width)) for _ in range(2))
                pool = ids(pool, self.nodes(self.graph.matmul, *sides))
            elif self.rng.random() < 0.1:
                pool = ids(pool, self.nodes(self.graph.override, *self.rng.choice(pool, (2, width))))
            else:
                pool = ids(pool, self.nodes(self.graph.apply, op, list(self.rng.choice(pool, (ARITIES[op], width)))))
        self.call(self.graph.values, self.rng.choice(pool, 2))
        return pool

    def tapes(self, size, n_group_inputs, n_features, n_carried):
        """One as EM and NUTS take it, and one that rewrites each row's state, as Gibbs does."""
        graph, n_components = self.graph, int(self.rng.integers(1, 10))
        stages = "Start", "GroupStart", "Forward", "Forward", "Backward", "End"
        counts = size + 1, n_group_inputs, n_features, n_carried, n_components, 1
        inputs, group, features, state, seeds, total = (
            graph.inputs(core.Stage[stage], count) for stage, count in zip(stages, counts, strict=True)
        )
        shared = self.grown(ids(inputs, graph.constants(self.numbers(3))), 3)
        forward = self.grown(ids(self.grown(ids(shared, group), 2)[-6:], features, features), 6)
        table = self.rng.choice(forward, n_components)
        backward = self.grown(ids(forward[-3:], seeds, state), 3)
        sums = self.nodes(graph.total, self.rng.choice(backward, 2))
        end = self.grown(ids(shared[-2:], total, sums), 2)
        slopes = self.nodes(graph.gradient, table, seeds, inputs[:size])
        slopes = slopes if len(slopes) else self.rng.choice(shared, size)
        ports = graph, inputs, group, features, table, seeds, total
        carried = state, self.rng.choice(backward, n_carried)
        return (
            self.call(core.Tape, *ports, ids(total, total, slopes), ids(), ids()),
            self.call(core.Tape, *ports, self.rng.choice(end, size), *carried),
        )

    def run(self):
        size, n_group_inputs, n_features, n_carried = (int(self.rng.integers(0, most)) for most in (10, 3, 12, 3))
        n_tiles, n_groups = self.pick([1, 1, 2, 3, 70]), self.rng.integers(1, 4)
        tape, stepping = self.tapes(size, n_group_inputs, n_features, n_carried)
        weight = self.pick([np.ones((n_tiles, TILE)), self.numbers(n_tiles, TILE)])
        label = self.pick([np.zeros((0, TILE)), self.numbers(n_tiles, TILE).round()])
        group, patterns = self.rng.integers(n_groups, size=n_tiles, dtype=np.uint32), (n_groups, n_group_inputs)
        features = self.numbers(n_tiles, n_features, TILE)
        rows = self.call(core.Rows, features, weight, label, group, self.numbers(*patterns))

        limits, numbers = (int(self.rng.integers(4)), np.zeros(1, np.uint8)), self.numbers
        scale, seeds = numbers(self.pick([size, size**2])), np.arange(2, dtype=np.uint64)
        preconditioner = numbers(size), scale, numbers(2 * size), numbers(self.pick([2, 2, 2, 1]))
        chain = preconditioner, numbers(size), numbers(5).tolist(), self.pick([0.0, 0.8]), 3, numbers(2, size)
        carried = numbers(n_tiles, n_carried, TILE)
        core.choose_instruction_set(self.pick(core.instruction_sets()))
        addends = self.pick([[], [], [], [(tape, rows)], [(stepping, rows)], [(None, rows)]])
        for function, *args in (
            (core.evaluate, tape, rows, numbers(2, size + 1), limits, addends),
            (core.tables, tape, rows, numbers(2, size + 1), limits),
            (core.iterate, tape, rows, numbers(size + 1), 0.0, 0, 3, 1e-6, limits, addends),
            (core.sample, tape, rows, numbers(1), *chain, seeds, limits, addends),
            (core.walk, [stepping], [0, 0], rows, carried, numbers(size), 7, 2, 1, size // 2, limits, [addends]),
        ):
            self.call(function, *args, boost=5)


@pytest.fixture(autouse=True)
def default_instruction_set():
    yield
    core.choose_instruction_set(core.instruction_sets()[0])


@pytest.mark.parametrize("seeds", [range(200), pytest.param(range(200, 5000), marks=pytest.mark.slow)], ids=str)
def test_every_call_returns_or_raises(seeds):
    tally = Counter()
    for seed in seeds:
        Fuzzer(seed, tally).run()
    for name in (*ENTRIES, *LOOPS):
        assert tally[name, "ran"] > len(seeds) / 10, (name, tally)
        assert tally[name, "refused"] > 0, (name, tally)


def test_a_graph_without_end_is_refused():
    with pytest.raises(core.TooLong):
        core.Graph().inputs(core.Stage.Start, 10**7)
    with pytest.raises(core.TooLong):
        core.Graph().matmul(*np.ones((2, 1, 1000, 1000), np.uint32))


def test_the_flag_stops_a_loop_that_would_not_end():
    graph, stop = core.Graph(), np.zeros(1, np.uint8)
    x = graph.inputs(core.Stage.Start, 1)
    tape = core.Tape(graph, x, *[ids()] * 5, x.repeat(3), ids(), ids())
    rows = core.Rows(np.ones((1, 0, TILE)), np.ones((1, TILE)), np.ones((0, TILE)), 0 * x, np.ones((1, 0)))
    threading.Timer(0.02, stop.fill, [1]).start()
    with pytest.raises(KeyboardInterrupt):
        core.iterate(tape, rows, np.ones(1), 0.0, 0, 2**32 - 1, 0.0, (1, stop), [])
