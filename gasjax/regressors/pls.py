"""Partial least squares, for many correlated inputs."""

from collections.abc import Callable
from typing import ClassVar, Literal

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from gasjax.core.inner_validation import InnerFolds, select_candidate
from gasjax.core.interfaces import AbstractFittedRegressor, AbstractRegressor, Reported
from gasjax.core.samples import Rows
from gasjax.errors import check_count
from gasjax.numerics.arrays import replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace, scale_tolerance
from gasjax.numerics.control_flow import (
    get_tree_namespace,
    map_groups,
    map_row_chunks,
    scan_steps,
    set_items,
)

MAX_AUTO_COMPONENTS = 20
# With more columns, forming the scatter matrix costs more than multiplying by the table twice.
MAX_SCATTER_COLUMNS = 128

type Directions = Float[AnyArray, "split output column"]


class FittedPLS(AbstractFittedRegressor):
    """y = mean + Σ loading × score, with orthonormal scores (x − centre) · rotation.

    `count` is the total weight of the training rows.
    """

    supports_numpy: ClassVar[bool] = True

    centre: Float[AnyArray, "output input"]
    rotations: Float[AnyArray, "output component input"]
    mean: Float[AnyArray, " output"]
    loadings: Float[AnyArray, "output component"]
    count: Float[AnyArray, " output"]
    components: Int[AnyArray, " output"]

    def predict(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row output"]:
        xp = get_tree_namespace(self, x)
        coefficients = xp.vecmat(self.loadings, self.rotations)
        # One origin for all outputs makes this a matrix product.
        origin = self.centre[0]
        intercepts = self.mean + xp.vecdot(coefficients, origin - self.centre)
        return intercepts + (x - origin) @ coefficients.T

    def leverage(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row output"]:
        xp, origin = get_tree_namespace(self, x), self.centre[0]
        offsets = xp.matvec(self.rotations, origin - self.centre)

        def compute_chunk_leverage(x: AnyArray) -> AnyArray:
            scores = (x - origin) @ self.rotations.reshape(offsets.size, -1).T
            scores = scores.reshape(*x.shape[:-1], *offsets.shape) + offsets
            return 1 / self.count + xp.einsum("...c,...c->...", scores, scores)

        return map_row_chunks(xp, compute_chunk_leverage, x, offsets.size)

    def report_parameters(self) -> dict[str, Reported]:
        return {"components": Reported(self.components)}


class PLS(AbstractRegressor):
    """Partial least squares on standardized inputs, for each output separately (PLS1).

    Args:
        components: The number of components. With `"auto"`, cross-validation selects up to 20.

    Raises:
        InputError: If `components` is neither a positive integer nor `"auto"`.
    """

    supports_numpy: ClassVar[bool] = True

    components: int | Literal["auto"] = eqx.field(static=True, default="auto")

    def __check_init__(self) -> None:
        check_count("components", self.components, auto=True)

    def rows_needed(self, inputs: int) -> int:
        return 2 + (1 if self.components == "auto" else min(self.components, inputs))

    def fit_rows(self, rows: Rows, key: PRNGKeyArray) -> FittedPLS:
        xp = get_tree_namespace(rows)

        def fit_group(weights: AnyArray, y: AnyArray) -> tuple[AnyArray, ...]:
            return self._fit_outputs(rows.x, y, InnerFolds.from_blocks(rows.folds, weights))

        return FittedPLS(*map_groups(xp, fit_group, rows.weights.T, rows.y.T))

    def _fit_outputs(
        self, x: Float[AnyArray, "row input"], y: Float[AnyArray, "output row"], folds: InnerFolds
    ) -> tuple[AnyArray, ...]:
        """The fields of `FittedPLS`, for outputs that share their weights."""
        xp, input_count = get_namespace(x, y), x.shape[1]
        limit = MAX_AUTO_COMPONENTS if self.components == "auto" else self.components
        max_count = min(limit, input_count)
        # A split is a set of training blocks: one for each fold, and last the one with all blocks.
        is_training = 1 - np.eye(folds.block_count + 1, folds.block_count)
        is_training = is_training if self.components == "auto" else is_training[-1:]
        scatter = _Scatter(xp.concatenate([x, y.T], axis=1), folds, is_training)
        rotations, loadings = _extract_components(scatter, input_count, max_count)

        counts = xp.full(len(y), max_count)
        if self.components == "auto":
            # Row k sums the first k + 1 components.
            coefficients = (np.tri(max_count) * loadings[:-1, :, None]) @ rotations[:-1]
            errors = scatter.sum_squared_errors(coefficients)
            counts = 1 + select_candidate(errors, 1e-9 * errors)
        return (
            xp.repeat(scatter.means[-1:, :input_count], len(y), axis=0),
            rotations[-1] * (np.arange(max_count) < counts[:, None])[..., None],
            scatter.means[-1, input_count:],
            loadings[-1],
            xp.full(len(y), scatter.total_weights[-1, 0]),
            counts,
        )


class _Scatter:
    """S = Σ w (t − mean)(t − mean)ᵀ over the rows t of each split, which all share one table.

    S is the sum of the scatter within the blocks and between them, so no term cancels another.
    """

    def __init__(
        self,
        table: Float[AnyArray, "row column"],
        folds: InnerFolds,
        is_training: Float[np.ndarray, "split block"],
    ):
        xp = get_namespace(table)
        membership = (np.arange(folds.block_count)[:, None] == folds.labels[None]).astype(float)
        row_weights = membership * folds.weights
        self.folds, self.block_weights = folds, row_weights.sum(axis=1)
        block_means = row_weights @ table / replace_zeros(self.block_weights)[:, None]
        self.deviations = table - membership.T @ block_means

        training_weights = (is_training * self.block_weights)[:, None]
        self.total_weights = training_weights.sum(axis=-1)
        self.means = training_weights[:, 0] @ block_means / replace_zeros(self.total_weights)
        self.offsets = block_means - self.means[:, None]
        weighted_offsets = training_weights.mT * self.offsets

        self.multiply: Callable[[Directions], Directions]
        if table.shape[1] <= MAX_SCATTER_COLUMNS:
            within = folds.compute_block_grams(self.deviations.T)
            within = (is_training @ within.reshape(len(within), -1)).reshape(-1, *within.shape[1:])
            matrices = within + self.offsets.mT @ weighted_offsets
            self.diagonal = xp.diagonal(matrices, axis1=1, axis2=2)
            self.multiply = lambda directions: directions @ matrices
            return

        split_weights = is_training @ row_weights

        def multiply_implicitly(directions: Directions) -> Directions:
            scores = directions.reshape(-1, table.shape[1]) @ self.deviations.T
            scores = scores.reshape(*directions.shape[:2], -1) * split_weights[:, None]
            within = (scores.reshape(-1, len(table)) @ self.deviations).reshape(directions.shape)
            return within + directions @ self.offsets.mT @ weighted_offsets

        between = (weighted_offsets * self.offsets).sum(axis=1)
        self.diagonal = split_weights @ self.deviations**2 + between
        self.multiply = multiply_implicitly

    def sum_squared_errors(
        self, coefficients: Float[AnyArray, "fold output candidate input"]
    ) -> Float[AnyArray, "output candidate"]:
        """The held-out errors of fits that pass through the means of their training rows."""
        xp, input_count = get_namespace(coefficients), coefficients.shape[-1]
        blocks = np.arange(len(coefficients))
        offsets = self.offsets[blocks, blocks]
        biases = xp.matvec(coefficients, offsets[:, None, :input_count])
        biases = biases - offsets[:, input_count:, None]
        between = (self.block_weights[:, None, None] * biases**2).sum(axis=0)
        return self.folds.sum_squared_errors(coefficients, self.deviations.T) + between


def _extract_components(
    scatter: _Scatter, input_count: int, component_count: int
) -> tuple[
    Float[AnyArray, "split output component input"], Float[AnyArray, "split output component"]
]:
    """The rotations and the loadings, by the kernel algorithm of Dayal and MacGregor.

    Only the covariance of x and y is deflated. Vectors span all columns, and are 0 at the outputs.
    """
    xp, (split_count, column_count) = get_namespace(scatter.means), scatter.means.shape
    variances = scatter.diagonal / replace_zeros(scatter.total_weights)
    is_varying = variances > (scale_tolerance(1e-13) * scatter.means) ** 2
    is_scaled = is_varying & (np.arange(column_count) < input_count)
    scale = (is_scaled / xp.sqrt(xp.where(is_scaled, variances, 1.0)))[:, None]
    # Past the rank of x, or once y is explained, a component would be rounding error.
    rank_tolerance = scale_tolerance(1e-12) * scatter.total_weights
    min_covariance = (
        scale_tolerance(1e-24) * scatter.total_weights * scatter.diagonal[:, input_count:]
    )

    def add_component(state: tuple, index: AnyArray) -> tuple[tuple, AnyArray]:
        rotations, x_loadings, covariance = state
        rotation = covariance - xp.vecmat(xp.matvec(x_loadings, covariance), rotations)
        x_loading = scale * scatter.multiply(scale * rotation)
        squared_norm = xp.vecdot(rotation, x_loading)
        is_valid = squared_norm > rank_tolerance * xp.vecdot(rotation, rotation)
        is_valid &= xp.vecdot(covariance, covariance) > min_covariance
        factor = (is_valid / xp.sqrt(xp.where(is_valid, squared_norm, 1.0)))[..., None]
        rotation, x_loading = rotation * factor, x_loading * factor
        loading = xp.vecdot(covariance, rotation)
        position = (..., index, slice(None))
        return (
            set_items(xp, rotations, position, rotation),
            set_items(xp, x_loadings, position, x_loading),
            covariance - loading[..., None] * x_loading,
        ), loading

    output_count = column_count - input_count
    outputs = is_varying[:, None] * np.eye(output_count, column_count, input_count)
    shape = (split_count, output_count, component_count, column_count)
    initial = xp.zeros(shape), xp.zeros(shape), scale * scatter.multiply(outputs)
    (rotations, _, _), loadings = scan_steps(xp, add_component, initial, component_count)
    return (rotations * scale[:, None])[..., :input_count], loadings.transpose(1, 2, 0)
