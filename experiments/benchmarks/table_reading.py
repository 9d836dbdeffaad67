"""Reading a million rows of 19 columns, against pandas with explicit format options."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gasjax as gj
from experiments.benchmarks import simulated_data
from experiments.benchmarks.timing import BenchmarkRow, Timing, compare_timings, time_calls

ROW_COUNT = 1_000_000
BLOCK_ROWS = 10_000


def benchmark_reading() -> Iterator[BenchmarkRow]:
    block = simulated_data.simulate_table(BLOCK_ROWS, 2, 17, 0)
    with_missing_cells = block.mask(np.random.default_rng(0).random(block.shape) < 0.01)
    times = pd.date_range("2024-01-20", periods=BLOCK_ROWS, freq="min")
    with_timestamps = block.iloc[:, 1:].assign(time=times)
    decimal_comma = {"sep": ";", "decimal": ","}
    day_first = {"date_format": "%d/%m/%Y %H:%M"}
    formats: dict[str, tuple[pd.DataFrame, dict[str, Any], dict[str, Any]]] = {
        "commas": (block, {}, {}),
        "spaces": (block, {"sep": " "}, {"sep": r"\s+"}),
        "semicolons and decimal commas": (block, decimal_comma, decimal_comma),
        "1% of the cells empty": (with_missing_cells, {}, {}),
        "ISO times": (with_timestamps, {}, {"parse_dates": ["time"]}),
        "day-first times": (with_timestamps, day_first, {"parse_dates": ["time"], **day_first}),
    }
    for name, (table, write_options, read_options) in formats.items():
        header, _, rows = table.to_csv(index=False, float_format="%.6g", **write_options).partition(
            "\n"
        )
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "table.csv")
            path.write_text(f"{header}\n{rows * (ROW_COUNT // BLOCK_ROWS)}")
            peer_timing: Timing = time_calls(functools.partial(pd.read_csv, path, **read_options))
            timing = time_calls(functools.partial(gj.read_table, path))
        note = "equal" if timing.result.equals(peer_timing.result) else "different"
        yield compare_timings(f"read_table, {name}", timing, "pandas", peer_timing, note)
