"""Centres at training rows and one spread, which leave a linear problem for the output layer."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from gasjax.core.folds import Folds
from gasjax.core.inner_validation import InnerFolds, select_candidate
from gasjax.core.interfaces import AbstractRegressor
from gasjax.core.samples import Rows
from gasjax.errors import InputError, check_count, check_positive
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Setting, as_float, replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace, scale_tolerance, stop_gradient
from gasjax.numerics.control_flow import (
    get_tree_namespace,
    index_tree,
    map_batches,
    map_groups,
    sum_row_chunks,
)
from gasjax.numerics.sampling import subsample_rows
from gasjax.preprocess.scaling import fit_unit_scalings
from gasjax.regressors.kernels import compute_pivoted_cholesky, compute_squared_distances
from gasjax.regressors.rbf.network import FittedRBF, Units, compute_activations

MAX_CENTRES = 4000
# The centres, the spread and the smoothing are selected on a subsample of this many rows.
SUBSAMPLE_ROWS = 1000
SPREADS = np.geomspace(16, 0.25, 9)
SMOOTHINGS = np.geomspace(1.0, 1e-9, 7)


class _Basis(NamedTuple):
    """Gaussian units, and the map that makes their activations orthonormal under the kernel."""

    centres: Float[AnyArray, "*spread unit input"]
    sharpness: Float[AnyArray, "*spread"]
    whitening: Float[AnyArray, "*spread unit unit"]

    def build_table(
        self, x: Float[AnyArray, "row input"], y: Float[AnyArray, "output row"]
    ) -> Float[AnyArray, "*spread unit+1+output row"]:
        """The whitened activations, a constant for the bias, and the outputs."""
        xp = get_namespace(x, y, *self)
        squared_distances = compute_squared_distances(self.centres, x.T)
        activations = compute_activations(squared_distances, self.sharpness[..., None, None])
        shared = xp.concatenate([xp.ones((1, len(x))), y])
        shared = xp.broadcast_to(shared, (*self.sharpness.shape, *shared.shape))
        return xp.concatenate([self.whitening @ activations, shared], axis=-2)


class RBF(AbstractRegressor):
    """A radial basis network with fixed centres, fitted to each output by linear least squares.

    It minimizes Σ (y − f(x))² + smoothing × wᵀKw, where w is the output weights and K the
    activations of the units at the centres.

    Args:
        centres: The maximum number of training rows to use as centres, each the one that the
            earlier ones explain least; `"all"` for every row; or an array of shape (unit, input),
            in the units of the inputs.
        spread: The distance at which an activation falls to ½, after the inputs are scaled to
            equal variances that sum to 1. By default, cross-validation selects it for each output.
        smoothing: The penalty factor, at least 0. By default, cross-validation selects it too.

    Raises:
        InputError: If `centres` is none of these, `spread` is not positive, or `smoothing` is
            negative.
    """

    supports_numpy: ClassVar[bool] = True

    centres: int | Literal["all"] = eqx.field(static=True)
    given_centres: Float[Array, "unit input"] | None
    spread: Setting | None
    smoothing: Setting | None

    def __init__(
        self,
        centres: int | Literal["all"] | Float[Array | np.ndarray, "unit input"] = 100,
        spread: Setting | None = None,
        smoothing: Setting | None = None,
    ):
        self.given_centres = as_float(centres) if np.ndim(centres) == 2 else None
        self.centres = centres if self.given_centres is None else len(self.given_centres)  # type: ignore[assignment]
        if self.centres != "all":
            check_count('centres, unless "all" or an array of points,', self.centres)
        for name, value in (("spread", spread), ("smoothing", smoothing)):
            if isinstance(value, int | float | str) and (value or name == "spread"):
                check_positive(**{name: value})
        self.spread, self.smoothing = (v if v is None else as_float(v) for v in (spread, smoothing))

    @classmethod
    def exact(cls, spread: Setting | None = 1.0) -> Self:
        """The network that interpolates the training rows.

        Args:
            spread: The distance at which an activation falls to ½, in scaled units.

        Returns:
            An `RBF` with a centre at each row and no smoothing.
        """
        return cls("all", spread, 0.0)

    @property
    def levels_needed(self) -> int:
        return 6

    @property
    def row_thresholds(self) -> tuple[int, ...]:
        return (MAX_CENTRES,)

    def rows_needed(self, inputs: int) -> int:
        return 6

    def fit_rows(self, rows: Rows, key: PRNGKeyArray) -> FittedRBF:
        xp = get_tree_namespace(self, rows)
        row_count, input_count = rows.x.shape
        centre_count = row_count if self.centres == "all" else self.centres
        if min(centre_count, row_count) > MAX_CENTRES:
            raise InputError(
                f"RBF takes up to {MAX_CENTRES:,} centres, and centres={self.centres!r} gives "
                f"{min(centre_count, row_count):,}. Use fewer, such as RBF(100)."
            )
        if self.given_centres is not None and self.given_centres.shape[1] != input_count:
            raise InputError(
                f"Each centre needs {input_count} inputs, but centres has the shape "
                f"{self.given_centres.shape}."
            )
        inputs, outputs = fit_unit_scalings(rows)
        x, y = xp.asarray(inputs.apply(rows.x)), xp.asarray(outputs.apply(rows.y))
        given_centres = None if self.given_centres is None else inputs.apply(self.given_centres)

        def fit_group(weights: AnyArray, y: AnyArray) -> tuple[AnyArray, ...]:
            return self._fit_outputs(x, y, weights, rows.folds, given_centres, centre_count)

        *parameters, mean_leverage = map_groups(xp, fit_group, rows.weights.T, y.T)
        no_history = xp.zeros((len(mean_leverage), 0))
        return FittedRBF(inputs, outputs, Units(*parameters), mean_leverage, no_history, no_history)

    def _fit_outputs(
        self,
        x: Float[AnyArray, "row input"],
        y: Float[AnyArray, "output row"],
        weights: Float[AnyArray, " row"],
        folds: Folds,
        given_centres: Float[AnyArray, "unit input"] | None,
        centre_count: int,
    ) -> tuple[AnyArray, ...]:
        """The fields of `Units` and the mean leverage, for outputs that share their weights."""
        xp = get_namespace(x)
        spreads = xp.asarray(SPREADS if self.spread is None else [self.spread])
        smoothings = xp.asarray(SMOOTHINGS if self.smoothing is None else [self.smoothing])
        sample_size = min(len(x), max(SUBSAMPLE_ROWS, centre_count))
        sample, sample_weights = subsample_rows(weights, sample_size)
        if given_centres is None:
            points, is_usable = x[sample], sample_weights > 0
        else:
            points, is_usable = xp.asarray(given_centres), xp.ones(len(given_centres), bool)
        unit_count = min(centre_count, len(points))
        bases = _build_bases(points, is_usable, spreads, unit_count)

        selected = xp.zeros(len(y), int)
        if len(spreads) * len(smoothings) > 1:
            inner_folds = InnerFolds.from_round_robin(folds, weights).take_rows(
                sample, sample_weights
            )

            def validate_basis(*basis: AnyArray) -> Float[AnyArray, "*spread output smoothing"]:
                table = _Basis(*basis).build_table(x[sample], y[:, sample])
                return _compute_held_out_errors(table, len(y), inner_folds, smoothings)

            table_size = (unit_count + len(y)) * max(
                sample_size, inner_folds.block_count * unit_count
            )
            errors = map_batches(xp, validate_basis, *bases, item_size=table_size)
            errors = errors.swapaxes(0, 1).reshape(len(y), -1)
            selected = select_candidate(errors, 1e-6 * errors)

        def fit_spread(index: AnyArray, y: AnyArray, smoothing: AnyArray) -> tuple[AnyArray, ...]:
            return _fit_output_layer(index_tree(bases, index), x, y, weights, smoothing)

        spread_indices, smoothing_indices = divmod(selected, len(smoothings))
        return map_groups(xp, fit_spread, spread_indices, y, smoothings[smoothing_indices])


def _build_bases(
    points: Float[AnyArray, "point input"],
    is_usable: Bool[AnyArray, " point"],
    spreads: Float[AnyArray, " spread"],
    unit_count: int,
) -> _Basis:
    """For each spread, the centres that a pivoted Cholesky factorization selects from `points`."""
    xp = get_namespace(points, spreads)
    # The selection and the whitening have no derivative.
    constant_points = stop_gradient(points)
    squared_distances = compute_squared_distances(constant_points, constant_points.T)
    # Ties go to the point nearest the mean, so that the order of the rows does not matter.
    preference = 1 - scale_tolerance(1e-9) * (constant_points**2).sum(axis=1)

    def build_basis(sharpness: Float[AnyArray, "*spread"]) -> _Basis:
        constant_sharpness = stop_gradient(sharpness)[..., None]

        def compute_kernel_row(pivot: AnyArray) -> AnyArray:
            return compute_activations(squared_distances[pivot], constant_sharpness) * is_usable

        diagonal = xp.ones_like(constant_sharpness) * is_usable
        factor, pivots, pivot_count = compute_pivoted_cholesky(
            compute_kernel_row, diagonal, unit_count, 0.0, preference
        )
        is_used = (np.arange(unit_count) < pivot_count[..., None])[..., None]
        lower = xp.tril(xp.take_along_axis(factor, pivots[..., None, :], axis=-1).mT)
        whitening = linalg.invert_triangle(xp.where(is_used, lower, xp.eye(unit_count))) * is_used
        return _Basis(points[pivots], sharpness, whitening)

    return map_batches(xp, build_basis, 1 / spreads, item_size=unit_count * len(points))


def _add_penalty(
    gram: Float[AnyArray, "*#batch n n"], smoothing: Float[AnyArray, "*#batch"]
) -> Float[AnyArray, "*batch n n"]:
    """Add `smoothing` and a jitter to the diagonal, except for the bias, which is last."""
    total_weight, size = gram[..., -1, -1:], gram.shape[-1]
    is_penalized = (np.arange(size) < size - 1) | (total_weight == 0)
    penalty = smoothing[..., None] + scale_tolerance(1e-12) * replace_zeros(total_weight)
    return linalg.add_diagonal(gram, is_penalized * penalty)


def _compute_held_out_errors(
    table: Float[AnyArray, "*spread unit+1+output row"],
    output_count: int,
    folds: InnerFolds,
    smoothings: Float[AnyArray, " smoothing"],
) -> Float[AnyArray, "*spread output smoothing"]:
    xp, size = get_namespace(table), table.shape[-2] - output_count
    grams = folds.sum_training_blocks(folds.compute_block_grams(table))

    def solve_folds(smoothing: AnyArray) -> AnyArray:
        smoothing = smoothing.reshape(smoothing.shape + (1,) * (grams.ndim - 2))
        matrices = _add_penalty(grams[..., :size, :size], smoothing)
        return linalg.solve_batch(matrices, grams[..., size:, :size])

    coefficients = map_batches(xp, solve_folds, smoothings, item_size=grams.size)
    return folds.sum_squared_errors(xp.moveaxis(coefficients, 0, -2), table)


def _fit_output_layer(
    basis: _Basis,
    x: Float[AnyArray, "row input"],
    y: Float[AnyArray, "output row"],
    weights: Float[AnyArray, " row"],
    smoothings: Float[AnyArray, " output"],
) -> tuple[AnyArray, ...]:
    """The fields of `Units` and the mean leverage, for outputs that share a basis."""
    xp, size = get_namespace(x), len(basis.centres) + 1

    def compute_chunk_gram(indices: Any, weights: AnyArray) -> AnyArray:
        return linalg.compute_gram(basis.build_table(x[indices], y[:, indices]), weights)

    products = sum_row_chunks(xp, compute_chunk_gram, weights)
    gram = products[:size, :size]

    def solve_output(smoothing: AnyArray, right: AnyArray) -> tuple[AnyArray, AnyArray]:
        # The effective number of parameters is the trace of (gram + penalty)⁻¹ gram.
        grams = xp.broadcast_to(gram, (*smoothing.shape, size, size))
        right = xp.concatenate([grams, right[..., None, :]], axis=-2)
        solutions = linalg.solve_batch(_add_penalty(gram, smoothing), right)
        return solutions[..., -1, :], solutions.trace(axis1=-2, axis2=-1)

    coefficients, parameter_counts = map_batches(
        xp, solve_output, smoothings, products[size:, :size], item_size=gram.size
    )
    return (
        xp.repeat(basis.centres[None], len(y), axis=0),
        xp.full((len(y), size - 1), basis.sharpness),
        coefficients[:, :-1] @ basis.whitening,
        coefficients[:, -1],
        parameter_counts / replace_zeros(weights.sum()),
    )
