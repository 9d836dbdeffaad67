"""Weights that reject failed exposures: a redescending loss, by iterative reweighting."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from gasjax.core.samples import Samples
from gasjax.runtime.progress import reserve_step
from gasjax.validation.cross_validation import ValidationResult

MAX_ITERATIONS = 5
# In robust standard deviations: a row has full weight up to the first, and none past the second.
FULL_WEIGHT_LIMIT, ZERO_WEIGHT_LIMIT = 4.0, 8.0
MEDIAN_TO_STD = 1.4826


def compute_robust_weights(
    validate: Callable[[Samples], ValidationResult], samples: Samples
) -> Float[np.ndarray, " row"]:
    """Weights from held-out errors, so that a flexible model cannot absorb an outlier."""
    samples = samples.replace_fields(folds=samples.folds.ignore_time_order())
    weights = np.ones(len(samples.weights))
    for iteration in range(MAX_ITERATIONS):
        with reserve_step(1 / 3):
            held_out = validate(samples.reweight(weights)).held_out
        errors = abs(held_out.value - samples.concentrations)
        # In the first iteration, the standard errors are distorted by the outliers themselves.
        scores = np.ma.masked_invalid(errors / (held_out.error if iteration else 1.0))
        scale = MEDIAN_TO_STD * np.ma.median(scores, axis=0) + 1e-9 * scores.max(axis=0)
        largest = (scores / scale).filled(0.0).max(axis=1)
        margin = (ZERO_WEIGHT_LIMIT - largest) / (ZERO_WEIGHT_LIMIT - FULL_WEIGHT_LIMIT)
        previous, weights = weights, np.clip(margin, 0, 1) ** 2
        if np.max(abs(weights - previous)) < 0.05:
            break
    return weights
