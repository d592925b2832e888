"""Chains and starts as one vectorised computation, for accelerators.

Each keeps its own thread and its own plain logic. When all that are still at work have come to a compiled
call, the calls to one function are made together under `vmap`, in an order that never depends on timing.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.runtime.numerics import Node, Tree

MAX_MEMBERS = 64

_member = threading.local()


class _Call(NamedTuple):
    member: int
    function: Any  # a `Compiled`
    args: tuple[Any, ...]
    answer: Future[Tree]


def in_team() -> bool:
    return hasattr(_member, "calls")


def call(function: Any, args: tuple[Any, ...]) -> Tree:
    """Hand a call to the team, and wait for this member's part of the answer."""
    answer: Future[Tree] = Future()
    _member.calls.put(_Call(_member.number, function, args, answer))
    return answer.result()


def run(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    calls: SimpleQueue[_Call | None] = SimpleQueue()

    def member(number: int) -> Any:
        _member.calls, _member.number = calls, number
        try:
            return work(items[number])
        finally:
            calls.put(None)

    with ThreadPoolExecutor(len(items)) as pool:
        results = [pool.submit(member, number) for number in range(len(items))]
        failure, n_working = None, len(items)
        while n_working:
            waiting: list[_Call] = []
            try:
                while len(waiting) < n_working:
                    if (arrived := calls.get()) is None:
                        n_working -= 1
                    else:
                        waiting.append(arrived)
                if failure is None:
                    _answer(sorted(waiting, key=lambda one: one.member), len(items))
            except BaseException as error:  # Ctrl-C too: every member has to be told, or its thread never ends
                failure = error
            for unanswered in (one for one in waiting if not one.answer.done()):
                unanswered.answer.set_exception(failure)
        if failure is not None:
            raise failure
        return [result.result() for result in results]


def _answer(waiting: list[_Call], team_size: int) -> None:
    groups: dict[Any, list[_Call]] = {}
    for one in waiting:
        leaves, structure = jax.tree.flatten(one.args)
        groups.setdefault((one.function, str(structure), tuple(map(np.shape, leaves))), []).append(one)
    for group in groups.values():
        # Members that are elsewhere are stood in for, so that one compiled size serves the team.
        answers = _together(group[0].function, [one.args for one in group + group[:1] * (team_size - len(group))])
        for place, one in enumerate(group):
            one.answer.set_result(jax.tree.map(lambda leaf, place=place: leaf[place, ...], answers))


def _together(function: Any, calls: list[tuple[Any, ...]]) -> Tree:
    """Models and device arrays that all calls share are passed once, and the rest is stacked."""
    flattened = [jax.tree.flatten(args, lambda value: isinstance(value, Node)) for args in calls]
    columns = list(zip(*(leaves for leaves, _ in flattened), strict=True))
    shared = [isinstance(first, Node | jax.Array) and all(one is first for one in rest) for first, *rest in columns]
    leaves = [own[0] if same else jax.tree.map(_stack, *own) for own, same in zip(columns, shared, strict=True)]
    axes = tuple(None if same else 0 for same in shared)
    return jax.device_get(function.vectorised(flattened[0][1], axes, len(calls))(*leaves))


def _stack(*leaves: Any) -> Any:
    return (jnp if isinstance(leaves[0], jax.Array) else np).stack(leaves)
