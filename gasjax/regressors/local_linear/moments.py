"""Local-linear fits from kernel-weighted moments, which one matrix product computes.

Inputs are scaled to the unit cube. With z = (1, x − ½), each row contributes w·zzᵀ and w·zy.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.numerics import linalg
from gasjax.numerics.backend import get_tiny, scale_tolerance

# A constant added to every kernel weight. It regularizes the fit toward the global plane where the
# neighbouring rows do not determine one, and far from all rows.
BACKGROUND_WEIGHT = 1e-12


class LocalFit(NamedTuple):
    """A local plane's value, gradient and leverage at its query point."""

    value: Float[Array, "*output"]
    slope: Float[Array, "*output input"]
    leverage: Float[Array, ""]


def compute_row_moments(
    x: Float[Array, "row input"], y: Float[Array, "row output"], weights: Float[Array, " row"]
) -> Float[Array, "row moment"]:
    """Each row's upper triangle of w·zzᵀ, followed by w·zy."""
    z = [jnp.ones(len(x)), *(x - 0.5).T]
    products = [z[i] * z[j] for i, j in zip(*np.triu_indices(len(z)), strict=True)]
    return weights[:, None] * jnp.column_stack([*products, *(entry[:, None] * y for entry in z)])


def compute_kernel(
    query: Float[Array, "point input"],
    x: Float[Array, "row input"],
    precision: Float[Array, " input"],
) -> Float[Array, "point row"]:
    """exp(−½ Σ (query − x)² / h²), where `precision` is 1 / h²."""
    axes = range(x.shape[1])
    return jnp.exp(
        sum(-0.5 * precision[i] * (query[:, None, i] - x[None, :, i]) ** 2 for i in axes)
    )


def solve_local_fit(
    moment_sums: Float[Array, " moment"], query: Float[Array, " input"]
) -> LocalFit:
    """Solve for the weighted least-squares plane of `moment_sums`, and evaluate it at `query`.

    The leverage zᵀ(ZᵀWZ)⁻¹z is the hat value at a row. It exceeds the fit's relative variance by
    a factor of up to √2 per input, which approximates the smoothing bias at the optimal bandwidth.
    """
    size = len(query) + 1
    moment_index = np.zeros((size, size), int)
    moment_index[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    total_weight = moment_sums[0] + get_tiny()
    means = moment_sums / total_weight
    x_mean = means[1:size]
    second_moments = jnp.array(
        [
            [means[moment_index[min(i, j), max(i, j)]] for j in range(1, size)]
            for i in range(1, size)
        ]
    )
    x_covariance = (
        second_moments - jnp.outer(x_mean, x_mean) + scale_tolerance(1e-14) * jnp.eye(size - 1)
    )
    y = means[moment_index.max() + 1 :].reshape(size, -1)
    xy_covariance = y[1:].T - jnp.outer(y[0], x_mean)
    offset = query - 0.5 - x_mean
    solved_offset = linalg.solve(x_covariance, offset)
    return LocalFit(
        y[0] + jnp.sum(xy_covariance * solved_offset[None], axis=1),
        linalg.solve(x_covariance, xy_covariance),
        (1 + jnp.abs(jnp.sum(offset * solved_offset))) / total_weight,
    )
