"""Study timings on one and two cores, and in float64 and float32."""

import os
import subprocess
import sys
from collections.abc import Iterator

from experiments.array_inversion import simulation_study
from experiments.benchmarks.timing import BenchmarkRow, Timing, time_calls
from experiments.config import ExperimentConfig

REPEATS = 60


def benchmark_studies() -> Iterator[BenchmarkRow]:
    """Time a study in subprocesses with a restricted CPU affinity, which needs Linux."""
    cores = sorted(os.sched_getaffinity(0))
    one_core, two_cores, single_precision = (
        _time_in_subprocess(cores[:core_count], precision)
        for core_count, precision in ((1, "float64"), (2, "float64"), (2, "float32"))
    )
    case = f"{2 * REPEATS} of Wu and Guo's two-gas simulations"
    yield BenchmarkRow(
        f"{case}, on two cores",
        *two_cores[:2],
        "one core",
        *one_core[:2],
        _format_rmse_comparison(two_cores, one_core),
    )
    yield BenchmarkRow(
        f"{case}, in float32",
        *single_precision[:2],
        "float64",
        *two_cores[:2],
        _format_rmse_comparison(single_precision, two_cores),
    )


def _format_rmse_comparison(timing: Timing[float], baseline: Timing[float]) -> str:
    return f"mean RMSE {timing.result:.12g} against {baseline.result:.12g}"


def _time_in_subprocess(cores: list[int], precision: str) -> Timing[float]:
    program = (
        f"import os; os.sched_setaffinity(0, {cores});"
        "from experiments.benchmarks.studies import _time_study;"
        f"print(*_time_study({precision!r}))"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    cold, warm, rmse = map(float, process.stdout.split())
    return Timing(cold, warm, rmse)


def _time_study(precision: str) -> Timing[float]:
    config = ExperimentConfig(None, REPEATS, precision=precision)  # type: ignore[arg-type]
    grid = simulation_study.GRID | {"gases": [2]}
    return time_calls(
        lambda: config.run_study(simulation_study.evaluate_repeat, grid=grid)["rmse"].mean(), 1
    )
