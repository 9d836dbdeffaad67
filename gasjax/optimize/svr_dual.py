"""The dual of ε-SVR, solved by Mehrotra's predictor-corrector interior-point method.

    minimize ½ βᵀKβ − yᵀβ + ε Σ (a₊ + a₋)    with β = a₊ − a₋,  Σ β = 0,  0 ≤ a ≤ C × weight

The number of factorizations, about a dozen, hardly depends on C. A decomposition method such as
libsvm's takes more iterations as C grows.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gasjax.numerics import linalg
from gasjax.numerics.arrays import Scalar, replace_zeros
from gasjax.numerics.statistics import compute_weighted_mean

MAX_STEPS = 60
FRACTION_TO_BOUNDARY = 0.995
SIGNS = np.array([[1.0], [-1.0]])  # of a₊ and a₋ in β
type LinearSolver = Callable[[Float[Array, "rhs row"]], Float[Array, "rhs row"]]


class DenseKernel(NamedTuple):
    """The kernel matrix K, stored in full."""

    matrix: Float[Array, "row row"]

    def matvec(self, vector: Float[Array, " row"]) -> Float[Array, " row"]:
        return self.matrix @ vector

    def build_shifted_solver(self, shift: Float[Array, " row"]) -> LinearSolver:
        """Factorize K + diag(shift) by Cholesky."""
        ridge = 1e-13 * linalg.get_diagonal(self.matrix)
        return linalg.build_cholesky_solver(linalg.add_diagonal(self.matrix, shift + ridge))


class LowRankKernel(NamedTuple):
    """The kernel matrix K = FᵀF, stored as its factor F."""

    factor: Float[Array, "rank row"]
    max_entry: Scalar

    def matvec(self, vector: Float[Array, " row"]) -> Float[Array, " row"]:
        return (self.factor @ vector) @ self.factor

    def build_shifted_solver(self, shift: Float[Array, " row"]) -> LinearSolver:
        """Solve with K + diag(shift) by the Woodbury identity."""
        shift += 1e-9 * self.max_entry  # the identity cancels catastrophically as shift → 0
        scaled_factor = self.factor * jax.lax.rsqrt(shift)[None]
        solve_capacitance = linalg.build_cholesky_solver(
            linalg.add_diagonal(scaled_factor @ scaled_factor.T, jnp.ones(len(scaled_factor)))
        )

        def solve_shifted(rhs: Array) -> Array:
            correction = solve_capacitance((rhs / shift[None]) @ self.factor.T) @ self.factor
            return (rhs - correction) / shift[None]

        return solve_shifted


class DualSolution(NamedTuple):
    """The fit f(x) = Σ coefficient × k(row, x) + bias."""

    coefficients: Float[Array, " row"]
    bias: Scalar
    steps: Int[Array, ""]
    converged: Bool[Array, ""]


class _Iterate(NamedTuple):
    """`slack` stacks a and its distance to the upper bound, each for a₊ and a₋."""

    slack: Float[Array, "2 2 row"]
    multiplier: Float[Array, "2 2 row"]
    bias: Scalar


def solve_dual(
    kernel: DenseKernel | LowRankKernel,
    y: Float[Array, " row"],
    upper_bounds: Float[Array, " row"],
    epsilon: Scalar,
    tolerance: Scalar,
) -> DualSolution:
    """Solve to a relative duality gap of `tolerance`. A row with an upper bound of 0 has β = 0."""
    active = upper_bounds > 0
    active_count = replace_zeros(jnp.sum(active, dtype=float))
    y_mean = compute_weighted_mean(y, upper_bounds)
    y_scale = replace_zeros(jnp.max(abs(y - y_mean), where=active, initial=0.0))
    y, scaled_epsilon = active * (y - y_mean) / y_scale, epsilon / y_scale
    scaled_bounds = jnp.where(active, upper_bounds / y_scale, 1.0)

    def take_step(state: tuple) -> tuple:
        iterate, _, _, step_count = state
        slack, multiplier, bias = iterate
        beta = slack[0, 0] - slack[0, 1]
        error = kernel.matvec(beta) + bias - y
        gradient = SIGNS * error[None] + scaled_epsilon
        barrier_hessian = multiplier[0] / slack[0] + multiplier[1] / slack[1]
        shift = jnp.where(active, 1 / (1 / barrier_hessian[0] + 1 / barrier_hessian[1]), 1e30)
        solve_shifted = kernel.build_shifted_solver(shift)
        beta_sum, gap, norm_squared, loss = linalg.sum_each(
            beta,
            active * (slack * multiplier).sum(axis=(0, 1)),
            beta * (error - bias + y),
            active * scaled_bounds * jnp.maximum(abs(error) - scaled_epsilon, 0.0),
        )

        def compute_direction(target: Array, ones_solution: Array | None) -> tuple[_Iterate, Array]:
            """The Newton direction toward slack × multiplier = `target`.

            `ones_solution` is (K + diag(shift))⁻¹ 1. It is computed if `None`, and returned.
            """
            residual = target[0] / slack[0] - target[1] / slack[1] - gradient
            rhs = (
                active
                * shift
                * (residual[0] / barrier_hessian[0] - residual[1] / barrier_hessian[1])
            )
            if ones_solution is None:
                solution, ones_solution = solve_shifted(jnp.stack([rhs, 1.0 * active]))
            else:
                (solution,) = solve_shifted(rhs[None])
            solution_sum, ones_sum = linalg.sum_each(solution, ones_solution)
            d_bias = (solution_sum + beta_sum) / replace_zeros(ones_sum)
            d_beta = solution - d_bias * ones_solution
            d_error = rhs - shift * d_beta
            d_a = (residual - SIGNS * d_error[None]) / barrier_hessian
            # Of a₊ and a₋, the one with the smaller Hessian loses precision in that division, so
            # it is computed from the other one and β.
            is_smaller = barrier_hessian < barrier_hessian[::-1]
            d_a = jnp.where(is_smaller, d_a[::-1] + SIGNS * d_beta[None], d_a)
            d_slack = active * jnp.stack([d_a, -d_a])
            d_multiplier = active * ((target - multiplier * d_slack) / slack - multiplier)
            return _Iterate(d_slack, d_multiplier, d_bias), ones_solution

        def compute_max_length(direction: _Iterate) -> Scalar:
            """The step length at which the first slack or multiplier reaches 0."""
            rates = -jnp.minimum(direction.slack / slack, direction.multiplier / multiplier)
            return 1 / jnp.maximum(jnp.max(rates), 1e-9)

        predictor, ones_solution = compute_direction(jnp.zeros_like(slack), None)
        length = jnp.minimum(compute_max_length(predictor), 1.0)
        second_order = predictor.slack * predictor.multiplier
        predicted_gap = (1 - length) * gap + length**2 * jnp.sum(second_order)
        centering = (predicted_gap / gap) ** 3 * gap / (4 * active_count)
        corrector, _ = compute_direction(centering - second_order, ones_solution)
        length = jnp.minimum(FRACTION_TO_BOUNDARY * compute_max_length(corrector), 1.0)
        updated = jax.tree.map(lambda old, change: old + length * change, iterate, corrector)
        finite = jnp.isfinite(length + corrector.bias)
        # The objective is 0 if all errors are within ε, so the test needs an absolute term too.
        objective = norm_squared / 2 + loss
        gap_scale = objective + 1e-3 * jnp.minimum(jnp.max(active * scaled_bounds), 1)
        converged = gap <= tolerance * gap_scale
        updated = jax.tree.map(lambda new, old: jnp.where(finite, new, old), updated, iterate)
        return updated, converged, ~finite, step_count + 1

    def should_continue(state: tuple) -> Array:
        _, converged, failed, step_count = state
        return ~converged & ~failed & (step_count < MAX_STEPS)

    # The start, β = 0 with multipliers that cancel the gradient, is primal and dual feasible.
    # Every step preserves that.
    gradient = scaled_epsilon - SIGNS * y[None]
    multiplier = jnp.stack([jnp.maximum(gradient, 0.0), jnp.maximum(-gradient, 0.0)]) + 0.1
    a = jnp.broadcast_to(scaled_bounds / 2, gradient.shape)
    initial = _Iterate(jnp.stack([a, scaled_bounds[None] - a]), multiplier, jnp.array(0.0))
    final, converged, _, step_count = jax.lax.while_loop(
        should_continue, take_step, (initial, jnp.bool(0), jnp.bool(0), jnp.int32(0))
    )
    beta = final.slack[0, 0] - final.slack[0, 1]
    bias = _compute_bias(y - kernel.matvec(beta), upper_bounds, scaled_epsilon)
    return DualSolution(y_scale * beta, y_mean + y_scale * bias, step_count, converged)


def _compute_bias(
    residuals: Float[Array, " row"], upper_bounds: Float[Array, " row"], epsilon: Scalar
) -> Scalar:
    """The bias with the least loss: the weighted median of r ± ε.

    If no support vector is strictly inside its bounds, the minimizers form an interval. The
    result is then its midpoint, as in libsvm.
    """
    knots = (residuals[None] + SIGNS * epsilon).ravel()
    knots, weights = jax.lax.sort((knots, jnp.tile(upper_bounds, 2)), num_keys=1, is_stable=False)
    cumulative = jnp.cumsum(weights)
    end_indices = jnp.sum(cumulative[None] < cumulative[-1] * (0.5 + 1e-9 * SIGNS), axis=1)
    return jnp.mean(knots[end_indices])
