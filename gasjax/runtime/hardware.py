"""The cores and the working memory that compiled code may use."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator

import threadpoolctl

from gasjax.numerics.backend import is_cpu
from gasjax.runtime.devices import get_devices
from gasjax.runtime.memory import get_host_memory

BYTES_PER_CORE = 2**30
MAX_MEMORY_FRACTION = 0.5


def count_cores() -> int:
    """The cores that this process may run on, which in a cluster job are not all."""
    get_affinity = getattr(os, "sched_getaffinity", None)
    return len(get_affinity(0)) if get_affinity else os.cpu_count() or 1


def count_workers() -> int:
    """The concurrent calls that saturate the hardware. One call spans all of several devices."""
    return count_cores() if is_cpu() and len(get_devices()) == 1 else 1


def get_device_memory() -> int:
    if not is_cpu() and (statistics := get_devices()[0].memory_stats()):
        return statistics["bytes_limit"]
    return get_host_memory()


def get_memory_budget() -> int:
    """The default working memory on each device, in bytes."""
    budget = int(MAX_MEMORY_FRACTION * get_device_memory())
    return min(BYTES_PER_CORE * count_workers(), budget) if is_cpu() else budget


class _BlasLimiter:
    """The limit applies to the whole process, so the last thread to leave removes it."""

    def __init__(self) -> None:
        self._lock, self._user_count = threading.Lock(), 0
        self._limits, self._limited = contextlib.ExitStack(), set[bool]()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        """Keep BLAS on the calling thread. Its pool competes with ours, and slows fits up to 5×."""
        with self._lock:
            # JAX loads SciPy's BLAS on first use, which can be inside an outer block.
            scipy_linalg = sys.modules.get("scipy.linalg")
            if (has_scipy := hasattr(scipy_linalg, "lapack")) not in self._limited:
                self._limits.enter_context(_find_libraries(has_scipy).limit(limits=1))
                self._limited.add(has_scipy)
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    self._limits.close()
                    self._limited.clear()


limit_blas_threads = _BlasLimiter()


@functools.cache
def _find_libraries(has_scipy: bool) -> threadpoolctl.ThreadpoolController:
    """`has_scipy` is only the cache key."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas")
