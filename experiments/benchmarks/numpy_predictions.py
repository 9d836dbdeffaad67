"""`predict` beside plain NumPy scripts that compute the same values, intervals and flags."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import stats

import gasjax as gj
from experiments.benchmarks import simulated_data
from experiments.benchmarks.timing import BenchmarkRow, compare_timings, time_calls

ROW_COUNT = 100_000
STATUS_WORDS = np.array(["ok", "extrapolated", "poor fit", "extrapolated, poor fit"])

type Matrix = Float[np.ndarray, "row column"]
type Flags = Bool[np.ndarray, " row"]


def benchmark_predictions() -> Iterator[BenchmarkRow]:
    train, test = (simulated_data.simulate_table(ROW_COUNT, 2, 12, seed) for seed in (0, 1))
    readings = test.filter(like="s").drop(columns=["gas0", "gas1"])
    for method in ("linear", "pls", "polynomial"):
        model = gj.calibrate(train, "gas*", "s*", method=method)
        timing = time_calls(functools.partial(model.predict, readings), 10)
        predict_values = functools.partial(VALUE_FUNCTIONS[method], model.fitted)
        script = _invert_lines if method == "linear" else _add_conformal_intervals
        peer = time_calls(functools.partial(script, model.fitted, predict_values, readings), 10)
        bare = time_calls(functools.partial(predict_values, readings.to_numpy()), 10)
        expected, actual = peer.result.to_numpy(), timing.result.to_numpy()
        note = (
            f"differ by {abs(actual[:, :-1] - expected[:, :-1]).max():.0e}, and in "
            f"{np.sum(actual[:, -1] != expected[:, -1])} flags; "
            f"values alone {bare.warm / timing.warm:.2f}×"
        )
        yield compare_timings(f"predict, {method}, 100,000 × 12", timing, "NumPy", peer, note)


def _compute_gain(fitted: Any) -> tuple[Matrix, Matrix]:
    """The generalized least-squares gain, and the covariance of the estimate."""
    slope = fitted.model.law.slope
    covariance = np.linalg.inv(slope.T @ fitted.noise.precision @ slope)
    return covariance @ slope.T @ fitted.noise.precision, covariance


def _predict_linear(fitted: Any, y: Matrix) -> Matrix:
    return (y - fitted.model.law.intercept) @ _compute_gain(fitted)[0].T


def _predict_pls(fitted: Any, y: Matrix) -> Matrix:
    pls = fitted.pipeline.regressor
    coefficients = np.einsum("oc,oci->oi", pls.loadings, pls.rotations)
    return y @ coefficients.T + (pls.mean - np.sum(coefficients * pls.centre, axis=1))


def _predict_polynomial(fitted: Any, y: Matrix) -> Matrix:
    polynomial = fitted.pipeline.regressor
    scaled = np.vstack([np.ones(len(y)), (2 * polynomial.box.to_unit(y) - 1).T])
    factors = itertools.combinations_with_replacement(scaled, polynomial.highest_degree)
    terms = np.array([functools.reduce(np.multiply, columns) for columns in factors])
    return (polynomial.coefficients @ terms).T


VALUE_FUNCTIONS = {
    "linear": _predict_linear,
    "pls": _predict_pls,
    "polynomial": _predict_polynomial,
}


def _add_conformal_intervals(
    fitted: Any, predict: Callable[[Matrix], Matrix], table: pd.DataFrame
) -> pd.DataFrame:
    y, errors, domain, limits = table.to_numpy(), fitted.errors, fitted.domain, fitted.limits
    c = predict(y)
    scale = np.sqrt(_evaluate_variance(errors.variance_function, c))
    ranks = np.sum(errors.cumulative_weights < 0.95 * (errors.cumulative_weights[-1] + 1), axis=0)
    half_width = scale * errors.magnitudes[ranks, np.arange(len(ranks))]
    margin = 4 * scale * errors.deviation
    is_outside = np.any((c < limits.lower - margin) | (c > limits.upper + margin), axis=1)
    is_outside |= np.any((y < domain.bounds.lower) | (y > domain.bounds.upper), axis=1)
    offsets = y - domain.centre
    distance = np.sum(offsets @ domain.covariance.precision * offsets, axis=1) / y.shape[1]
    return _build_frame(c, half_width, is_outside, distance > domain.limit)


def _invert_lines(
    fitted: Any, predict: Callable[[Matrix], Matrix], table: pd.DataFrame
) -> pd.DataFrame:
    y, law, noise, limits = table.to_numpy(), fitted.model.law, fitted.noise, fitted.limits
    c, (gain, covariance) = predict(y), _compute_gain(fitted)
    responses = c @ law.slope.T + law.intercept
    leverage = np.sum((np.column_stack([np.ones(len(c)), c]) @ fitted.model.root[0].T) ** 2, axis=1)
    excess = _evaluate_variance(fitted.variance_function, responses) - 1
    terms, base = (gain * noise.deviation) ** 2, np.diag(covariance)
    growth = excess @ terms.T / terms.sum(axis=1) * np.minimum(base / terms.sum(axis=1), 1)
    noise_variance = 1 + excess @ (1 / np.diag(noise.precision) / noise.deviation**2) / y.shape[1]
    residuals = y - responses
    misfit = np.sum(residuals @ noise.precision * residuals, axis=1) / (noise_variance + leverage)
    redundant, fraction = y.shape[1] - c.shape[1], noise.estimated_fraction
    dof = noise.dof - fraction * redundant
    inflation = (noise.dof + fraction * misfit) / dof
    inflation *= 1 + (1 - fraction) * 4 * redundant / y.shape[1] / noise.dof
    error = np.sqrt(base * (1 + growth + leverage[:, None]) * inflation[:, None])
    margin = stats.t.isf(1e-4, dof) * error
    is_outside = np.any((c < limits.lower - margin) | (c > limits.upper + margin), axis=1)
    ratio = misfit / redundant * dof / noise.dof / fitted.widening.max() ** 2
    half_width = stats.t.ppf(0.975, dof) * error * fitted.widening
    return _build_frame(c, half_width, is_outside, ratio > stats.f.isf(1e-4, redundant, dof))


def _evaluate_variance(function: Any, levels: Matrix) -> Matrix:
    z, (a, b, c) = np.clip((levels - function.origin) / function.span, 0, 3), function.coefficients
    return a + z * (b + z * c)


def _build_frame(c: Matrix, half_width: Matrix, is_outside: Flags, is_poor: Flags) -> pd.DataFrame:
    numbers = np.stack([c, c - half_width, c + half_width], axis=2).reshape(len(c), -1)
    status = pd.array(STATUS_WORDS, dtype="str").take(is_outside + 2 * is_poor)
    return pd.DataFrame(numbers).assign(status=status)
