"""The limits that a container or a batch scheduler puts on this process, through Linux's control groups."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOUNT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limits() -> list[int]:
    """The limits on memory, in bytes."""
    return [limit for (limit,) in (*_read("", "memory.max"), *_read("memory", "memory.limit_in_bytes"))]


def core_limits() -> list[float]:
    quotas = *_read("", "cpu.max"), *_read("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [quota / period for quota, period in quotas if quota > 0]


def _read(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for our group and each one above it. Version 2 names no controller."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield [int(n) for name in names for n in (MOUNT / controller / group / name).read_text().split()]
