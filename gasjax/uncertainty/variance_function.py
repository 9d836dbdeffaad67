"""Noise whose variance depends on the signal."""

from typing import Self

import numpy as np
from jaxtyping import Float

from gasjax.core.box import Box
from gasjax.core.module import PlainModule
from gasjax.numerics.arrays import as_float, find_first_minimum, replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace, stop_gradient
from gasjax.numerics.control_flow import map_items
from gasjax.numerics.sampling import subsample_rows
from gasjax.numerics.statistics import sum_rows

MAX_ROWS = 2048
# Variances as coefficients of 1, z and z²: noise in proportion to an offset signal, proportional
# noise above a floor, and shot noise.
_RISING_SHAPES = np.array(
    [(a**2, 2 * a, 1) for a in (0.03, 0.08, 0.2, 0.4, 0.8, 1.6)]
    + [(a**2, 0, 1) for a in (0.05, 0.12, 0.25, 0.5)]
    + [(a, 1, 0) for a in (0.02, 0.1)]
)
# The candidates: constant noise, each shape from the low end, and each from the high end.
SHAPES = np.vstack([(1, 0, 0), _RISING_SHAPES, _RISING_SHAPES])
IS_FALLING = np.arange(len(SHAPES)) > len(_RISING_SHAPES)
# The same as polynomials in the distance from the low end, by substituting 1 − z.
_POLYNOMIALS = np.where(IS_FALLING[:, None], SHAPES @ [[1, 0, 0], [1, -1, 0], [1, -2, 1]], SHAPES)
# The gain in log likelihood by which a shape must beat constant noise.
MIN_LOG_LIKELIHOOD_GAIN = 2.3
# All candidates are scored at once on about this many cells, which then stay in the cache.
CHUNK_CELLS = 2048


class VarianceFunction(PlainModule):
    """A variance of a + b z + c z² times the mean variance, for z = (level − origin) / span."""

    origin: Float[AnyArray, " column"]
    span: Float[AnyArray, " column"]
    coefficients: Float[AnyArray, "3 column"]

    @classmethod
    def constant(cls, column_count: int) -> Self:
        ones = np.ones(column_count)
        return cls(as_float(0 * ones), as_float(ones), as_float(np.outer([1, 0, 0], ones)))

    @classmethod
    def from_residuals(
        cls,
        levels: Float[AnyArray, "row column"],
        residuals: Float[AnyArray, "row column"],
        weights: Float[AnyArray, "row column"],
    ) -> Self:
        """The most likely of `SHAPES`, if it is significantly better than constant noise.

        The likelihood is Laplace's, so that one outlier is not mistaken for a trend.
        """
        xp = get_namespace(levels, residuals, weights)
        if len(levels) > MAX_ROWS:
            kept, kept_weights = subsample_rows(weights.max(axis=1), MAX_ROWS)
            levels, residuals = levels[kept], residuals[kept]
            weights = weights[kept] * (kept_weights > 0)[:, None]
        levels, residuals, is_active = stop_gradient(levels), stop_gradient(residuals), weights > 0
        box = Box.around(levels, is_active)
        box = Box(*(xp.where(xp.isfinite(end), end, 0.0) for end in (box.lower, box.upper)))
        totals = sum_rows(weights)
        costs, mean_variances = _score_shapes(
            xp.where(is_active, box.to_unit(levels), 0.0),
            xp.where(is_active, abs(residuals), 0.0),
            weights / replace_zeros(totals),
        )
        gain = (costs[0] - costs.min(axis=0)) * totals
        best = xp.where(gain > MIN_LOG_LIKELIHOOD_GAIN, find_first_minimum(costs), 0)
        is_falling = xp.asarray(IS_FALLING)[best]
        return cls(
            xp.where(is_falling, box.upper, box.lower),
            xp.where(is_falling, -box.span, box.span),
            xp.asarray(SHAPES)[best].T / xp.take_along_axis(mean_variances, best[None], axis=0),
        )

    def evaluate(self, level: Float[AnyArray, "*row column"]) -> Float[AnyArray, "*row column"]:
        xp = get_namespace(level, self.origin)
        z = xp.minimum(xp.maximum((level - self.origin) / self.span, 0), 3)
        a, b, c = self.coefficients
        return a + z * (b + z * c)


def _score_shapes(
    z: Float[AnyArray, "row column"],
    magnitudes: Float[AnyArray, "row column"],
    fractions: Float[AnyArray, "row column"],
) -> tuple[Float[AnyArray, "shape column"], Float[AnyArray, "shape column"]]:
    """The negative log likelihood per row of each shape, and its mean variance."""
    xp, (row_count, column_count) = get_namespace(z, magnitudes, fractions), z.shape
    width = min(max(CHUNK_CELLS // row_count, 1), column_count)
    columns = np.minimum(np.arange(-(-column_count // width) * width), column_count - 1)

    def score_chunk(chunk: tuple[Float[AnyArray, "column row"], ...]) -> tuple[AnyArray, AnyArray]:
        z, magnitudes, fractions = chunk
        powers = xp.stack([xp.ones_like(z), z, z * z], axis=-1)
        variances = powers @ _POLYNOMIALS.T
        scale = (magnitudes * fractions)[:, None] @ (1 / xp.sqrt(variances))
        log_deviation = fractions[:, None] @ xp.log(variances) / 2
        costs = xp.log(replace_zeros(scale)) + log_deviation
        return costs, replace_zeros(fractions[:, None] @ powers @ _POLYNOMIALS.T)

    chunks = tuple(x.T[columns].reshape(-1, width, row_count) for x in (z, magnitudes, fractions))
    costs, means = map_items(xp, score_chunk, chunks)
    return (
        costs.reshape(-1, len(SHAPES))[:column_count].T,
        means.reshape(-1, len(SHAPES))[:column_count].T,
    )
