"""A local-linear fit tabulated on a grid, and interpolated by cubic B-splines."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.core.box import Box
from gasjax.core.interfaces import AbstractFittedRegressor, Reported
from gasjax.regressors.local_linear.moments import LocalFit, compute_kernel, solve_local_fit

# Keyed by the number of inputs. A fit with more inputs is not tabulated.
NODES_PER_AXIS = {1: 512, 2: 64, 3: 24}


class Surface(AbstractFittedRegressor):
    """Spline coefficients over `box`. For d inputs a call sums 4ᵈ terms, for any row count."""

    box: Box
    bandwidth: Float[Array, "output input"]
    values: Float[Array, "*node output"]
    log_leverages: Float[Array, "*node output"]
    slopes: Float[Array, "*node input_or_none output"]

    def predict(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        return _evaluate_spline(self.values, self.box.to_unit(x))

    def tangent(
        self, x: Float[Array, " input"], step: Float[Array, " input"]
    ) -> Float[Array, " output"]:
        """Linearize the basis functions, so that one product with the coefficients suffices."""
        unit_x, size = self.box.to_unit(x), len(self.values)
        basis_and_tangent = jax.jvp(
            lambda u: _evaluate_basis(u, size), (unit_x,), (step / self.box.span,)
        )
        return jnp.add(*basis_and_tangent) @ _gather_coefficients(self.values, unit_x)

    def leverage(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        return jnp.exp(_evaluate_spline(self.log_leverages, self.box.to_unit(x)))

    def local_slope(self, x: Float[Array, " input"]) -> Float[Array, "input output"]:
        return _evaluate_spline(self.slopes, self.box.to_unit(x)) / self.box.span[:, None]

    def report_parameters(self) -> dict[str, Reported]:
        return {"bandwidth": Reported(self.bandwidth, per="input")}


def fit_grid(
    x: Float[Array, "row input"],
    moments: Float[Array, "row moment"],
    precision: Array,
    background_weight: Array,
) -> LocalFit:
    """Fit a plane at each grid node. The kernel is separable, so the sums take one matmul."""
    input_count = x.shape[1]
    nodes = jnp.linspace(0, 1, NODES_PER_AXIS[input_count])
    *leading_kernels, last_kernel = (
        compute_kernel(nodes[:, None], x[:, i, None], precision[i, None])
        for i in range(input_count)
    )
    if leading_kernels:
        leading_product = functools.reduce(
            lambda a, b: (a[:, None] * b[None]).reshape(-1, len(x)), leading_kernels
        )
        moment_sums = leading_product @ (last_kernel.T[:, :, None] * moments[:, None]).reshape(
            len(x), -1
        )
    else:
        moment_sums = last_kernel @ moments
    grid = jnp.stack(jnp.meshgrid(*[nodes] * input_count, indexing="ij"), axis=-1)
    moment_sums = moment_sums.reshape(-1, moments.shape[1]) + background_weight * moments.sum(
        axis=0, keepdims=True
    )
    fits = jax.vmap(solve_local_fit)(moment_sums, grid.reshape(-1, input_count))
    return jax.tree.map(lambda array: array.reshape(*grid.shape[:-1], *array.shape[1:]), fits)


def compute_spline_coefficients(values: Float[Array, "node ..."], input_count: int) -> Array:
    """Coefficients of the not-a-knot cubic B-spline through `values` on the leading axes."""
    node_count = len(values)
    size = node_count + 2
    system = (np.eye(size, k=-1) + 4 * np.eye(size) + np.eye(size, k=1)) / 6
    system[0, :5] = system[-1, -5:] = [1, -4, 6, -4, 1]
    values_to_coefficients = np.linalg.inv(system)[:, 1:-1]
    values_to_coefficients[np.abs(values_to_coefficients) < 1e-30] = (
        0  # arithmetic on subnormal numbers is slow
    )
    for axis in range(input_count):
        values = jnp.moveaxis(jnp.tensordot(values_to_coefficients, values, (1, axis)), 0, axis)
    return values


def _evaluate_spline(coefficients: Array, unit_x: Float[Array, " input"]) -> Array:
    return jnp.tensordot(
        _evaluate_basis(unit_x, len(coefficients)), _gather_coefficients(coefficients, unit_x), 1
    )


def _find_cell(unit_x: Float[Array, " input"], size: int) -> Float[Array, " input"]:
    return jnp.clip(jnp.floor(unit_x * (size - 3)), 0, size - 4)


def _evaluate_basis(unit_x: Float[Array, " input"], size: int) -> Float[Array, " term"]:
    """The 4ᵈ tensor-product basis functions that are nonzero at `unit_x`."""
    t = unit_x * (size - 3) - _find_cell(unit_x, size)
    s = 1 - t
    basis = [s**3 / 6, (4 + t * t * (3 * t - 6)) / 6, (4 + s * s * (3 * s - 6)) / 6, t**3 / 6]
    return functools.reduce(lambda a, b: jnp.outer(a, b).ravel(), jnp.stack(basis, axis=1))


def _gather_coefficients(
    coefficients: Array, unit_x: Float[Array, " input"]
) -> Float[Array, "term ..."]:
    """The coefficients of the basis functions of `_evaluate_basis`."""
    input_count, value_shape = len(unit_x), coefficients.shape[len(unit_x) :]
    corner = [
        *_find_cell(unit_x, len(coefficients)).astype(jnp.int32),
        *np.zeros(len(value_shape), np.int32),
    ]
    block = jax.lax.dynamic_slice(
        coefficients, corner, (4,) * input_count + value_shape, allow_negative_indices=False
    )
    return block.reshape(4**input_count, *value_shape)
