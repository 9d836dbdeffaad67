"""Principal components of the readings."""

from typing import ClassVar, Literal

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from gasjax.core.inner_validation import InnerFolds, select_candidate
from gasjax.core.interfaces import Reported
from gasjax.core.samples import Rows
from gasjax.errors import InputError, check_choice, check_count, is_count
from gasjax.numerics import linalg
from gasjax.numerics.arrays import replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace, scale_tolerance
from gasjax.numerics.control_flow import get_tree_namespace, map_groups
from gasjax.numerics.statistics import compute_moments
from gasjax.preprocess.scaling import AbstractFittedTransform, AbstractTransform, Scaling

# A component with less than this fraction of the variance is rounding error.
MIN_CONTRIBUTION = 1e-13
MAX_MATRIX_SIZE = 5000
MAX_AUTO_COMPONENTS = 20
MAX_SHARE_COMPONENTS = 100
# The fit that validates a count includes the products of this many leading components.
QUADRATIC_COMPONENTS = 5


class FittedPCA(AbstractFittedTransform):
    """The scores along the first `count` axes. Later scores are 0, so that the shape is static.

    Args:
        scaling: The centring and scaling of the inputs.
        axes: The eigenvectors, of shape (component, input).
        variances: The eigenvalues, in descending order.
        contributions: The eigenvalues as fractions of the total variance.
        loadings: The correlation of each component with each input.
        count: The number of components that are kept.
    """

    supports_numpy: ClassVar[bool] = True

    scaling: Scaling
    axes: Float[AnyArray, "component input"]
    variances: Float[AnyArray, " component"]
    contributions: Float[AnyArray, " component"]
    loadings: Float[AnyArray, "component input"]
    count: Int[AnyArray, ""]

    def apply(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row component"]:
        scores = self.scaling.apply(x) @ self.axes.T
        xp = get_namespace(scores, self.count)
        return xp.where(xp.arange(len(self.axes)) < self.count, scores, 0.0)

    def report_parameters(self) -> dict[str, Reported]:
        return {
            "variance": Reported(self.variances),
            "contribution": Reported(self.contributions),
            "cumulative": Reported(self.contributions.cumsum()),
            "kept": Reported(self.count > np.arange(len(self.axes))),
            "loading": Reported(self.loadings, per="input"),
        }


class PCA(AbstractTransform):
    """Project the inputs on their principal components.

    Args:
        components: The number of components; or the share of the variance to keep, in (0, 1); or
            `"auto"` for the number with which a quadratic fit best predicts held-out rows.
        matrix: `"correlation"` to standardize the inputs, or `"covariance"` to only centre them.
        most: The maximum number of components for a share (by default 100) or for `"auto"` (by
            default 20). The regressor gets this many inputs, of which the unused ones are 0.

    Raises:
        InputError: If a parameter has none of these values.
    """

    supports_numpy: ClassVar[bool] = True

    components: int | float | Literal["auto"] = eqx.field(static=True, default="auto")
    matrix: Literal["correlation", "covariance"] = eqx.field(static=True, default="correlation")
    most: int | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        check_choice("matrix", self.matrix, ("correlation", "covariance"))
        if self.most is not None:
            check_count("most", self.most)
        is_share = isinstance(self.components, float) and 0 < self.components < 1
        if not (self.components == "auto" or is_share or is_count(self.components)):
            raise InputError(
                'components must be "auto", a positive integer, or a share between 0 and 1, '
                f"not {self.components!r}."
            )

    def fit(self, rows: Rows) -> FittedPCA:
        xp, (row_count, input_count) = get_tree_namespace(rows), rows.x.shape
        axis_count = self._count_axes(input_count)
        if min(row_count, input_count) > MAX_MATRIX_SIZE:
            raise InputError(
                f"PCA takes up to {MAX_MATRIX_SIZE:,} rows or up to {MAX_MATRIX_SIZE:,} inputs, "
                f"not {row_count:,} rows and {input_count:,} inputs. Use pls."
            )
        weights = rows.row_weights[:, None]
        mean, std = compute_moments(rows.x, weights)
        scale = replace_zeros(std) if self.matrix == "correlation" else xp.ones(input_count)
        scaling = Scaling(mean, scale)
        x, input_variances = scaling.apply(rows.x), (std / scale) ** 2
        root_weights = xp.sqrt(weights / replace_zeros(weights.sum()))
        variances, axes = _compute_leading_eigenpairs(x * root_weights, axis_count)
        contributions = variances / replace_zeros(input_variances.sum())
        is_valid = contributions > scale_tolerance(MIN_CONTRIBUTION)
        variances, contributions = variances * is_valid, contributions * is_valid
        axes = axes * is_valid[:, None]
        if self.components == "auto":
            whitening = axes / xp.sqrt(replace_zeros(variances))[:, None]
            count = _select_component_count(whitening @ x.T, rows)
        elif isinstance(self.components, float):
            count = 1 + (contributions.cumsum() < self.components).sum()
        else:
            count = axis_count
        loadings = axes * xp.sqrt(variances[:, None] / replace_zeros(input_variances))
        count = xp.asarray(xp.minimum(count, is_valid.sum()))
        return FittedPCA(scaling, axes, variances, contributions, loadings, count)

    def _count_axes(self, input_count: int) -> int:
        if not is_count(self.components):
            default = MAX_AUTO_COMPONENTS if self.components == "auto" else MAX_SHARE_COMPONENTS
            return min(input_count, self.most or default)
        if self.components > input_count:
            raise InputError(
                f"components={self.components} is too many: there are only {input_count} inputs."
            )
        return self.components


def _compute_leading_eigenpairs(
    x: Float[AnyArray, "row input"], count: int
) -> tuple[Float[AnyArray, " component"], Float[AnyArray, "component input"]]:
    """The leading eigenvalues and vectors of xᵀx, from xxᵀ where that is smaller."""
    xp = get_namespace(x)
    if len(x) < count:
        x = xp.pad(x, ((0, count - len(x)), (0, 0)))
    is_wide = len(x) < x.shape[1]
    values, vectors = linalg.eigh(x @ x.T if is_wide else x.T @ x)
    values, axes = xp.maximum(values[::-1][:count], 0.0), vectors.T[::-1][:count].copy()
    if is_wide:
        axes = axes @ x
        axes = axes / replace_zeros(xp.linalg.norm(axes, axis=1, keepdims=True))
    # The sign is arbitrary, so the first entry that is about the largest is made positive.
    leading = xp.argmax(abs(axes) >= 0.999 * abs(axes).max(axis=1, keepdims=True), axis=1)
    return values, axes * xp.sign(xp.take_along_axis(axes, leading[:, None], axis=1))


def _select_component_count(
    scores: Float[AnyArray, "component row"], rows: Rows
) -> Int[AnyArray, ""]:
    """The count with the least product, over the outputs, of the held-out squared errors.

    The fit is linear in the scores, plus products of the leading ones under a ridge penalty.
    Without the products, the error from curvature would hide what later components explain.
    """
    xp = get_namespace(scores)
    # Each term is the product of two entries of (1, score₁, score₂, …).
    factors, sizes = [(0, 0)], []
    for index in range(1, len(scores) + 1):
        partner_count = index + 1 if index <= QUADRATIC_COMPONENTS else 1
        factors += [(index, partner) for partner in range(partner_count)]
        sizes.append(len(factors))
    first, second = np.array(factors).T
    padded = xp.concatenate([xp.ones((1, scores.shape[1])), scores])
    terms, size = padded[first] * padded[second], len(factors)
    ridges = np.where(second > 0, 1.0, 1e-6 * (first > 0))

    def compute_log_errors(weights: AnyArray, y: AnyArray) -> Float[AnyArray, "output count"]:
        y = y - (y @ weights)[:, None] / replace_zeros(weights.sum())
        table, folds = xp.concatenate([terms, y]), InnerFolds.from_blocks(rows.folds, weights)
        grams = folds.sum_training_blocks(folds.compute_block_grams(table))
        matrices = linalg.regularize(linalg.add_diagonal(grams[:, :size, :size], ridges))
        coefficients = linalg.solve_leading_blocks(matrices, grams[:, size:, :size], sizes)
        errors = folds.sum_squared_errors(coefficients.swapaxes(1, 2), table)
        return xp.log(replace_zeros(errors + 1e-12 * (y**2 @ weights)[:, None]))

    log_errors = map_groups(xp, compute_log_errors, rows.weights.T, rows.y.T)
    return 1 + select_candidate(log_errors.sum(axis=0), 1e-6)
