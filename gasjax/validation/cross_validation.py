"""Cross-validate a calibrator: check the samples, fit the folds, and score the held-out rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from gasjax.core.calibrator import AbstractCalibrator
from gasjax.core.cross_fitting import CrossFit, FitContext, Selection
from gasjax.core.estimate import UNUSABLE, Estimate, Status
from gasjax.core.fitted import AbstractFittedCalibrator
from gasjax.core.log_axis import LogAxis
from gasjax.core.samples import Samples
from gasjax.errors import InputError
from gasjax.numerics.arrays import as_float
from gasjax.numerics.control_flow import index_tree
from gasjax.runtime.hardware import limit_blas_threads
from gasjax.runtime.memory import check_memory, get_host_memory
from gasjax.runtime.pytrees import to_numpy
from gasjax.validation.scores import NormalizedResiduals, Scores, compute_scores

type Table = Float[np.ndarray, "*row gas"]


class ValidationResult(NamedTuple):
    """A `CrossFit` with its scores, and with intervals widened if they covered too few rows.

    With an `axis`, the scores are in decades. `selection` is empty unless a selector was fitted.
    """

    fitted: AbstractFittedCalibrator
    trials: Estimate
    scores: list[Scores]
    axis: LogAxis | None
    selection: Selection

    @property
    def held_out(self) -> Estimate:
        return index_tree(self.trials, 0)


def cross_validate(
    calibrator: AbstractCalibrator, samples: Samples, context: FitContext
) -> ValidationResult:
    """Validate any calibrator on NumPy samples, or raise InputError if it does not suit them."""
    check_memory(calibrator.estimate_memory(samples), get_host_memory())
    check_suitability(calibrator, samples, context)
    with limit_blas_threads(), np.errstate(all="ignore"):
        result = _score_trials(to_numpy(calibrator).cross_fit(samples, context), samples)
    check_fit_status(Status(int(result.fitted.status)), context.method)
    _check_identifiable(result, samples, context.method)
    return result


def check_suitability(
    calibrator: AbstractCalibrator, samples: Samples, context: FitContext
) -> None:
    check_row_count(len(samples.weights), calibrator.rows_needed(samples), context.method)
    calibrator.check_samples(samples, context)


def check_row_count(row_count: int, min_rows: int, method: str, *notes: str) -> None:
    if row_count < min_rows:
        cause = f"Too few rows: {method} needs at least {min_rows} here, and there are {row_count}."
        raise InputError(" ".join([cause, *notes]))


def check_fit_status(status: Status, method: str) -> None:
    if status & UNUSABLE:
        raise InputError(
            f"The fit of {method} is unusable ({status.words}). Check that its equation is "
            "finite over these concentrations, or try a simpler method."
        )


def find_rejected_rows(samples: Samples) -> Bool[np.ndarray, " row"]:
    """The rows to which a robust fit has given less than half of their weight."""
    return samples.weights < 0.5


def find_tested_cells(samples: Samples) -> Bool[np.ndarray, "row gas"]:
    """The reference concentrations that some fold predicts."""
    return samples.folds.splits()[1].any(axis=0)[:, None] & np.isfinite(samples.concentrations)


def get_scale_function(axis: LogAxis | None) -> Callable[[Table], Table]:
    """The map from concentrations to the axis on which errors are scored."""
    return lambda c: c if axis is None else axis.to_log(c)


def _score_trials(fit: CrossFit, samples: Samples) -> ValidationResult:
    folds, trials, scale = samples.folds, fit.trials, get_scale_function(fit.axis)
    points = trials.value, trials.low, trials.high, trials.value + trials.error
    value, low, high, one_sigma = map(scale, points)
    errors = value - scale(samples.concentrations)
    half_widths = np.maximum(np.where(errors > 0, value - low, high - value), one_sigma - value)
    # The interval of an extrapolated row is not scored, except forward in time, where future rows
    # will be like it. Nor is that of a row which a robust fit has rejected.
    is_scored = (trials.status & Status.EXTRAPOLATED.value == 0) | folds.forward
    is_scored &= ~find_rejected_rows(samples)[None]
    ratios = np.where(is_scored[..., None], abs(errors) / half_widths, np.nan)
    scores = []
    for gas, is_tested in enumerate(find_tested_cells(samples).T):
        residuals = NormalizedResiduals(
            ratios[:, is_tested, gas], folds.labels[is_tested], folds.forward, fit.is_conformal
        )
        scores.append(compute_scores(errors[0, is_tested, gas], residuals))
    factors = as_float([score.widening for score in scores])
    empty = np.zeros((0, len(scores)))
    selection = fit.selection or Selection((), empty, empty)
    fitted = to_numpy(fit.fitted.widen(factors))
    return ValidationResult(fitted, trials.widen(factors), scores, fit.axis, selection)


def _check_identifiable(result: ValidationResult, samples: Samples, method: str) -> None:
    if any(score.failed < score.rows for score in result.scores):
        return
    rows = samples.take(np.linspace(0, len(samples.weights) - 1, 8).astype(int))
    if np.all(result.fitted.estimate_many(rows.responses, rows.conditions).status & UNUSABLE.value):
        raise InputError(
            f"Under {method}, the readings do not determine the concentrations. Each gas needs "
            "a pattern of its own across the sensors, and a term in the model's equation."
        )
