"""End-to-end timings: CLI commands with start-up, single-reading latency and long predictions."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import gasjax as gj
from experiments.benchmarks import simulated_data
from experiments.benchmarks.timing import BenchmarkRow, Timing, run_in_new_process, time_calls

LONG_ROW_COUNT = 5_000_000


class StartupResult(NamedTuple):
    """Command times as multiples of `imports_seconds`, with a cold and a warm compilation cache."""

    method: str
    imports_seconds: float
    fit_cold: float
    fit_cached: float
    predict_cold: float
    predict_cached: float
    one_reading_ms: float


class FirstCallResult(NamedTuple):
    """Process times as multiples of `imports_seconds`, and the peak memory of the first process."""

    method: str
    imports_seconds: float
    empty_cache: float
    second_process: float
    peak_gb: float


def benchmark_first_calls() -> Iterator[FirstCallResult]:
    """Calibrate and predict in a new process on 340 rows, and then in another on 333."""
    program = (
        "import sys, pandas, gasjax as gj; table = pandas.read_pickle(sys.argv[1]);"
        "gj.calibrate(table, 'gas*', 's*', method=sys.argv[2]).predict(table);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    for method in ("linear", "pls", "power-law", "bayesian-mlp", "auto"):
        import_seconds = _time_subprocess(["-c", "import jax, equinox, pandas"], {}, 2).warm
        with tempfile.TemporaryDirectory() as directory:
            path, timings = Path(directory, "table.pickle"), []
            for row_count in (340, 333):
                simulated_data.simulate_table(row_count, 2, 8, 0).to_pickle(path)
                arguments = ["-c", program, path, method]
                timings.append(_time_subprocess(arguments, {"GASJAX_CACHE_DIR": directory}, 0))
        first, second = (timing.cold / import_seconds for timing in timings)
        peak_gb = int(timings[0].result.stdout) * 1024 / 1e9
        yield FirstCallResult(method, import_seconds, first, second, peak_gb)


def benchmark_startup() -> Iterator[StartupResult]:
    table = simulated_data.simulate_table(500, 2, 8, 0)
    for method in gj.METHODS:
        import_seconds = _time_subprocess(["-c", "import jax, equinox, pandas"], {}, 2).warm
        with tempfile.TemporaryDirectory() as directory:
            fit_timing, predict_timing = _time_commands(
                method, table.to_csv(index=False), Path(directory)
            )
            fitted = gj.load(Path(directory, "model.gasjax")).fitted
        reading_timing = time_calls(
            functools.partial(fitted.estimate, table.to_numpy()[0, 2:]), warm_runs=200
        )
        ratios = (seconds / import_seconds for seconds in (*fit_timing[:2], *predict_timing[:2]))
        yield StartupResult(method, import_seconds, *ratios, 1e3 * reading_timing.warm)  # type: ignore[call-arg]


def benchmark_long_commands() -> Iterator[BenchmarkRow]:
    """Compare the CLI with a script that reads a CSV file and fits or applies a linear model."""
    with tempfile.TemporaryDirectory() as directory:
        csv_text = simulated_data.simulate_table(100_000, 2, 12, 0).to_csv(
            index=False, float_format="%.6g"
        )
        timings = _time_commands("linear", csv_text, Path(directory))
        preamble = (
            "import pandas as pd, pickle; from sklearn.linear_model import LinearRegression;"
            f"import os; os.chdir({directory!r}); t = pd.read_csv('table.csv'); y = t.iloc[:, 2:];"
        )
        scripts = {
            "fit": "pickle.dump(LinearRegression().fit(y, t.iloc[:, :2]), open('peer', 'wb'))",
            "predict": "c = pd.DataFrame(pickle.load(open('peer', 'rb')).predict(y));"
            "pd.concat([c, c - 1, c + 1], axis=1).to_csv('peer.csv', index=False)",
        }
        for (name, script), timing in zip(scripts.items(), timings, strict=True):
            peer_timing = _time_subprocess(["-c", preamble + script], {}, 1)
            yield BenchmarkRow(
                f"gasjax {name}, linear, 100,000 rows", *timing[:2], "a script", *peer_timing[:2]
            )


def _time_commands(method: str, csv_text: str, directory: Path) -> list[Timing]:
    table_path, model_path = directory / "table.csv", directory / "model.gasjax"
    table_path.write_text(csv_text)
    commands: dict[str, list] = {
        "fit": [
            table_path,
            "--targets=gas*",
            "--sensors=s*",
            f"--method={method}",
            "-o",
            model_path,
        ],
        "predict": [model_path, table_path, "-o", directory / "out.csv"],
    }
    return [
        _time_subprocess(
            ["-c", "from gasjax.cli import app; app()", name, *arguments],
            {"GASJAX_CACHE_DIR": str(directory / name)},
            1,
        )
        for name, arguments in commands.items()
    ]


def _time_subprocess(arguments: list, extra_environment: dict[str, str], warm_runs: int) -> Timing:
    command, environment = [sys.executable, *arguments], os.environ | extra_environment
    return time_calls(
        lambda: subprocess.run(command, env=environment, capture_output=True, check=True), warm_runs
    )


def benchmark_long_predictions() -> Iterator[BenchmarkRow]:
    for method, gas_count, channel_count in (
        ("power-law", 2, 12),
        ("linear", 6, 16),
        ("rbf", 6, 16),
    ):
        function = functools.partial(_time_long_prediction, method, gas_count, channel_count)
        (seconds, table_gb, before_gb), peak_gb = run_in_new_process(function)
        case = f"predict {LONG_ROW_COUNT:,} rows, {method}, {gas_count} × {channel_count}"
        note = (
            f"peak {peak_gb - table_gb:.2f} GB above the table, "
            f"{before_gb - table_gb:.2f} before it"
        )
        yield BenchmarkRow(case, seconds, np.nan, accuracy=note)


def _time_long_prediction(
    method: str, gas_count: int, channel_count: int
) -> tuple[float, float, float]:
    """Return the prediction's seconds, the table's size in GB and the prior RSS in GB."""
    block = simulated_data.simulate_table(1000, gas_count, channel_count, 0)
    model = gj.calibrate(block, "gas*", "s*", method=method)
    table = block.iloc[np.arange(LONG_ROW_COUNT) % len(block), gas_count:].reset_index(drop=True)
    table.iloc[::1000, 0] = np.nan
    before_gb = psutil.Process().memory_info().rss / 1e9
    return (
        time_calls(lambda: model.predict(table), 0).cold,
        table.memory_usage().sum() / 1e9,
        before_gb,
    )
