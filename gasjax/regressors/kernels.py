"""Kernel functions, and low-rank features that approximate a kernel matrix."""

from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gasjax.core.samples import Rows
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Setting
from gasjax.numerics.backend import AnyArray, get_namespace, scale_tolerance
from gasjax.numerics.control_flow import loop_while, set_items
from gasjax.numerics.sampling import subsample_rows
from gasjax.numerics.statistics import compute_moments

CENTRES_PER_FEATURE = 6
CHUNK_ROWS = 2048
# Ridge penalties that regularize about as the SVR does, in units of std(y) / C.
RIDGES = (0.03, 0.3)
# A pivot below this fraction of the largest k(x, x) is rounding error.
PIVOT_TOLERANCE = 1e-11
# A pivot below this multiple of 1 / (C × row count) does not change the SVR's fit.
MIN_RELATIVE_PIVOT = 0.01


def compute_squared_distances(
    a: Float[AnyArray, "*batch a input"], b: Float[AnyArray, "input b"]
) -> Float[AnyArray, "*batch a b"]:
    """|a − b|². Many inputs use |a|² + |b|² − 2 a·b, which needs points near the origin."""
    if len(b) <= linalg.MAX_UNROLLED_SIZE:
        return sum((a[..., i, None] - b[i]) ** 2 for i in range(len(b)))
    return (a**2).sum(axis=-1)[..., None] + (b**2).sum(axis=0) - 2 * a @ b


class KernelFunction(eqx.Module):
    """k(a, b) = a·b, (gamma a·b + offset)^degree, or exp(−gamma |a − b|²)."""

    kind: Literal["rbf", "linear", "polynomial"] = eqx.field(static=True)
    degree: int = eqx.field(static=True)
    gamma: Setting
    offset: Setting

    def compute_matrix(
        self, a: Float[Array, "a input"], b: Float[Array, "b input"]
    ) -> Float[Array, "a b"]:
        if self.kind == "linear":
            return a @ b.T
        if self.kind == "polynomial":
            return (self.gamma * a @ b.T + self.offset) ** self.degree
        if a.shape[1] > linalg.MAX_UNROLLED_SIZE:
            a, b = a - b[:1], b - b[:1]  # a common offset would cause cancellation
        return jnp.exp(-self.gamma * compute_squared_distances(a, b.T))

    def diagonal(self, x: Float[Array, "row input"]) -> Float[Array, " row"]:
        return jax.vmap(lambda row: self.compute_matrix(row[None], row[None])[0, 0])(x)


def compute_low_rank_features(
    function: KernelFunction, rows: Rows, rank: int, C: Setting
) -> tuple[Float[Array, "centre input"], Float[Array, "feature centre"]]:
    """Centres, and a map M whose features M k(centres, x) are orthonormal under the kernel.

    A pivoted Cholesky factor of the centres' kernel matrix gives its leading subspace. If the
    matrix has a higher rank than `rank`, ridge fits on all centres add the directions that y needs.
    """
    centre_count = min(len(rows.x), CENTRES_PER_FEATURE * rank)
    indices, centre_weights = subsample_rows(rows.row_weights, centre_count)
    centres, is_active = rows.x[indices], centre_weights > 0
    matrix = function.compute_matrix(centres, centres) * jnp.outer(is_active, is_active)
    min_pivot = MIN_RELATIVE_PIVOT / (C * jnp.sum(rows.row_weights))
    factor, _, pivot_count = compute_pivoted_cholesky(
        lambda pivot: matrix[pivot], linalg.get_diagonal(matrix), rank, min_pivot
    )
    ridge_fits = jax.lax.cond(
        pivot_count < rank,
        lambda: jnp.zeros((len(RIDGES) * rows.y.shape[1], centre_count)),
        lambda: _fit_kernel_ridge(function, rows, centres, is_active, matrix / C),
    )
    directions = jnp.vstack([factor, ridge_fits])
    is_nonzero = jnp.any(directions != 0, axis=1, keepdims=True)
    basis = linalg.orthonormalize_rows(directions) * is_nonzero * is_active[None]
    projected = basis @ matrix @ basis.T
    jitter = jnp.full(len(basis), 1e-14 * jnp.max(projected) + 1e-300)
    whitening = linalg.compute_cholesky_inverse_root(linalg.add_diagonal(projected, jitter))
    return centres, whitening @ basis


def _fit_kernel_ridge(
    function: KernelFunction,
    rows: Rows,
    centres: Float[Array, "centre input"],
    is_active: Bool[Array, " centre"],
    penalty: Float[Array, "centre centre"],
) -> Float[Array, "ridge*output centre"]:
    y_mean, y_std = compute_moments(rows.y, rows.weights)
    chunk_count, centre_count = -(-len(rows.x) // CHUNK_ROWS), len(centres)

    def add_chunk(totals: tuple, chunk: tuple) -> tuple[tuple, None]:
        x, y, root_weights = chunk
        design = function.compute_matrix(centres, x) * is_active[:, None] * root_weights.T
        return (totals[0] + design @ design.T, totals[1] + design @ (root_weights * y)), None

    columns = rows.x, rows.y - y_mean[None], jnp.sqrt(rows.row_weights)[:, None]
    padded = (jnp.pad(column, ((0, -len(column) % chunk_count), (0, 0))) for column in columns)
    (gram, right), _ = jax.lax.scan(
        add_chunk,
        (jnp.zeros((centre_count, centre_count)), jnp.zeros((centre_count, len(y_mean)))),
        tuple(column.reshape(chunk_count, -1, column.shape[1]) for column in padded),
    )

    def solve_ridge(ridge: Array) -> Array:
        return linalg.solve(linalg.regularize(gram + ridge * penalty), right.T)

    coefficients = jax.lax.map(solve_ridge, np.array(RIDGES) * jnp.mean(y_std))
    return jnp.nan_to_num(coefficients.reshape(-1, centre_count))


def compute_pivoted_cholesky(
    get_row: Callable[[Int[AnyArray, "*batch"]], Float[AnyArray, "*batch n"]],
    diagonal: Float[AnyArray, "*batch n"],
    rank: int,
    min_pivot: Setting,
    preference: Float[AnyArray, " n"] | float = 1.0,
) -> tuple[Float[AnyArray, "*batch rank n"], Int[AnyArray, "*batch rank"], Int[AnyArray, "*batch"]]:
    """F with FᵀF ≈ the matrix, its pivots, and how many exceed `min_pivot`. Later rows are 0.

    Each pivot maximizes the residual diagonal times `preference`.
    """
    xp = get_namespace(diagonal, min_pivot, preference)
    *batch_shape, size = diagonal.shape
    batch_index = np.indices(batch_shape, sparse=True)
    threshold = xp.maximum(min_pivot, scale_tolerance(PIVOT_TOLERANCE) * diagonal.max(axis=-1))

    def add_pivot(state: tuple) -> tuple:
        index, is_running, residual, factor, pivots, pivot_count = state
        pivot = (residual * preference).argmax(axis=-1)
        row = get_row(pivot) - xp.vecmat(factor[*batch_index, :, pivot], factor)
        row = row / xp.sqrt(xp.where(is_running, residual[*batch_index, pivot], xp.inf))[..., None]
        residual = residual - row**2
        return (
            index + 1,
            residual.max(axis=-1) > threshold,
            residual,
            set_items(xp, factor, (..., index, slice(None)), row),
            set_items(xp, pivots, (..., index), pivot * is_running),
            pivot_count + is_running,
        )

    initial = (
        0,
        diagonal.max(axis=-1) > threshold,
        diagonal,
        xp.zeros((*batch_shape, rank, size)),
        xp.zeros((*batch_shape, rank), int),
        xp.zeros(batch_shape, int),
    )
    return loop_while(xp, lambda state: (state[0] < rank) & state[1].any(), add_pivot, initial)[3:]
