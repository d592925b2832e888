"""The progress bar."""

import sys
import threading
import time
from typing import Self

from tqdm import tqdm

from bayesmix.runtime.tasks import raise_if_stopped

_FORMAT = "{desc} {percentage:3.0f}%|{bar:24}| {elapsed}<{remaining}"
_STEPS = 1000
_LOG_SECONDS = 30.0


def _can_redraw() -> bool:
    """A terminal or a notebook draws each line over the last. A file would keep them all."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """One bar on standard error that follows the stages of a job. It only ever advances within a stage."""

    def __init__(self, show: bool) -> None:
        self.show = show
        self.seconds: dict[str, float] = {}
        self._bar = tqdm(total=_STEPS, leave=False, bar_format=_FORMAT) if show and _can_redraw() else None
        self._lock = threading.Lock()
        self._name, self._began = "", time.perf_counter()
        self._done = self._left = 0.0  # the share of the stage that is done, and the work that remains

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_stage()
        if self._bar is not None:
            self._bar.close()

    def stage(self, name: str, total: float = 1) -> None:
        self._end_stage()
        self._name, self._began, self._done, self._left = name, time.perf_counter(), 0.0, total
        self._next_line = _LOG_SECONDS
        if self._bar is not None:
            self._bar.set_description_str(name, refresh=False)
            self._bar.reset()
        elif self.show:
            print(name, file=sys.stderr, flush=True)

    def _end_stage(self) -> None:
        if self._name:
            self.seconds[self._name] = self.seconds.get(self._name, 0.0) + time.perf_counter() - self._began

    def advance(self, steps: float = 1) -> None:
        """Count finished work."""
        raise_if_stopped()
        if not (self.show and self._name and steps):
            return
        with self._lock:
            self._done += (1 - self._done) * steps / max(self._left, steps)
            self._left = max(self._left - steps, 0)
            if self._bar is not None:
                self._bar.update(int(_STEPS * self._done) - self._bar.n)
            elif time.perf_counter() - self._began > self._next_line:
                self._next_line *= 2
                print(f"{self._name} {self._done:.0%}", file=sys.stderr, flush=True)

    def extend(self, steps: float) -> None:
        """Add work that the stage did not foresee. It shares the rest of the bar."""
        with self._lock:
            self._left += steps


class JobProgress(Progress):
    """One bar for several fits, which names the one in hand before each of its stages."""

    job = ""

    def stage(self, name: str, total: float = 1) -> None:
        super().stage(f"{self.job}: {name}" if self.job else name, total)
