"""The interface of the C++ core. `core/module.cpp` and `core/bind_graph.cpp` say what each call does."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]
_Ids: TypeAlias = NDArray[np.uint32]  # of nodes in a graph
_Limits: TypeAlias = tuple[int, NDArray[np.uint8]]  # threads, and a flag that stops the call
_Addends: TypeAlias = Sequence[tuple[Tape, Rows]]  # rows of other forms, whose sums join those of the main tape
_Links: TypeAlias = tuple[Enum, int, int, _Ids, _Floats, _Floats]

TILE_ROWS: int
Coupling: type[Enum]
Op: type[Enum]
Stage: type[Enum]

class Unsupported(Exception): ...
class TooLong(Exception): ...

class Graph:
    def __len__(self) -> int: ...
    def apply(self, op: Enum, operands: Sequence[_Ids], /) -> _Ids: ...
    def matmul(self, left: _Ids, right: _Ids, /) -> _Ids: ...
    def values(self, ids: _Ids, /) -> _Floats | None: ...
    def constants(self, numbers: _Floats, /) -> _Ids: ...
    def inputs(self, stage: Enum, n: int, /) -> _Ids: ...
    def override(self, value: _Ids, proxy: _Ids, /) -> _Ids: ...
    def total(self, terms: _Ids, /) -> _Ids: ...
    def expand(self, table: _Ids, features: _Ids, centre: _Floats, /) -> tuple[_Ids, _Ids, _Ids]: ...
    def gradient(self, outputs: _Ids, seeds: _Ids, inputs: _Ids, /) -> _Ids: ...

class Tape:
    row_work: int
    scalar_work: int
    def __init__(self, graph: Graph, **ports: _Ids) -> None: ...

class Rows:
    def __init__(
        self,
        features: _Floats,
        weight: _Floats,
        label: _Floats,
        group: _Ids,
        group_inputs: _Floats,
        links: _Links | None = None,
    ) -> None: ...

def evaluate(tape: Tape, rows: Rows, inputs: _Floats, limits: _Limits, addends: _Addends = ...) -> _Floats: ...
def tables(tape: Tape, rows: Rows, inputs: _Floats, limits: _Limits, /) -> _Floats: ...
def smoothed(
    tape: Tape, rows: Rows, inputs: _Floats, messages: _Floats, n_kept: int, limits: _Limits, /
) -> tuple[_Floats, _Floats]: ...
def iterate(
    tape: Tape,
    rows: Rows,
    start: _Floats,
    objective: float,
    n_steady: int,
    max_steps: int,
    tolerance: float,
    limits: _Limits,
    addends: _Addends,
) -> tuple[_Floats, _Floats, int, int]: ...
def sample(
    tape: Tape,
    rows: Rows,
    rest: _Floats,
    preconditioner: Sequence[_Floats],
    x: _Floats,
    averaging: Sequence[float],
    target_accept: float,
    max_depth: int,
    momenta: _Floats,
    seeds: NDArray[np.uint64],
    limits: _Limits,
    addends: _Addends,
) -> tuple[list[float], _Floats]: ...
def walk(
    tapes: Sequence[Tape],
    order: Sequence[int],
    rows: Rows,
    row_state: _Floats,
    start: _Floats,
    seed: int,
    n_kept: int,
    thin: int,
    n_recorded: int,
    limits: _Limits,
    addends: Sequence[_Addends],
) -> tuple[_Floats, _Floats]: ...
def choose_instruction_set(name: str, /) -> Any: ...
def instruction_sets() -> list[str]: ...
