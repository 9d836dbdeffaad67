"""Symmetric positive systems, each solved by the algorithm that suits its size and namespace.

A matrix that cannot be factorized gives NaN in both namespaces, and never an exception.
"""

import functools
import operator
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.numerics.arrays import replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace, is_cpu, scale_tolerance

# In XLA, a batch of tiny systems is many times faster as scalar arithmetic than through LAPACK.
# Larger ones go to LAPACK one at a time, because batched LAPACK calls can deadlock on a CPU.
MAX_UNROLLED_SIZE = 4
MAX_LOOPED_SIZE = 32
# NumPy inverts a triangle by LU, which is slower than matrix products above this size.
MAX_LU_TRIANGLE_SIZE = 16

type Matrix = Float[AnyArray, "n n"]
type Matrices = Float[AnyArray, "*batch n n"]
type Vector = Float[AnyArray, " n"]
type Vectors = Float[AnyArray, "*many n"]


def _serialize_vmap(function: Callable) -> Callable:
    """Under `vmap` on a CPU, call a function that uses LAPACK for one lane at a time."""
    return jax.custom_batching.sequential_vmap(function) if is_cpu() else function


def _map_matrices(function: Callable, matrices: Array, *others: Array) -> Array:
    """`vmap` over the leading axes of `matrices`, if there are any."""
    if matrices.ndim == 2:
        return function(matrices, *others)
    flattened = (array.reshape(-1, *array.shape[-2:]) for array in (matrices, *others))
    results = jax.vmap(function)(*flattened)
    return results.reshape(*matrices.shape[:-2], *results.shape[1:])


def _call_or_nan(function: Callable, matrix: np.ndarray, *right: np.ndarray) -> np.ndarray:
    """A function of `numpy.linalg` whose result has the shape of its last argument."""
    try:
        return function(matrix, *right)
    except np.linalg.LinAlgError:
        if matrix.ndim == 2:
            return np.full((matrix, *right)[-1].shape, np.nan)
        return np.stack([_call_or_nan(function, *one) for one in zip(matrix, *right, strict=True)])


def solve(matrix: Matrix, right: Vectors) -> Vectors:
    """Solve `matrix @ x = right` along the last axis, for a positive definite `matrix`."""
    size = len(matrix)
    if get_namespace(matrix, right) is np:
        columns = right.reshape(-1, size).T
        return _call_or_nan(np.linalg.solve, matrix, columns).T.reshape(right.shape)
    if size <= MAX_UNROLLED_SIZE:
        return _solve_unrolled(matrix, right)
    columns = right.reshape(-1, size).T
    if size <= MAX_LOOPED_SIZE:
        return solve_gauss_jordan(matrix, columns).T.reshape(right.shape)

    @_serialize_vmap
    def solve_cholesky(matrix: Array, columns: Array) -> Array:
        return jax.scipy.linalg.cho_solve((_factorize_cholesky(matrix), True), columns)

    constant = jax.lax.stop_gradient(matrix)
    solution = jax.lax.custom_linear_solve(
        lambda x: matrix @ x, columns, lambda _, b: solve_cholesky(constant, b), symmetric=True
    )
    return solution.T.reshape(right.shape)


def solve_batch(
    matrices: Matrices, right: Float[AnyArray, "*#batch many n"]
) -> Float[AnyArray, "*batch many n"]:
    """`solve` for each matrix."""
    xp = get_namespace(matrices, right)
    right = xp.broadcast_to(right, (*matrices.shape[:-2], *right.shape[-2:]))
    if xp is np:
        return _call_or_nan(np.linalg.solve, matrices, right.mT).mT
    return _map_matrices(solve, matrices, right)


def _factorize_cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The transpose suits LAPACK's column order, and the upper triangle is left undefined."""
    return jax.lax.linalg.cholesky_p.bind(matrix.T)


def solve_gauss_jordan(
    matrix: Float[Array, "n n"], right: Float[Array, "n many"]
) -> Float[Array, "n many"]:
    """matrix⁻¹ @ right, without pivoting: for a positive matrix that need not be symmetric."""
    size = len(matrix)

    def eliminate_column(pivot: Array, table: Array) -> Array:
        row = table[pivot] / table[pivot, pivot]
        is_pivot = (jnp.arange(size) == pivot)[:, None]
        return jnp.where(is_pivot, row, table - table[:, pivot, None] * row[None])

    augmented = jnp.concatenate([matrix, right], axis=1)
    return jax.lax.fori_loop(0, size, eliminate_column, augmented)[:, size:]


def _solve_unrolled(matrix: Matrix, right: Vectors) -> Vectors:
    size = len(matrix)
    a = [[matrix[i, j] for j in range(size)] for i in range(size)]
    x = [right[..., i] for i in range(size)]
    for i in range(size):
        for j in range(i + 1, size):
            factor = a[i][j] / a[i][i]
            x[j] = x[j] - factor * x[i]
            for k in range(j, size):
                a[j][k] = a[j][k] - factor * a[i][k]
    for i in reversed(range(size)):
        for j in range(i + 1, size):
            x[i] = x[i] - a[i][j] * x[j]
        x[i] = x[i] / a[i][i]
    return jnp.stack(x, axis=-1)


def add_diagonal(matrix: Float[AnyArray, "*many n n"], values: Vectors) -> AnyArray:
    if get_namespace(matrix, values) is np:
        result = matrix + np.zeros(values.shape)[..., None, :]
        np.einsum("...ii->...i", result)[...] += values
        return result
    return jnp.where(jnp.eye(matrix.shape[-1], dtype=bool), matrix + values[..., None, :], matrix)


def compute_gram(
    table: Float[AnyArray, "*#batch n row"], weights: Float[AnyArray, "*#batch row"]
) -> Matrices:
    """T diag(weights) Tᵀ, for weights ≥ 0."""
    if get_namespace(table, weights) is np:
        scaled = table * np.sqrt(weights)[..., None, :]
        return scaled @ scaled.mT  # NumPy detects the symmetry, which halves the work
    return jnp.einsum("...ir,...jr->...ij", table * weights[..., None, :], table)


def regularize(matrix: Float[AnyArray, "*many n n"], ridge: float = 1e-12) -> AnyArray:
    """Scale the diagonal by 1 + `ridge`, which makes a semidefinite matrix definite."""
    factor = 1 + scale_tolerance(ridge)
    if get_namespace(matrix) is np:
        diagonal = np.einsum("...ii->...i", result := matrix.copy())
        diagonal[...] = replace_zeros(diagonal) * factor
        return result
    return jnp.where(jnp.eye(matrix.shape[-1], dtype=bool), replace_zeros(matrix) * factor, matrix)


def invert(matrix: Matrix, ridge: float = 1e-12) -> Matrix:
    """The inverse of a semidefinite matrix: large, but finite, along its null space."""
    return solve(regularize(matrix, ridge), get_namespace(matrix).eye(len(matrix)))


def dot(left: Vectors, right: Vectors) -> Float[AnyArray, "*many"]:
    """Σ left × right over the last axis. XLA reduces a short axis slowly, so that is unrolled."""
    if get_namespace(left, right) is np:
        return np.einsum("...i,...i->...", left, right)
    left, right = jnp.broadcast_arrays(left, right)
    size = left.shape[-1]
    if not 0 < size <= MAX_UNROLLED_SIZE:
        return jnp.sum(left * right, axis=-1)
    return functools.reduce(operator.add, (left[..., i] * right[..., i] for i in range(size)))


def sum_each(*vectors: Float[Array, " n"]) -> Sequence[Float[Array, ""]]:
    """The sum of each vector. XLA compiles one kernel for all, and three for each `jnp.sum`."""
    if len(vectors[0]) <= MAX_UNROLLED_SIZE:
        return [dot(vector, np.ones(len(vector))) for vector in vectors]
    zeros = tuple(np.zeros((), vector.dtype) for vector in vectors)
    return jax.lax.reduce(vectors, zeros, lambda a, b: tuple(map(jnp.add, a, b)), (0,))


def matvec(matrix: Float[AnyArray, "m n"], vector: Vectors) -> Float[AnyArray, "*many m"]:
    if vector.ndim > 1:
        return vector @ matrix.T
    return dot(matrix, vector[None]) if len(vector) <= MAX_UNROLLED_SIZE else matrix @ vector


def get_diagonal(matrix: Matrix) -> Vector:
    """`diag`, without the gather that would keep XLA from fusing it."""
    if get_namespace(matrix) is np:
        return matrix.diagonal()
    if len(matrix) > MAX_UNROLLED_SIZE:
        return jax.lax.slice(matrix.ravel(), (0,), (matrix.size,), (len(matrix) + 1,))
    return jnp.stack([matrix[i, i] for i in range(len(matrix))])


def combine_linearly(coefficients: Vector, vectors: Sequence[AnyArray]) -> AnyArray:
    """Σ coefficient × vector."""
    return functools.reduce(operator.add, (coefficients[i] * v for i, v in enumerate(vectors)))


def compute_quadratic_form(matrix: Matrix, vector: Vectors) -> Float[AnyArray, "*many"]:
    """vᵀ M v, for a symmetric M."""
    size = len(matrix)
    if size > MAX_UNROLLED_SIZE or vector.ndim > 1:
        return dot(vector @ matrix, vector)
    v = [vector[i] for i in range(size)]
    pairs = zip(*np.triu_indices(size), strict=True)
    terms = ((1 + int(i < j)) * matrix[i, j] * v[i] * v[j] for i, j in pairs)
    return functools.reduce(operator.add, terms)


def compute_inverse_root(matrix: Matrix) -> Matrix:
    """The lower triangle R with RᵀR = matrix⁻¹.

    |R v|² stays accurate for a nearly singular matrix, where vᵀ matrix⁻¹ v loses all digits.
    """
    if get_namespace(matrix) is np:
        return compute_cholesky_inverse_root(matrix)
    size = len(matrix)

    def eliminate_column(pivot: Array, table: Array) -> Array:
        row = table[pivot] * jax.lax.rsqrt(table[pivot, pivot])
        index = jnp.arange(size)[:, None]
        below = table - row[:size, None] * row[None]
        return jnp.where(index == pivot, row, jnp.where(index > pivot, below, table))

    table = jnp.concatenate([matrix, jnp.eye(size)], axis=1)
    unroll = size <= MAX_UNROLLED_SIZE
    return jax.lax.fori_loop(0, size, eliminate_column, table, unroll=unroll)[:, size:]


def compute_cholesky_inverse_root(matrix: Matrices) -> Matrices:
    """`compute_inverse_root` through LAPACK: much faster when large, but without a derivative."""
    if get_namespace(matrix) is np:
        return invert_triangle(_call_or_nan(np.linalg.cholesky, matrix))

    @_serialize_vmap
    def factorize(matrix: Array) -> Array:
        lower = _factorize_cholesky(matrix)
        return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(matrix)), lower=True)

    return _map_matrices(factorize, jax.lax.stop_gradient(matrix))


def solve_leading_blocks(
    matrix: Matrices, right: Float[AnyArray, "*batch many n"], sizes: Sequence[int]
) -> Float[AnyArray, "*batch size many n"]:
    """`solve` for the leading block of each size, from one factorization. It has no derivative."""
    if get_namespace(matrix, right) is np:
        is_leading = np.arange(matrix.shape[-1]) < np.array(sizes)[:, None]
        root = compute_cholesky_inverse_root(matrix)
        halves = (right @ root.mT)[..., None, :, :] * is_leading[:, None]
        return (halves.reshape(*right.shape[:-2], -1, right.shape[-1]) @ root).reshape(halves.shape)

    @_serialize_vmap
    def factorize(matrix: Array, right: Array) -> Array:
        solve_triangle = functools.partial(
            jax.scipy.linalg.solve_triangular, _factorize_cholesky(matrix), lower=True
        )
        # A custom vmap rule cannot close over an array, so the mask is computed here.
        mask = jnp.stack([jnp.arange(len(matrix)) < size for size in sizes], axis=1)
        halves = jnp.where(mask[..., None], solve_triangle(right.T)[:, None], 0.0)
        return solve_triangle(halves.reshape(len(matrix), -1), trans=1).T.reshape(-1, *right.shape)

    return _map_matrices(factorize, *jax.lax.stop_gradient((matrix, right)))


def invert_triangle(lower: Matrices) -> Matrices:
    """The inverse of a lower triangle, without a derivative."""
    if get_namespace(lower) is np:
        return _invert_triangle_blockwise(lower)

    @_serialize_vmap
    def substitute(lower: Array) -> Array:
        return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(lower)), lower=True)

    return _map_matrices(substitute, jax.lax.stop_gradient(lower))


def _invert_triangle_blockwise(lower: np.ndarray) -> np.ndarray:
    """[[A, 0], [B, C]]⁻¹ = [[A⁻¹, 0], [−C⁻¹ B A⁻¹, C⁻¹]]."""
    if lower.shape[-1] <= MAX_LU_TRIANGLE_SIZE:
        # LU never pivots on an upper triangle, so this is back substitution.
        return _call_or_nan(np.linalg.inv, lower.mT).mT
    half = lower.shape[-1] // 2
    inverse = np.zeros(lower.shape)
    inverse[..., :half, :half] = first = _invert_triangle_blockwise(lower[..., :half, :half])
    inverse[..., half:, half:] = second = _invert_triangle_blockwise(lower[..., half:, half:])
    inverse[..., half:, :half] = -second @ (lower[..., half:, :half] @ first)
    return inverse


def orthonormalize_rows(rows: Float[Array, "few many"]) -> Float[Array, "few many"]:
    """The result of Gram-Schmidt, without a derivative."""
    return _serialize_vmap(lambda rows: jnp.linalg.qr(rows.T)[0].T)(jax.lax.stop_gradient(rows))


def build_cholesky_solver(matrix: Float[Array, "n n"]) -> Callable[[Float[Array, "many n"]], Array]:
    """`solve` for successive right-hand sides, from one factorization and without a derivative."""
    lower = _serialize_vmap(_factorize_cholesky)(jax.lax.stop_gradient(matrix))
    substitute = _serialize_vmap(
        lambda lower, right: jax.scipy.linalg.cho_solve((lower, True), right.T).T
    )
    return lambda right: substitute(lower, right)


def eigh(matrix: Matrix) -> tuple[Vector, Matrix]:
    """Ascending eigenvalues, and their vectors as columns. They have no derivative."""
    if get_namespace(matrix) is not np:
        return _serialize_vmap(lambda m: jnp.linalg.eigh(m))(jax.lax.stop_gradient(matrix))
    if not np.isfinite(matrix).all():
        return np.full(len(matrix), np.nan), np.full(matrix.shape, np.nan)
    return np.linalg.eigh(matrix)
