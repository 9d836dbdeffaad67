"""Polynomial least squares in any number of inputs."""

import functools
import itertools
import math
import operator
from typing import Any, ClassVar, Literal

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from gasjax.core.box import Box
from gasjax.core.inner_validation import InnerFolds, select_candidate
from gasjax.core.interfaces import AbstractFittedRegressor, AbstractRegressor, Reported
from gasjax.core.samples import Rows
from gasjax.errors import InputError, check_count
from gasjax.numerics import linalg
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.numerics.control_flow import get_tree_namespace, map_batches, map_row_chunks
from gasjax.numerics.statistics import compute_weighted_mean, count_levels, sum_rows

MAX_TERMS = 600
MAX_AUTO_TERMS = 200
MAX_AUTO_DEGREE = 4
RIDGES = np.geomspace(1e-1, 1e-9, 5)


class FittedPolynomial(AbstractFittedRegressor):
    """y = coefficients · monomials(u), where u is x scaled to [−1, 1] over `box`.

    `root` is the R with RᵀR = the inverse of the normal matrix.
    """

    supports_numpy: ClassVar[bool] = True

    box: Box
    coefficients: Float[AnyArray, "output term"]
    root: Float[AnyArray, "output term term"]
    degree: Int[AnyArray, " output"]
    highest_degree: int = eqx.field(static=True)

    def predict(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row output"]:
        def predict_chunk(x: AnyArray) -> AnyArray:
            return self._compute_terms(x) @ self.coefficients.T

        term_count = self.coefficients.shape[1]
        return map_row_chunks(get_tree_namespace(self, x), predict_chunk, x, term_count)

    def leverage(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row output"]:
        xp, shape = get_tree_namespace(self, x), self.coefficients.shape

        def compute_chunk_leverage(x: AnyArray) -> AnyArray:
            whitened = self._compute_terms(x) @ self.root.reshape(-1, shape[1]).T
            whitened = whitened.reshape(*x.shape[:-1], *shape)
            return xp.einsum("...t,...t->...", whitened, whitened)

        return map_row_chunks(xp, compute_chunk_leverage, x, self.coefficients.size)

    def report_parameters(self) -> dict[str, Reported]:
        return {"degree": Reported(self.degree)}

    def _compute_terms(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row term"]:
        return _compute_monomials(self.box, x, _list_factors(x.shape[-1], self.highest_degree))


class Polynomial(AbstractRegressor):
    """Least squares on all products of the inputs up to a degree.

    Args:
        degree: The total degree, fitted without a penalty. With `"auto"`, cross-validation selects
            a ridge penalty and a degree for each output. That degree is at most 4, has at most 200
            terms unless it is 1, and is at most half the number of distinct values of the output:
            a higher one can be flat at each value and wrong between them.

    Raises:
        InputError: If `degree` is neither a positive integer nor `"auto"`.
    """

    supports_numpy: ClassVar[bool] = True

    degree: int | Literal["auto"] = eqx.field(static=True, default="auto")

    def __check_init__(self) -> None:
        check_count("degree", self.degree, auto=True)

    def rows_needed(self, inputs: int) -> int:
        return 1 + _count_terms(inputs, 1 if self.degree == "auto" else self.degree)

    def fit_rows(self, rows: Rows, key: PRNGKeyArray) -> FittedPolynomial:
        xp = get_tree_namespace(rows)
        rows = rows.replace_fields(x=xp.asarray(rows.x), weights=xp.asarray(rows.weights))
        x, output_count = rows.x, rows.y.shape[1]
        max_degree = self._get_max_degree(x.shape[1])
        factors = _list_factors(x.shape[1], max_degree)
        term_count, term_degrees = len(factors), np.count_nonzero(factors, axis=1)
        # Sorted by degree, each lower degree is a leading block of the normal matrix.
        order = np.argsort(term_degrees, kind="stable")
        sorted_factors, ranks = factors[order], np.argsort(order)
        box = Box.around(x, rows.active)
        means = compute_weighted_mean(rows.y, rows.weights)
        y = rows.y - means

        def build_table(indices: Any) -> Float[AnyArray, "term+output row"]:
            monomials = _compute_monomials(box, x[indices], sorted_factors)
            return xp.concatenate([monomials.T, y[indices].T])

        def build_normal_equations(weights: AnyArray) -> tuple[AnyArray, ...]:
            folds = InnerFolds.from_blocks(rows.folds, weights)
            grams = folds.accumulate_block_grams(build_table, (term_count + output_count) ** 2)
            total = grams.sum(axis=0)[:, ranks]
            gram = xp.broadcast_to(total[ranks], (output_count, term_count, term_count))
            if self.degree != "auto":
                return gram, total[term_count:]
            errors = _compute_held_out_errors(grams, folds, term_degrees[order])
            return gram, total[term_count:], errors

        def solve_output(
            gram: AnyArray, right: AnyArray, degree: AnyArray, ridge: AnyArray
        ) -> tuple[AnyArray, AnyArray]:
            is_used = (term_degrees <= degree[..., None])[..., None, :]
            matrix = _add_penalty(xp.where(is_used & is_used.mT, gram, 0.0), ridge, term_degrees)
            coefficients = linalg.solve_batch(matrix, right[..., None, :] * is_used)[..., 0, :]
            return coefficients, linalg.compute_cholesky_inverse_root(matrix) * is_used

        grams, rights, *errors = rows.map_weightings(build_normal_equations)
        degrees, ridges = xp.full(output_count, max_degree), xp.zeros(output_count)
        if self.degree == "auto":
            tolerance = 1e-12 * sum_rows(rows.weights * y**2)
            degrees, ridges = _select_settings(errors[0], tolerance, rows, max_degree)
        coefficients, roots = map_batches(
            xp, solve_output, grams, rights, degrees, ridges, item_size=term_count**2
        )
        coefficients = coefficients + means[:, None] * (term_degrees == 0)
        return FittedPolynomial(box, coefficients, roots, degrees, max_degree)

    def _get_max_degree(self, input_count: int) -> int:
        if self.degree == "auto":
            degrees = range(1, MAX_AUTO_DEGREE + 1)
            degree = max(
                (d for d in degrees if _count_terms(input_count, d) <= MAX_AUTO_TERMS), default=1
            )
        else:
            degree = self.degree
        if (term_count := _count_terms(input_count, degree)) > MAX_TERMS:
            raise InputError(
                f"A polynomial of degree {degree} in {input_count} inputs has "
                f"{term_count:,} terms, and the limit is {MAX_TERMS:,}. Use pls."
            )
        return degree


def _add_penalty(
    gram: Float[AnyArray, "*batch term term"],
    ridge: Float[AnyArray, "*batch"],
    term_degrees: Int[np.ndarray, " term"],
) -> Float[AnyArray, "*batch term term"]:
    """Add ridge × the total weight to the diagonal, except for the constant term."""
    penalty = (ridge * gram[..., 0, 0])[..., None] * (term_degrees > 0)
    return linalg.regularize(linalg.add_diagonal(gram, penalty), 1e-13)


def _compute_held_out_errors(
    grams: Float[AnyArray, "block term+output term+output"],
    folds: InnerFolds,
    term_degrees: Int[np.ndarray, " term"],
) -> Float[AnyArray, "output degree*ridge"]:
    """|Xb − y|² = bᵀXᵀXb − 2 bᵀXᵀy + yᵀy, which needs no second pass over the rows."""
    xp, size = get_namespace(grams), len(term_degrees)
    training_grams = folds.sum_training_blocks(grams)
    sizes = np.cumsum(np.bincount(term_degrees))[1:].tolist()

    def validate_fold(fold: AnyArray, ridge: AnyArray) -> Float[AnyArray, "*batch degree output"]:
        training, held_out = training_grams[fold], grams[fold][..., None, :, :]
        matrix = _add_penalty(training[..., :size, :size], ridge, term_degrees)
        coefficients = linalg.solve_leading_blocks(matrix, training[..., size:, :size], sizes)
        products = coefficients @ held_out[..., :size, :size] - 2 * held_out[..., size:, :size]
        squares = xp.diagonal(held_out, axis1=-2, axis2=-1)[..., size:]
        return xp.vecdot(coefficients, products) + squares

    fold_indices, ridge_indices = divmod(np.arange(len(grams) * len(RIDGES)), len(RIDGES))
    errors = map_batches(
        xp, validate_fold, fold_indices, RIDGES[ridge_indices], item_size=4 * grams[0].size
    )
    errors = errors.reshape(len(grams), len(RIDGES), *errors.shape[1:]).sum(axis=0).T
    return errors.reshape(len(errors), -1)


def _select_settings(
    errors: Float[AnyArray, "output degree*ridge"],
    tolerance: Float[AnyArray, " output"],
    rows: Rows,
    max_degree: int,
) -> tuple[Int[AnyArray, " output"], Float[AnyArray, " output"]]:
    """The degree and the ridge penalty of each output."""
    xp = get_namespace(errors)
    # Column-major copies make the reductions over rows contiguous.
    level_counts = count_levels(rows.y.T.copy().T, rows.weights.T.copy().T, 2 * max_degree)
    degrees = 1 + np.arange(errors.shape[1]) // len(RIDGES)
    is_allowed = degrees <= xp.maximum(level_counts // 2, 1)[:, None]
    selected = select_candidate(xp.where(is_allowed, errors, xp.inf), tolerance[:, None])
    return 1 + selected // len(RIDGES), xp.asarray(RIDGES)[selected % len(RIDGES)]


def _count_terms(input_count: int, degree: int) -> int:
    return math.comb(input_count + degree, degree)


def _list_factors(input_count: int, degree: int) -> Int[np.ndarray, "term factor"]:
    """Each term as indices into (1, u₁, u₂, …), whose entries it multiplies."""
    return np.array(list(itertools.combinations_with_replacement(range(input_count + 1), degree)))


def _compute_monomials(
    box: Box, x: Float[AnyArray, "*row input"], factors: Int[np.ndarray, "term factor"]
) -> Float[AnyArray, "*row term"]:
    u = (2 * box.to_unit(x) - 1).T  # with rows last, indexing copies contiguous memory
    xp = get_namespace(u)
    padded = xp.concatenate([xp.ones((1, *u.shape[1:]), u.dtype), u]).copy()
    return functools.reduce(operator.mul, (padded[indices] for indices in factors.T)).T
