"""SVR against libsvm through scikit-learn, and the filters against SciPy and pandas."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.signal
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVR

import gasjax as gj
from experiments.benchmarks.timing import (
    BenchmarkRow,
    compare_timings,
    run_in_new_process,
    time_calls,
)
from experiments.mpso_svr_ammonia import study

# libsvm scores one in every PEER_STRIDE candidates, and its time is multiplied by PEER_STRIDE.
PEER_STRIDE = 5
RANGES = {
    "wide": {"C": (0.1, 1000), "gamma": (0.01, 100), "epsilon": (0.001, 0.1)},
    "the paper's": {"C": (0.1, 100), "gamma": (0.1, 100), "epsilon": (0.001, 0.1)},
}


def benchmark_svr() -> Iterator[BenchmarkRow]:
    yield from map(_benchmark_search, RANGES)
    for feature_count in (3, 8):
        row = _benchmark_long_fit(feature_count)
        peak_gb = run_in_new_process(functools.partial(_fit_long_table, feature_count))[1]
        yield row._replace(accuracy=f"{row.accuracy}; our peak memory {peak_gb:.2f} GB")


def _benchmark_search(range_name: str) -> BenchmarkRow:
    train, _ = jax.tree.map(np.asarray, study.simulate_train_test(jax.random.key(1000)))
    x = minmax_scale(np.column_stack([train.responses, *train.conditions.values()]))
    y = minmax_scale(np.log10(train.concentrations))
    space = {
        name: gj.search.Range(*bounds, log=True) for name, bounds in RANGES[range_name].items()
    }
    calibrator = gj.Tuned(
        gj.Regress(gj.SVR(scaled=False)), space, gj.search.Swarm(20, 100, record=True)
    )
    timing = time_calls(lambda: calibrator.tune(gj.Samples(y, x, folds=train.folds)), warm_runs=1)

    candidates = pd.DataFrame(
        {name: np.ravel(values) for name, values in timing.result.tried.items()}
    )
    grid = [
        {name: [value] for name, value in row.items()}
        for row in candidates[::PEER_STRIDE].to_dict("records")
    ]
    folds = PredefinedSplit(train.folds.labels)
    search = GridSearchCV(
        SVR(), grid, scoring="neg_mean_squared_error", cv=folds, n_jobs=-1, refit=False
    )
    GridSearchCV(SVR(), grid[:4], cv=folds, n_jobs=-1).fit(x, y[:, 0])  # starts the worker pool
    peer_seconds = PEER_STRIDE * time_calls(lambda: search.fit(x, y[:, 0]), warm_runs=0).cold
    rmse, peer_rmse = timing.result.fitness * y.std(), (-search.best_score_) ** 0.5
    note = f"best CV RMSE {rmse:.5f} against {peer_rmse:.5f}"
    case = f"swarm of 6,000 SVR fits, 270 rows, {range_name} range"
    return BenchmarkRow(
        case, timing.cold, timing.warm, "libsvm on all cores", peer_seconds, peer_seconds, note
    )


def _simulate_friedman(row_count: int, feature_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample the Friedman #1 function with noise. Inputs beyond `feature_count` are zero."""
    rng = np.random.default_rng(row_count)
    u = np.pad(rng.uniform(size=(row_count, feature_count)), ((0, 0), (0, 2)))
    y = (
        10 * np.sin(np.pi * u[:, 0] * u[:, 1])
        + 20 * (u[:, 2] - 0.5) ** 2
        + 10 * u[:, 3]
        + 5 * u[:, 4]
    )
    return u[:, :feature_count], (y + rng.normal(size=row_count)) / 5


def _fit_long_table(feature_count: int) -> None:
    _fit_gasjax_svr(*_simulate_friedman(20_000, feature_count))


def _fit_gasjax_svr(x: np.ndarray, y: np.ndarray) -> gj.AbstractFittedRegressor:
    """Fit gasjax's SVR with scikit-learn's default hyperparameters."""
    return gj.SVR(1.0, 1 / x.shape[1] / x.var(), 0.1, scaled=False).fit(gj.Rows(x, y[:, None]))


def _benchmark_long_fit(feature_count: int) -> BenchmarkRow:
    x, y = _simulate_friedman(20_000, feature_count)
    x_test, y_test = _simulate_friedman(3000, feature_count)
    timing = time_calls(lambda: _fit_gasjax_svr(x, y), 1)
    peer_timing = time_calls(lambda: SVR().fit(x, y), 0)
    predictions = (
        jax.vmap(timing.result.predict)(jnp.asarray(x_test))[:, 0],
        peer_timing.result.predict(x_test),
    )
    rmse, peer_rmse = (np.sqrt(np.mean((values - y_test) ** 2)) for values in predictions)
    return compare_timings(
        f"one SVR, 20,000 rows of {feature_count} inputs",
        timing,
        "libsvm",
        peer_timing,
        f"test RMSE ×{rmse / peer_rmse:.4f}",
    )


def benchmark_filters() -> Iterator[BenchmarkRow]:
    x = np.random.default_rng(0).normal(size=(500_000, 16))
    sections = scipy.signal.butter(4, 0.1, output="sos")
    comparisons = [
        (
            "moving average",
            lambda: gj.filters.moving_average(x, 50),
            "pandas",
            lambda: pd.DataFrame(x).rolling(50, 1).mean(),
        ),
        (
            "Butterworth",
            lambda: gj.filters.butterworth(x, 0.1, 2, 4),
            "SciPy",
            lambda: scipy.signal.sosfilt(sections, x, axis=0),
        ),
    ]
    for name, run_gasjax, peer, run_peer in comparisons:
        yield compare_timings(
            f"{name}, 500,000 × 16", time_calls(run_gasjax), peer, time_calls(run_peer), ""
        )
