"""Networks against optimistix, pyrenn and scikit-learn."""

import contextlib
import functools
import io
import warnings
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optimistix
import pyrenn
from jaxtyping import Array
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gasjax as gj
from experiments.benchmarks import simulated_data
from experiments.benchmarks.timing import (
    BenchmarkRow,
    Timing,
    compare_timings,
    run_in_new_process,
    time_calls,
)

LONG_TABLE_STEPS = 10


def benchmark_networks() -> Iterator[BenchmarkRow]:
    samples = gj.simulate.simulate_ndir(jax.random.key(1000))
    x = np.column_stack([samples.responses, samples.conditions["T"]])
    c, is_train = np.asarray(samples.concentrations), np.arange(450) % 10 > 0
    train = _standardize(x[is_train], c[is_train])
    test = _standardize(x[~is_train], c[~is_train], reference=(x[is_train], c[is_train]))
    for member_count in (1, 30):
        case = f"2-9-1, 405 rows, {member_count} × 500 Bayesian steps"
        timing = _time_bayesian_fit(train, 9, member_count, 500)
        for name, solver_options in _build_solver_options().items():
            yield _compare_fits(
                case,
                timing,
                name,
                _time_optimistix_fit(train, 9, member_count, 500, solver_options),
                test,
            )
        if member_count == 1:
            yield _compare_fits(case, timing, "pyrenn", _time_pyrenn_fit(train), test)
    for row_count in (200, 5000):
        yield from _benchmark_against_scikit_learn(
            simulated_data.simulate_samples(row_count, 0), simulated_data.simulate_samples(5000, 1)
        )
    yield _benchmark_pca(200, 1000)
    yield _benchmark_pca(20_000, 200)


def benchmark_long_networks() -> Iterator[BenchmarkRow]:
    train, test = _simulate_long_table()
    case = f"8-50-1 (501 weights), 50,000 rows, {LONG_TABLE_STEPS} Bayesian steps"
    timing = _time_bayesian_fit(train, 50, 1, LONG_TABLE_STEPS)
    peak_gb = run_in_new_process(_fit_long_table)[1]
    for name, solver_options in _build_solver_options().items():
        row = _compare_fits(
            case,
            timing,
            name,
            _time_optimistix_fit(train, 50, 1, LONG_TABLE_STEPS, solver_options),
            test,
        )
        yield row._replace(accuracy=f"{row.accuracy}; our peak memory {peak_gb:.2f} GB")


def _simulate_long_table() -> tuple[gj.Rows, gj.Rows]:
    train, test = (
        (samples.responses, samples.concentrations[:, :1])
        for samples in map(simulated_data.simulate_samples, (50_000, 5000), (0, 1))
    )
    return _standardize(*train), _standardize(*test, reference=train)


def _fit_long_table() -> None:
    _time_bayesian_fit(_simulate_long_table()[0], 50, 1, LONG_TABLE_STEPS)


def _standardize(
    x: Array | np.ndarray, y: Array | np.ndarray, reference: tuple | None = None
) -> gj.Rows:
    """Apply gasjax's scaling with the statistics of `reference`, for peers that do not scale."""
    reference_x, reference_y = reference or (x, y)
    return gj.Rows(
        (x - reference_x.mean(0)) / reference_x.std(0) / 2,
        (y - reference_y.mean(0)) / reference_y.std(0),
    )


def _choose_warm_run_count(train: gj.Rows, member_count: int) -> int:
    """Repeat short fits more often, because their timings vary the most."""
    return 10 if member_count * len(train.x) < 1000 else 1


def _time_bayesian_fit(
    train: gj.Rows, hidden_units: int, member_count: int, step_count: int
) -> Timing[Callable]:
    # A negative tolerance is never met, so that every step is taken.
    regressor = gj.MLP(
        hidden_units, gj.Bayesian(tolerance=-1, max_steps=step_count, patience=0), member_count
    )
    timing = time_calls(lambda: regressor.fit(train), _choose_warm_run_count(train, member_count))
    assert isinstance(timing.result, gj.FittedMLP)
    assert (timing.result.training.steps == step_count).all()
    return Timing(timing.cold, timing.warm, jax.vmap(timing.result.predict))


def _build_solver_options() -> dict[str, dict]:
    normal_equations = {"linear_solver": lineax.Normal(lineax.Cholesky())}
    return {"optimistix": {}, "optimistix, normal equations": normal_equations}


def _time_optimistix_fit(
    train: gj.Rows, hidden_units: int, member_count: int, step_count: int, options: dict
) -> Timing[Callable]:
    def apply_network(weights: tuple[Array, ...], x: Array) -> Array:
        return jnp.tanh(x @ weights[0] + weights[1]) @ weights[2] + weights[3]

    def solve_least_squares(
        initial_weights: tuple[Array, ...], rows: gj.Rows
    ) -> optimistix.Solution:
        solver: optimistix.LevenbergMarquardt = optimistix.LevenbergMarquardt(0.0, 0.0, **options)
        return optimistix.least_squares(
            lambda w, rows: apply_network(w, rows.x) - rows.y,
            solver,
            initial_weights,
            rows,
            max_steps=step_count,
            throw=False,
        )

    rng = np.random.default_rng(0)
    shapes = [(train.x.shape[1], hidden_units), (hidden_units,), (hidden_units, 1), (1,)]
    stacked_weights = tuple(rng.uniform(-0.7, 0.7, (member_count, *shape)) for shape in shapes)

    @jax.jit
    def solve_all_members(
        stacked_weights: tuple[Array, ...], rows: gj.Rows
    ) -> tuple[tuple[Array, ...], Array]:
        def solve_member(initial_weights: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
            solution = solve_least_squares(initial_weights, rows)
            return solution.value, solution.stats["num_steps"]

        # On a CPU, batched LAPACK is slower and can hang.
        is_sequential = member_count == 1 or jax.default_backend() == "cpu"
        return (
            jax.lax.map(solve_member, stacked_weights)
            if is_sequential
            else jax.vmap(solve_member)(stacked_weights)
        )

    cold, warm, (weights, actual_step_counts) = time_calls(
        lambda: solve_all_members(stacked_weights, train),
        _choose_warm_run_count(train, member_count),
    )
    assert (actual_step_counts == step_count).all()
    return Timing(cold, warm, lambda x: jax.vmap(apply_network, (0, None))(weights, x).mean(axis=0))


def _time_pyrenn_fit(train: gj.Rows) -> Timing[Callable]:
    def fit_network() -> dict:
        x, y = np.asarray(train.x).T, np.asarray(train.y).T
        with contextlib.redirect_stdout(io.StringIO()):
            return pyrenn.train_LM(x, y, pyrenn.CreateNN([2, 9, 1]), k_max=500)

    cold, warm, network = time_calls(fit_network, warm_runs=0)
    return Timing(cold, warm, lambda x: pyrenn.NNOut(np.asarray(x).T, network)[:, None])


def _compare_fits(
    case: str, timing: Timing, peer: str, peer_timing: Timing, test: gj.Rows
) -> BenchmarkRow:
    rmse, peer_rmse = (
        np.sqrt(np.mean((fit_timing.result(test.x) - test.y) ** 2))
        for fit_timing in (timing, peer_timing)
    )
    return compare_timings(case, timing, peer, peer_timing, f"test RMSE ×{rmse / peer_rmse:.2f}")


def _benchmark_against_scikit_learn(train: gj.Samples, test: gj.Samples) -> Iterator[BenchmarkRow]:
    """Compare the default ensembles with 12 scikit-learn networks of 8 tanh units per gas."""
    scaler = StandardScaler().fit(train.responses)
    mean = train.concentrations.mean(0)
    scale = train.concentrations.std(0)
    x, y = scaler.transform(train.responses), (train.concentrations - mean) / scale

    def fit_ensembles() -> list[list[MLPRegressor]]:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return [
                [
                    MLPRegressor(
                        hidden_layer_sizes=8, activation="tanh", solver="lbfgs", random_state=seed
                    ).fit(x, gas)
                    for seed in range(12)
                ]
                for gas in y.T
            ]

    peer_timing, x_test = time_calls(fit_ensembles, warm_runs=0), scaler.transform(test.responses)
    peer_estimates = np.mean(
        [[network.predict(x_test) for network in ensemble] for ensemble in peer_timing.result],
        axis=1,
    ).T
    for method in ("mlp", "bayesian-mlp"):
        calibrator = gj.METHODS[method]()
        assert isinstance(calibrator, gj.Regress)
        timing = time_calls(functools.partial(calibrator.fit_pipeline, train), warm_runs=1)
        estimates = jax.vmap(timing.result.predict)(test.responses)
        rmse = simulated_data.format_rmse(estimates, test)
        peer_rmse = simulated_data.format_rmse(mean + scale * peer_estimates, test)
        note = f"RMSE {rmse} against {peer_rmse}"
        yield compare_timings(
            f"{method}, 2 × 12 networks, {len(x):,} rows",
            timing,
            "scikit-learn L-BFGS",
            peer_timing,
            note,
        )


def _benchmark_pca(row_count: int, channel_count: int) -> BenchmarkRow:
    x = np.random.default_rng(0).normal(size=(row_count, channel_count)).cumsum(axis=1)
    table, fit_pca = gj.Rows(x, x[:, :1]), jax.jit(lambda rows: gj.PCA(10).fit(rows))
    timing = time_calls(lambda: fit_pca(table))
    peer_timing = time_calls(lambda: make_pipeline(StandardScaler(), PCA(10)).fit(x))
    max_difference = np.max(
        abs(timing.result.contributions - peer_timing.result[-1].explained_variance_ratio_)
    )
    case = f"PCA, {row_count:,} rows of {channel_count:,} channels"
    return compare_timings(
        case, timing, "scikit-learn", peer_timing, f"contributions within {max_difference:.0e}"
    )
