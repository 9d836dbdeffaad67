"""Decision, detection and quantification limits (DIN 32645, ISO 11843), from the intervals."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from gasjax.core.estimate import Estimate, Status
from gasjax.core.fitted import AbstractFittedCalibrator
from gasjax.numerics.arrays import Conditions, as_float
from gasjax.runtime.batching import batch_map

# The concentration grid, as fractions of the highest calibrated concentration.
GRID_FRACTIONS = np.append(0.0, np.geomspace(1e-9, 1, 400))


class Limits(NamedTuple):
    """The limits of each gas, and the `status` of the estimate for a blank.

    A limit is NaN if it is above the calibrated range, or if blanks are extrapolated and it is
    below a tenth of the lowest calibrated concentration.
    """

    decision: Float[np.ndarray, " gas"]
    detection: Float[np.ndarray, " gas"]
    quantification: Float[np.ndarray, " gas"]
    status: Int[np.ndarray, " gas"]


def compute_limits(
    fitted: AbstractFittedCalibrator,
    background: Float[np.ndarray, " gas"],
    ranges: Float[np.ndarray, "gas 2"],
    conditions: Conditions,
    alpha: float,
    beta: float,
    k: float,
) -> Limits:
    """The limits of each gas, with the other gases at `background`.

    With h the half-width of a one-sided interval:

    decision = h_α(0)      detection = decision + max(h_β(0), h_β(detection))
    quantification = k × h_α/2(quantification)
    """
    rows, condition_values = [], jax.tree.map(as_float, dict(conditions))
    levels = np.array([1 - 2 * alpha, 1 - 2 * beta, 1 - alpha])
    for gas, (lowest, highest) in enumerate(ranges):
        x = highest * GRID_FRACTIONS
        c = np.where(np.arange(len(ranges)) == gas, x[:, None], background[None])
        items = np.tile(c, (len(levels), 1)), np.repeat(levels, len(x))
        estimates = batch_map(
            _estimate_mixture, items, fitted, condition_values, heavy=fitted.heavy
        )
        low, high = (
            bounds[:, gas].reshape(len(levels), -1) for bounds in (estimates.low, estimates.high)
        )
        decision = high[0, 0]
        detection = _find_crossing(x, decision + np.maximum(-low[1, 0], x - low[1]))
        quantification = _find_crossing(x, k * np.maximum(high[2] - x, x - low[2]))
        status = estimates.status[0]
        minimum = lowest / 10 if status & Status.EXTRAPOLATED.value else -np.inf
        values = np.array([decision, detection, quantification])
        rows.append((*np.where(values >= minimum, values, np.nan), status))
    return Limits(*(np.array(column) for column in zip(*rows, strict=True)))


def _estimate_mixture(
    item: tuple[Array, Array], fitted: AbstractFittedCalibrator, conditions: dict
) -> Estimate:
    return fitted.estimate_mixture(item[0], conditions, item[1])


def _find_crossing(x: Float[np.ndarray, " point"], threshold: Float[np.ndarray, " point"]) -> float:
    """The lowest x with x ≥ `threshold`, by linear interpolation; NaN if there is none."""
    excess = x - threshold
    index = int(np.argmax(excess[1:] >= 0)) + 1
    if not excess[index] >= 0:
        return np.nan
    return float(np.interp(0, excess[index - 1 : index + 1], x[index - 1 : index + 1]))
