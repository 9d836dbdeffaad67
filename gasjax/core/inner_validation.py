"""Cross-validation inside one fit, which selects a setting of a linear least-squares model."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from gasjax.core.folds import FOLD_COUNT, Folds
from gasjax.numerics import linalg
from gasjax.numerics.arrays import find_first_minimum
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.numerics.control_flow import sum_rows_by_label


class InnerFolds(NamedTuple):
    """Blocks of weighted rows. Fold i holds out block i and trains on all others, also in time.

    A table has its rows on the last axis, so that it holds one variable in each of its `column`s.
    """

    labels: Int[AnyArray, " row"]
    block_count: int
    weights: Float[AnyArray, " row"]

    @classmethod
    def from_blocks(cls, folds: Folds, weights: Float[AnyArray, " row"]) -> Self:
        return cls(folds.labels, folds.blocks, weights)

    @classmethod
    def from_round_robin(cls, folds: Folds, weights: Float[AnyArray, " row"]) -> Self:
        """Five blocks, which also split the rows if only one block of `folds` has any."""
        return cls(folds.assign_round_robin(weights, FOLD_COUNT), FOLD_COUNT, weights)

    def take_rows(self, indices: Int[AnyArray, " kept"], weights: Float[AnyArray, " kept"]) -> Self:
        return self._replace(labels=self.labels[indices], weights=weights)

    def compute_block_grams(
        self, table: Float[AnyArray, "*batch column row"]
    ) -> Float[AnyArray, "block *batch column column"]:
        """T diag(weights) Tᵀ over the rows of each block."""
        row_cost = table.size // table.shape[-1] * table.shape[-2]
        return self.accumulate_block_grams(lambda indices: table[..., indices], row_cost)

    def accumulate_block_grams(
        self, build_table: Callable[[Any], Float[AnyArray, "*batch column row"]], row_cost: int
    ) -> Float[AnyArray, "block *batch column column"]:
        """`compute_block_grams` of a table that is built for one chunk of row indices at a time."""

        def compute_chunk_grams(_: Any, indices: Any, weights: AnyArray) -> AnyArray:
            table = build_table(indices)
            return linalg.compute_gram(table, weights[:, *[None] * (table.ndim - 2)])

        return self._sum_by_block(compute_chunk_grams, row_cost)

    def sum_training_blocks(
        self, values: Float[AnyArray, "block ..."]
    ) -> Float[AnyArray, "fold ..."]:
        """The sum over all other blocks. Subtracting a block from the total would lose digits."""
        is_training = 1 - np.eye(self.block_count)
        return (is_training @ values.reshape(self.block_count, -1)).reshape(values.shape)

    def sum_squared_errors(
        self,
        coefficients: Float[AnyArray, "fold *batch output candidate term"],
        table: Float[AnyArray, "*batch term+output row"],
    ) -> Float[AnyArray, "*batch output candidate"]:
        """Σ weight × (coefficients · terms − output)², with each row in the fold that holds it out.

        It uses the residuals, which resolve smaller errors than a Gram matrix does.
        """
        term_count = coefficients.shape[-1]
        stacked = coefficients.reshape(*coefficients.shape[:-3], -1, term_count)

        def sum_chunk_errors(folds: Any, indices: Any, weights: AnyArray) -> AnyArray:
            chunk = table[..., indices]
            predictions = stacked[folds] @ chunk[..., :term_count, :]
            shape = (len(weights), *coefficients.shape[1:-1], weights.shape[1])
            squares = (predictions.reshape(shape) - chunk[..., term_count:, None, :]) ** 2
            sums = squares.reshape(len(weights), stacked[0].size // term_count, weights.shape[1])
            return (sums @ weights[..., None]).reshape(shape[:-1])

        return self._sum_by_block(sum_chunk_errors, stacked[0].size).sum(axis=0)

    def _sum_by_block(self, function: Callable, row_cost: int) -> AnyArray:
        xp = get_namespace(self.labels, self.weights)
        return sum_rows_by_label(
            xp, function, self.labels, self.block_count, self.weights, row_cost
        )


def select_candidate(
    errors: Float[AnyArray, "*output candidate"], tolerance: AnyArray
) -> Int[AnyArray, "*output"]:
    """The index of the least error, for candidates in order of increasing complexity.

    Each step in complexity must reduce the error by `tolerance`, so that rounding never decides.
    """
    return find_first_minimum((errors + tolerance * np.arange(errors.shape[-1])).T)
