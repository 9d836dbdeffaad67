"""The memory that this process may use."""

import contextlib
import contextvars
import ctypes
import functools
import sys
from collections.abc import Iterator
from pathlib import Path

from gasjax.errors import InputError

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")

# Dask finds the worker by thread, so threads that a task starts inherit the limit from here.
INHERITED_LIMIT: contextvars.ContextVar[int | None] = contextvars.ContextVar("limit", default=None)


def get_host_memory() -> int:
    """In bytes, the least of the machine's memory, the cgroup's limit and a Dask worker's."""
    return INHERITED_LIMIT.get() or min([read_system_limit(), *_find_worker_limit()])


def check_memory(required_bytes: int, limit_bytes: int) -> None:
    if required_bytes > limit_bytes:
        raise InputError(
            f"One fit or item needs {_format_gigabytes(required_bytes)}, and the memory limit is "
            f"{_format_gigabytes(limit_bytes)}. Use fewer rows or channels, or raise the limit."
        )


def release_free_memory() -> None:
    """Return freed pages to the system. glibc keeps those of each compiler thread otherwise."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@functools.cache
def read_system_limit() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *_read_cgroup_limits()])


def _read_cgroup_limits() -> Iterator[int]:
    """The limits of this process's cgroup and its ancestors, for cgroup versions 2 and 1."""
    with contextlib.suppress(OSError):
        for line in CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            group = Path(name.lstrip("/"))
            for directory in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                    yield int((CGROUP_ROOT / controllers / directory / file_name).read_text())


def _find_worker_limit() -> Iterator[int]:
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):  # this is not a worker's thread
            if limit := distributed.get_worker().memory_manager.memory_limit:
                yield limit


def _format_gigabytes(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.{0 if byte_count >= 1e10 else 2}f} GB"
