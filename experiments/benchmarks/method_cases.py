"""Fit and predict timings of every method at four sizes, each case in a separate process."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gasjax as gj
from experiments.benchmarks import simulated_data
from experiments.benchmarks.timing import Timing, get_peak_memory_gb, run_in_new_process, time_calls

# In units of one full fit: five folds on 4/5 of the rows each, plus the fit to all rows.
CROSS_VALIDATION_COST = 5
MAX_PEER_TEST_ROWS = 20_000
# (gas count, channel count) of the 1,000-row case: the largest shape each method is designed for.
WIDE_SHAPES: dict[str, tuple[int, int]] = dict.fromkeys(
    ["linear", "pls", "pca-mlp", "rbf", "ga-rbf"], (6, 1000)
) | {
    "polynomial": (6, 16),
    "power-law": (6, 32),
    "log-law": (4, 100),
    "local-linear": (2, 32),
    "local-linear-posterior": (3, 6),
    "ndir": (1, 2),
    "mlp": (4, 16),
    "bayesian-mlp": (4, 16),
    "electrode": (2, 4),
    "svr": (1, 100),
    "auto": (1, 4),
}


class Case(NamedTuple):
    method: str
    row_count: int
    gas_count: int
    channel_count: int
    interface: str


CASES = {
    f"{case.method}-{case.row_count}": case
    for method in gj.METHODS
    for case in (
        Case(method, 30, 1, 1, "DataFrame"),
        Case(method, 1000, *WIDE_SHAPES[method], "arrays"),
        Case(method, 10_000, 2, 12, "DataFrame"),
        Case(method, 100_000, 2, 12, "DataFrame"),
    )
}


class CaseResult(NamedTuple):
    """Times in seconds. Time ratios are peer / gasjax, warm; `rmse_ratio` is gasjax / peer."""

    case: str
    shape: str
    through: str
    fit_cold: float
    fit_warm: float
    predict_cold: float
    predict_warm: float
    peak_gb: float
    peer: str = ""
    fit_ratio: float = np.nan
    predict_ratio: float = np.nan
    rmse_ratio: float = np.nan


def benchmark_case(name: str) -> Iterator[CaseResult]:
    yield run_in_new_process(functools.partial(_run_case, name))[0]


def _run_case(name: str) -> CaseResult:
    warnings.simplefilter("ignore")
    case = CASES[name]
    train, test = (
        simulated_data.simulate_table(case.row_count, case.gas_count, case.channel_count, seed)
        for seed in (0, 1)
    )
    time_interface = _time_array_api if case.interface == "arrays" else _time_table_api
    fit_timing, predict_timing, fitted = time_interface(case, train, test)
    times = fit_timing.cold, fit_timing.warm, predict_timing.cold, predict_timing.warm
    result = CaseResult(
        name,
        f"{case.gas_count} × {case.channel_count:,}",
        case.interface,
        *times,
        get_peak_memory_gb(),
    )

    # Imported after the memory measurement, which must exclude the peer libraries.
    from experiments.benchmarks.peers import PEERS

    c, y = _split_columns(case, train)
    truth, y_test = _split_columns(case, test[:MAX_PEER_TEST_ROWS])
    peer = PEERS[case.method](c, y, fitted)
    peer_timing = time_calls(lambda: peer.predict(y_test), 2)
    peer_predict_seconds = peer_timing.warm * peer.predict_multiplier * case.row_count / len(y_test)
    # Through the array API, only the methods without a forward model fit their folds.
    is_validated = case.interface != "arrays" or case.method == "auto" or fitted.forward is None
    peer_fit_seconds = (
        CROSS_VALIDATION_COST * peer.seconds + peer_predict_seconds
        if is_validated
        else peer.seconds
    )
    peer_estimates = np.reshape(peer_timing.result, (len(y_test), -1))
    estimates = predict_timing.result[: len(y_test), : peer_estimates.shape[1]]
    expected = truth[:, : peer_estimates.shape[1]]
    return result._replace(
        peer=peer.name,
        fit_ratio=peer_fit_seconds / fit_timing.warm,
        predict_ratio=peer_predict_seconds / predict_timing.warm,
        rmse_ratio=float(
            np.linalg.norm(estimates - expected) / np.linalg.norm(peer_estimates - expected)
        ),
    )


def _split_columns(case: Case, table: pd.DataFrame) -> list[np.ndarray]:
    return [
        np.ascontiguousarray(part) for part in np.split(table.to_numpy(), [case.gas_count], axis=1)
    ]


def _time_array_api(
    case: Case, train: pd.DataFrame, test: pd.DataFrame
) -> tuple[Timing, Timing, Any]:
    samples = gj.Samples(*_split_columns(case, train)[:2])  # type: ignore[arg-type]
    y_test = _split_columns(case, test)[1]
    fit_timing = _time_with_budget(lambda: gj.METHODS[case.method]().fit(samples))
    return (
        fit_timing,
        _time_with_budget(lambda: fit_timing.result.estimate_many(y_test).value),
        fit_timing.result,
    )


def _time_table_api(
    case: Case, train: pd.DataFrame, test: pd.DataFrame
) -> tuple[Timing, Timing, Any]:
    fit_timing = _time_with_budget(
        lambda: gj.calibrate(train, "gas*", "s*", method=case.method, progress=False)
    )
    predict_timing = _time_with_budget(lambda: fit_timing.result.predict(test))
    values = predict_timing.result[list(fit_timing.result.targets)].to_numpy()
    return fit_timing, predict_timing._replace(result=values), fit_timing.result.fitted


def _time_with_budget(function: Callable[[], Any]) -> Timing:
    return time_calls(function, warm_runs=20, max_warm_seconds=0.5)
