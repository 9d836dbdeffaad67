"""Local-linear regression against statsmodels' KernelReg."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
from statsmodels.nonparametric.kernel_regression import KernelReg

import gasjax as gj
from experiments.array_inversion import simulation_study
from experiments.benchmarks import simulated_data
from experiments.benchmarks.timing import (
    BenchmarkRow,
    Timing,
    compare_timings,
    run_in_new_process,
    time_calls,
)
from experiments.config import ExperimentConfig

REPEATS = 200


@functools.cache
def _time_peer_bandwidth_search(gas_count: int, snr: float) -> Timing[list[KernelReg]]:
    train = simulated_data.simulate_samples(600, 0, gas_count, snr)
    x = train.concentrations
    return time_calls(
        lambda: [KernelReg(y, x, "c" * gas_count, "ll", "cv_ls") for y in train.responses.T], 0
    )


def benchmark_bandwidths() -> Iterator[BenchmarkRow]:
    train = simulated_data.simulate_samples(600, 0)
    rows = gj.Rows(train.concentrations, train.responses)
    timing = time_calls(lambda: gj.LocalLinear().fit(rows))
    peer_timing = _time_peer_bandwidth_search(2, 8.0)
    # statsmodels' leave-one-out score evaluates the bandwidths of both libraries.
    max_relative_excess = max(
        (
            peer.cv_loo(np.asarray(bandwidth), peer.est["ll"])
            / peer.cv_loo(peer.bw, peer.est["ll"])
        ).item()
        - 1
        for bandwidth, peer in zip(
            timing.result.report_parameters()["bandwidth"].value, peer_timing.result, strict=True
        )
    )
    case = "bandwidths: 8 sensors, 2 gases, 600 rows"
    yield compare_timings(
        case, timing, "statsmodels", peer_timing, f"worst CV score {max_relative_excess:+.4%}"
    )


def benchmark_paper_tables() -> Iterator[BenchmarkRow]:
    timing = time_calls(
        lambda: simulation_study.compute_results(ExperimentConfig(None, REPEATS)), warm_runs=1
    )
    peer_seconds = REPEATS * sum(
        _time_peer_bandwidth_search(*case).cold
        for case in itertools.product(*simulation_study.GRID.values())
    )
    note = "peer: bandwidths alone, extrapolated from 32 searches"
    yield BenchmarkRow(
        "Tables 2 and 4: 800 simulations",
        timing.cold,
        timing.warm,
        "statsmodels",
        peer_seconds,
        peer_seconds,
        note,
    )


def benchmark_long_tables() -> Iterator[BenchmarkRow]:
    for row_count in (5_000, 50_000, 500_000):
        row, peak_gb = run_in_new_process(functools.partial(_benchmark_long_table, row_count))
        yield row._replace(accuracy=f"peak {peak_gb:.2f} GB; {row.accuracy}")


def _benchmark_long_table(row_count: int) -> BenchmarkRow:
    train = simulated_data.simulate_samples(row_count, 0)
    test = simulated_data.simulate_samples(row_count, 1)

    def calibrate_and_predict() -> np.ndarray:
        model = gj.calibrate(
            simulated_data.to_dataframe(train),
            simulated_data.GASES,
            simulated_data.SENSORS,
            method="local-linear",
        )
        return model.predict(simulated_data.to_dataframe(test))[simulated_data.GASES].to_numpy()

    timing = time_calls(calibrate_and_predict, warm_runs=1)
    note = f"RMSE {simulated_data.format_rmse(timing.result, test)}"
    return BenchmarkRow(
        f"local-linear: calibrate and predict {row_count:,} rows",
        timing.cold,
        timing.warm,
        accuracy=note,
    )
