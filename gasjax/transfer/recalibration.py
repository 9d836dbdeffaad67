"""Correct a fitted calibrator from a few reference rows."""

import functools

import numpy as np
from jaxtyping import Float

from gasjax.calibrators.invert import compute_forward_residuals
from gasjax.core.fitted import AbstractFittedCalibrator
from gasjax.core.samples import Samples
from gasjax.errors import InputError
from gasjax.numerics.arrays import as_float
from gasjax.preprocess.scaling import Scaling
from gasjax.transfer.corrected import DriftCorrected

# A gain further from 1 than this factor is a fault, or comes from references that are too similar.
MAX_GAIN = 10.0


def recalibrate(
    fitted: AbstractFittedCalibrator, references: Samples, gain: bool = False
) -> AbstractFittedCalibrator:
    """Correct each sensor against the forward model or, without one, each estimate.

    The correction replaces any earlier one. References that scatter little do not narrow the
    intervals, as they cannot show how the sensors will drift next.
    """
    return fitted.correct_drift(references, functools.partial(_fit_correction, gain=gain))


def _fit_correction(
    fitted: AbstractFittedCalibrator, references: Samples, gain: bool
) -> DriftCorrected:
    c, y, forward = references.concentrations, references.responses, fitted.forward
    reading_drift, estimate_drift = (Scaling(np.zeros(n), np.ones(n)) for n in (len(y.T), len(c.T)))
    corrects_sensors = forward and np.isfinite(c).all() and np.isfinite(y).any(axis=0).all()
    if corrects_sensors:
        rows = references.to_forward_rows()
        residuals, _ = compute_forward_residuals(forward.model, rows, fitted.condition_names)
        expected = np.where(rows.weights > 0, y - residuals, np.nan)
        reading_drift = _fit_drift(expected, y, gain, forward.noise.deviation)
    estimate = fitted.estimate_many(reading_drift.apply(y), references.conditions)
    if not corrects_sensors:
        estimate_drift = _fit_drift(c, estimate.value, gain, np.nanmedian(estimate.error, axis=0))

    scores = (estimate.value - estimate_drift.centre - estimate_drift.scale * c) / estimate.error
    count = np.isfinite(scores).sum(axis=0)
    dof = np.maximum(count - 1 - gain, 1)
    # The reduced χ² is lowered by one standard error, so that chance seldom widens the intervals.
    variance_factor = np.nansum(scores**2, axis=0) / (dof + np.sqrt(2 * dof))
    # A sensor that has lost gain may have kept its noise.
    variance_factor = np.maximum(variance_factor, max(np.mean(reading_drift.scale**-2), 1.0))
    used = np.where(np.isfinite(scores), c, np.nan)
    slope_variance = 1 / (count * np.nanvar(used, axis=0)) if gain else np.zeros(len(count))
    fields = map(as_float, (variance_factor, count, np.nanmean(used, axis=0), slope_variance))
    return DriftCorrected.wrap(fitted, reading_drift, estimate_drift, *fields)


def _fit_drift(
    expected: Float[np.ndarray, "row column"],
    observed: Float[np.ndarray, "row column"],
    gain: bool,
    noise: Float[np.ndarray, " column"],
) -> Scaling:
    """observed = offset + gain × expected. A column that hardly varies keeps the gain 1."""
    is_paired = np.isfinite(expected) & np.isfinite(observed)
    if not is_paired.any(axis=0).all():
        raise InputError("Each target needs a reference row that the model can answer.")
    x, y = (np.where(is_paired, values, np.nan) for values in (expected, observed))
    x_mean, y_mean, slope = np.nanmean(x, axis=0), np.nanmean(y, axis=0), np.ones(x.shape[1])
    if gain:
        squares = np.nansum((x - x_mean) ** 2, axis=0)
        varies = squares > (3 * noise) ** 2
        slope[varies] = np.nansum((x - x_mean) * (y - y_mean), axis=0)[varies] / squares[varies]
        if np.any((slope < 1 / MAX_GAIN) | (slope > MAX_GAIN)):
            worst = slope[np.argmax(abs(np.log(np.maximum(slope, 1e-9))))]
            raise InputError(
                f"The references give gain={worst:.3g}, which is outside [{1 / MAX_GAIN:g}, "
                f"{MAX_GAIN:g}]. Check their unit and the sensors, or correct the offset alone."
            )
    return Scaling(y_mean - slope * x_mean, slope)
