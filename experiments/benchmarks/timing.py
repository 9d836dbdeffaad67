"""Cold and warm timings, peak memory, and the rows of the benchmark tables."""

import math
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax


class Timing[T](NamedTuple):
    """Seconds of the first call (with compilation) and the fastest later call, and the result."""

    cold: float
    warm: float
    result: T


class BenchmarkRow(NamedTuple):
    case: str
    cold: float
    warm: float
    peer: str = ""
    peer_cold: float = float("nan")
    peer_warm: float = float("nan")
    accuracy: str = ""

    def get_cells(self) -> dict[str, str | float]:
        *names, accuracy_column = (name for name in self._fields if name != "peer_cold")
        ratios = {
            "cold_ratio": self.peer_cold / self.cold,
            "warm_ratio": self.peer_warm / self.warm,
        }
        return (
            {name: getattr(self, name) for name in names}
            | ratios
            | {accuracy_column: self.accuracy}
        )


def time_calls[T](
    function: Callable[[], T], warm_runs: int = 3, max_warm_seconds: float = math.inf
) -> Timing[T]:
    """Time one cold call of `function` and up to `warm_runs` warm calls.

    With `warm_runs=0`, for slow peers that compile nothing, the cold time is also the warm time.
    Warm calls stop once their total exceeds `max_warm_seconds`.
    """
    jax.clear_caches()
    seconds: list[float] = []
    for _ in range(1 + warm_runs):
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start)
        if sum(seconds[1:]) > max_warm_seconds:
            break
    return Timing(seconds[0], min(seconds[1:] or seconds), result)


def compare_timings(
    case: str, timing: Timing, peer: str, peer_timing: Timing, accuracy: str
) -> BenchmarkRow:
    return BenchmarkRow(
        case, timing.cold, timing.warm, peer, peer_timing.cold, peer_timing.warm, accuracy
    )


def run_in_new_process[T](function: Callable[[], T]) -> tuple[T, float]:
    """Call `function` in a new process. Return its result and the process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_with_peak_memory, function).result()


def _run_with_peak_memory[T](function: Callable[[], T]) -> tuple[T, float]:
    jax.config.update("jax_enable_x64", True)
    return function(), get_peak_memory_gb()


def get_peak_memory_gb() -> float:
    """Read the peak RSS on Linux, or return NaN. `getrusage` would include the parent's peak."""
    status_path = Path("/proc/self/status")
    match = re.search(r"VmHWM:\s*(\d+)", status_path.read_text() if status_path.exists() else "")
    return int(match[1]) * 1024 / 1e9 if match else math.nan
