"""Fit each fold and all rows, and collect the held-out estimates."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from gasjax.core.estimate import UNUSABLE, Estimate
from gasjax.core.fitted import AbstractFittedCalibrator
from gasjax.core.fitting import Key
from gasjax.core.log_axis import LogAxis
from gasjax.core.observation import Observation
from gasjax.core.samples import Samples
from gasjax.numerics.arrays import as_float
from gasjax.numerics.control_flow import index_tree
from gasjax.runtime.batching import map_fits
from gasjax.runtime.hardware import count_cores, limit_blas_threads
from gasjax.runtime.memory import get_host_memory
from gasjax.runtime.pytrees import has_tracers
from gasjax.runtime.threads import map_parallel

# The coverage probability of the held-out intervals.
VALIDATION_LEVEL = 0.95


class FitContext(NamedTuple):
    """The random key, and the names of the method and the targets for error messages."""

    key: Key
    method: str = "the method"
    targets: tuple[str, ...] = ()


class Selection(NamedTuple):
    """The selection loss and the ensemble weight of each candidate that a selector compared.

    `forward_name` is the best candidate that has a forward model.
    """

    names: tuple[str, ...]
    errors: Float[np.ndarray, "candidate gas"]
    weights: Float[np.ndarray, "candidate gas"]
    forward_name: str | None = None


class CrossFit[Fitted: AbstractFittedCalibrator](NamedTuple):
    """The fit to all rows, and the estimates of the fits that did not see a row.

    Attributes:
        fitted: The fit to all rows.
        trials: The estimates for `Folds.build_trials`, with NaN where there is none.
        is_conformal: Whether the intervals were set from the first of these same trials.
        axis: The axis on which errors are scored, or None for a linear one.
        selection: The candidates, if the calibrator is a selector.
    """

    fitted: Fitted
    trials: Estimate
    is_conformal: bool
    axis: LogAxis | None = None
    selection: Selection | None = None


def map_folds[T](fit: Callable[[Samples], T], samples: Samples, bytes_per_fit: int) -> list[T]:
    """`fit` of the training rows of each fold, and then of all rows."""
    masks = samples.folds.build_training_masks()
    if has_tracers(samples):
        stacked = map_fits(lambda mask: fit(samples.reweight(mask)), masks)
        return [index_tree(stacked, fold) for fold in range(len(masks))]
    workers = min(count_cores(), max(get_host_memory() // (2 * bytes_per_fit), 1))
    with limit_blas_threads():
        return map_parallel(lambda mask: fit(samples.reweight(mask)), masks, workers)


def estimate_trials(fits: list[AbstractFittedCalibrator], samples: Samples) -> Estimate:
    """The estimates for `Folds.build_trials`, from the NumPy results of `map_folds`."""
    folds, row_count = samples.folds.build_trials(), len(samples.weights)
    numbers = np.full((4, *folds.shape, samples.concentrations.shape[1]), np.nan)
    trials = Estimate(*numbers, np.zeros(folds.shape, np.int32), np.full(folds.shape, np.nan))  # type: ignore[call-arg]

    def estimate_fold(fold: int) -> None:
        indices = np.nonzero(folds == fold)
        response, conditions = index_tree((samples.responses, samples.conditions), indices[1])
        rows = Observation(response, conditions, planned_rows=row_count)
        estimate = fits[fold].estimate_rows(rows, as_float(VALIDATION_LEVEL))
        for column, values in zip(*map(jax.tree.leaves, (trials, estimate)), strict=True):
            column[indices] = values

    map_parallel(estimate_fold, range(len(fits) - 1), count_cores())
    numbers[:, trials.status & UNUSABLE.value > 0] = np.nan
    return trials
