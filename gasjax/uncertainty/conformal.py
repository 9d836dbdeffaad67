"""Conformal intervals from held-out errors."""

from typing import Self

import numpy as np
from jaxtyping import Float

from gasjax.core.module import PlainModule
from gasjax.numerics.arrays import Scalar, Setting
from gasjax.numerics.backend import AnyArray, get_namespace, scale_tolerance
from gasjax.numerics.distributions import compute_t_quantile
from gasjax.numerics.statistics import count_levels, sum_rows
from gasjax.runtime.padding import get_padded_size, pad_rows
from gasjax.uncertainty.variance_function import VarianceFunction

# With fewer distinct concentrations, held-out errors reflect the gaps between them, not the noise.
MIN_VARIANCE_LEVELS = 6

type Table = Float[AnyArray, "row gas"]


def compute_conformal_quantile(
    sorted_scores: Float[AnyArray, "row ..."],
    cumulative_weights: Float[AnyArray, "row ..."],
    level: Setting,
) -> Float[AnyArray, "..."]:
    """The score of rank ⌈level × (n + 1)⌉ in each column, or the largest if n is too small."""
    xp = get_namespace(sorted_scores, level)
    rank = _compute_conformal_rank(cumulative_weights[-1], level)
    index = xp.minimum((cumulative_weights < rank).sum(axis=0), len(sorted_scores) - 1)
    return xp.take_along_axis(sorted_scores, index[None], axis=0)[0]


def _compute_conformal_rank(count: AnyArray, level: Setting) -> AnyArray:
    return level * (count + 1) - scale_tolerance(1e-9)


class HeldOutErrors(PlainModule):
    """The absolute out-of-fold errors, each divided by the relative noise at its prediction.

    `magnitudes` are in ascending order, and `deviation` is their root mean square.
    """

    variance_function: VarianceFunction
    magnitudes: Table
    cumulative_weights: Table
    deviation: Float[AnyArray, " gas"]

    @classmethod
    def from_predictions(cls, predictions: Table, references: Table, weights: Table) -> Self:
        xp = get_namespace(predictions, references, weights)
        predictions = xp.where(weights > 0, predictions, references)
        errors = predictions - references
        has_levels = count_levels(references, weights, MIN_VARIANCE_LEVELS) == MIN_VARIANCE_LEVELS
        variance_function = VarianceFunction.from_residuals(
            predictions, errors, weights * has_levels[None]
        )
        magnitudes = abs(errors) / xp.sqrt(variance_function.evaluate(predictions))
        order = xp.argsort(magnitudes, axis=0)
        ranked = (
            xp.take_along_axis(magnitudes, order, axis=0),
            xp.cumsum(xp.take_along_axis(weights, order, axis=0), axis=0),
        )
        if xp is np:  # so that compiled estimates do not depend on the exact row count
            ranked = pad_rows(ranked, get_padded_size(len(magnitudes)))
        deviation = xp.sqrt(sum_rows(weights * magnitudes**2) / sum_rows(weights))
        return cls(variance_function, *ranked, deviation)

    def compute_half_width(self, level: Scalar) -> Float[AnyArray, " gas"]:
        """The conformal quantile or, with too few rows for it, at least Student's t interval."""
        xp, count = get_namespace(self.magnitudes, level), self.cumulative_weights[-1]
        quantile = compute_conformal_quantile(self.magnitudes, self.cumulative_weights, level)
        has_enough_rows = _compute_conformal_rank(count, level) <= count
        if xp is np and has_enough_rows.all():
            return quantile
        student = compute_t_quantile(level, count) * self.deviation
        return xp.where(has_enough_rows, quantile, xp.maximum(quantile, student))
