"""Simulated voltage traces of the electrode, and the readings filtered from them."""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

import gasjax as gj

SAMPLE_RATE = gj.simulate.TRACE_HERTZ
# Each filter reduces white noise about as much as a 20-sample mean, so they differ mainly in lag.
FILTERS: dict[str, Callable] = {
    "moving average": functools.partial(gj.filters.moving_average, window=20),
    "Butterworth": functools.partial(gj.filters.butterworth, cutoff=0.225, rate=SAMPLE_RATE),
    "Kalman": functools.partial(gj.filters.kalman, drift=0.1, noise=1.0),
}
# Columns: concentration in mg/L, temperature in °C, and pH.
STANDARDS = np.array(
    [*itertools.product(np.geomspace(0.5, 50, 9), np.linspace(10, 35, 6), np.linspace(8, 11, 5))]
)
TEST_SOLUTIONS = np.array(
    [[1, 12, 10.6], [2.5, 32, 8.4], [5, 22, 9.1], [12, 17, 8.6], [25, 28, 9.9], [40, 24, 10.8]]
)


def simulate_traces(key: PRNGKeyArray, solutions: Float[Array | np.ndarray, "row 3"]) -> Array:
    return gj.simulate.electrode_traces(key, *_unpack_solutions(solutions))


def simulate_readings(
    key: PRNGKeyArray, solutions: Float[Array | np.ndarray, "row 3"]
) -> gj.Samples:
    """Simulate one reading of each solution: the last value of its trace's moving average."""
    c, conditions = _unpack_solutions(solutions)
    readings = FILTERS["moving average"](simulate_traces(key, solutions))[-1]
    return gj.Samples(c, readings[:, None], conditions)


def sample_solutions(key: PRNGKeyArray, count: int) -> Float[Array, "row 3"]:
    uniform = jax.random.uniform(key, (3, count))
    return jnp.column_stack([0.5 * 100 ** uniform[0], 10 + 25 * uniform[1], 8 + 3 * uniform[2]])


def evaluate_filters(seed: int) -> pd.DataFrame:
    """Compute each filter's steady-state error and the 90% rise time of its step response."""
    raw_traces = simulate_traces(jax.random.key(seed), STANDARDS)
    truth = jax.vmap(gj.simulate.ammonia_electrode().response)(*_unpack_solutions(STANDARDS)).T
    step, rows = np.append(np.zeros(200), np.ones(200)), []
    for name, apply_filter in ({"none": np.asarray} | FILTERS).items():
        errors = (apply_filter(raw_traces) - truth)[-50:]
        rise_time = (np.argmax(apply_filter(step) >= 0.9) - 200) / SAMPLE_RATE
        rows.append((name, float(np.sqrt(np.mean(errors**2))), float(abs(errors).max()), rise_time))
    return pd.DataFrame(rows, columns=["filter", "rms_mv", "worst_mv", "seconds_to_90_percent"])


def _unpack_solutions(
    solutions: Float[Array | np.ndarray, "row 3"],
) -> tuple[Array, dict[str, Array]]:
    c, celsius, ph = jnp.asarray(solutions).T
    return c[:, None], {"T": celsius, "pH": ph}
