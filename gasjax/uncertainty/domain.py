"""The applicability domain: whether an input resembles the calibration's."""

from dataclasses import replace
from typing import Self

import numpy as np
from jaxtyping import Float

from gasjax.core.box import MARGIN, Box
from gasjax.core.module import PlainModule
from gasjax.core.samples import Rows
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Scalar, replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.numerics.distributions import compute_t_quantile
from gasjax.numerics.statistics import compute_moments, compute_weighted_mean, compute_weighted_std
from gasjax.uncertainty.covariance import Covariance

type Inputs = Float[AnyArray, "*row input"]


class ApplicabilityDomain(PlainModule):
    """The calibration inputs, as `bounds` and a `limit` on the Mahalanobis distance."""

    centre: Float[AnyArray, " input"]
    covariance: Covariance
    limit: Scalar
    bounds: Box

    @classmethod
    def from_rows(cls, rows: Rows) -> tuple[Self, Float[AnyArray, " row"]]:
        """The domain, and the leave-one-out distance of each row."""
        weights, input_count = rows.row_weights[:, None], rows.x.shape[1]
        xp, centre = get_namespace(rows.x, weights), compute_weighted_mean(rows.x, weights)
        offsets, floor = rows.x - centre, 1e-9 * replace_zeros(abs(centre))
        covariance = Covariance.from_residuals(offsets, weights, np.ones(1), floor)
        # Only the precision is used, and above 256 inputs the factor holds the rows themselves.
        covariance = replace(covariance, factor=np.zeros((0, 0)))
        distances = _compute_mahalanobis(covariance, offsets)
        # A new row lies further out than the rows from which the covariance was estimated.
        leverage = xp.minimum(covariance.estimated_fraction * distances / covariance.dof, 0.9)
        distances /= (1 - leverage) * input_count
        limit = 2 * xp.where(weights[:, 0] > 0, distances, 0.0).max() + 10 / input_count
        # The margin grows if few rows delimit the range, and with the expected maximum of the noise
        # over the inputs.
        box = Box.around(rows.x, weights > 0)
        tail = compute_t_quantile(1 - 0.01 / input_count, covariance.dof) - 2
        noise = _compute_residual_std(offsets, rows.y, weights)
        margin = box.span * (MARGIN + 5 / covariance.dof) + tail * noise
        return cls(
            centre, covariance, limit, Box(box.lower - margin, box.upper + margin)
        ), distances

    def compute_distance(self, x: Inputs) -> Float[AnyArray, "*row"]:
        """The squared Mahalanobis distance, divided by the number of inputs."""
        return _compute_mahalanobis(self.covariance, x - self.centre) / x.shape[-1]


def _compute_residual_std(
    x: Float[AnyArray, "row input"],
    y: Float[AnyArray, "row output"],
    weights: Float[AnyArray, "row 1"],
) -> Float[AnyArray, " input"]:
    """The standard deviation of each input around a parabola in each output."""
    xp, (mean, std) = get_namespace(x, y, weights), compute_moments(y, weights)
    scaled = (y - mean) / replace_zeros(std)
    design = xp.hstack([xp.ones_like(weights), scaled, scaled**2])
    weighted = (design * weights).T
    coefficients = linalg.solve(linalg.regularize(weighted @ design, 1e-9), (weighted @ x).T)
    return compute_weighted_std(x - design @ coefficients.T, weights)


def _compute_mahalanobis(covariance: Covariance, offsets: Inputs) -> Float[AnyArray, "*row"]:
    (weighted,) = covariance.apply_precision([offsets], np.ones(offsets.shape[-1], bool))
    return linalg.dot(weighted, offsets)
