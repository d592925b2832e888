"""XLA as a `Backend`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from bayesmix.backends.xla import lockstep
from bayesmix.backends.xla.compiled import Compiled
from bayesmix.runtime import tasks
from bayesmix.runtime.devices import on_accelerator


@functools.cache
def _lightly_compiled(function: Callable[..., Any]) -> Compiled:
    return Compiled(function, light=True)


class Xla:
    name = "xla"

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return _lightly_compiled(function)(*args)

    def map_chains(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """An accelerator takes them as one vectorised computation."""
        items, size = list(items), lockstep.MOST_MEMBERS
        if not on_accelerator() or len(items) < 2:
            return tasks.map_tasks(work, items)
        work = tasks.inheriting(work, 1, tasks.allowance().stop)
        teams = (items[start : start + size] for start in range(0, len(items), size))
        return [result for team in teams for result in lockstep.run(work, team)]


XLA = Xla()
