"""Bounded nonlinear least squares, by Levenberg-Marquardt or undamped Gauss-Newton steps."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gasjax.core.estimate import Status
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Scalar, Setting, as_float, replace_zeros
from gasjax.numerics.backend import get_namespace, is_float64
from gasjax.numerics.statistics import compute_weighted_std
from gasjax.optimize.loop import run_while_loop
from gasjax.runtime.precision import require_precision

MIN_DAMPING = 1e-15


class QuadraticModel(NamedTuple):
    """The Gauss-Newton model cost + 2 gᵀδ + δᵀHδ of rᵀWr, where g = JᵀWr and H = JᵀWJ."""

    cost: Scalar
    gradient: Float[Array, " unknown"]
    curvature: Float[Array, "unknown unknown"]

    @classmethod
    def from_columns(
        cls, columns: Sequence[Array], weighted_columns: Sequence[Array]
    ) -> "QuadraticModel":
        """Build the model from the columns of [r J] and of W [r J], for few unknowns.

        The columns are separate arrays because XLA would recompute their common subexpressions
        for each row of a stacked one.
        """
        indices = range(len(columns))
        upper = {
            (i, j): linalg.dot(columns[i], weighted_columns[j])
            for i in indices
            for j in indices[i:]
        }
        gradient = get_namespace(*columns).stack([upper[0, j] for j in indices[1:]], axis=-1)
        curvature = [[upper[min(i, j), max(i, j)] for j in indices[1:]] for i in indices[1:]]
        return cls(upper[0, 0], gradient, get_namespace(*columns).array(curvature))

    @classmethod
    def from_gram(cls, gram: Float[Array, "unknown+1 unknown+1"]) -> "QuadraticModel":
        """Build the model from the Gram matrix [r J]ᵀ W [r J]."""
        return cls(gram[0, 0], gram[0, 1:], gram[1:, 1:])

    def compute_summands(self, step: Float[Array, " unknown"]) -> tuple[Array, Array]:
        """Two vectors, whose entries sum to gᵀδ and to δᵀHδ."""
        return self.gradient * step, linalg.matvec(self.curvature, step) * step

    def predict_decrease(self, step: Float[Array, " unknown"]) -> Scalar:
        """The predicted decrease of the cost, −2 gᵀδ − δᵀHδ."""
        linear_term = -2 * linalg.dot(self.gradient, step)
        return linear_term - linalg.compute_quadratic_form(self.curvature, step)


class Solver(eqx.Module):
    """Settings for the steps δ = −(JᵀJ + μ D)⁻¹ Jᵀr, where D tracks the diagonal of JᵀJ.

    Args:
        tolerance: The solve converges when the predicted decrease of the cost is at most
            `tolerance` × (cost + `cost_floor`).
        step_tolerance: It also converges when the Euclidean norm of δ is at most this.
        cost_floor: An absolute term in the convergence test, for costs that approach 0.
        leniency: The maximum factor by which `tolerance` grows after `max_steps` / 15 steps.
            This ends slow progress along a kink or a flat valley, which would delay a batch.
        damping: The initial μ.
        relief: The maximum factor by which μ is divided after an accepted step.
        memory: The decay factor in D ← max(`memory` × D, diag JᵀJ). It limits the steps of an
            unknown whose column of J approaches 0.
        max_steps: The maximum number of evaluations, rejected steps included.
        damped: With `False`, μ is 0 and every step to a finite cost is accepted (Gauss-Newton).
        scaled: With `False`, D is the identity, which suits unknowns that share a scale.
        last_step: Whether to apply the final step without evaluating it. This is safe only where
            JᵀJ is well-conditioned.
    """

    tolerance: Setting = eqx.field(default=1e-15, converter=as_float)
    step_tolerance: Setting = eqx.field(default=0.0, converter=as_float)
    cost_floor: Setting = eqx.field(default=0.0, converter=as_float)
    leniency: Setting = eqx.field(default=1.0, converter=as_float)
    damping: Setting = eqx.field(default=1e-3, converter=as_float)
    relief: Setting = eqx.field(default=5.0, converter=as_float)
    memory: Setting = eqx.field(default=0.7, converter=as_float)
    max_steps: int = eqx.field(default=5000, static=True)
    damped: bool = eqx.field(default=True, static=True)
    scaled: bool = eqx.field(default=True, static=True)
    last_step: bool = eqx.field(default=False, static=True)


class Solution(eqx.Module):
    """The result of a least-squares solve.

    Attributes:
        x: The minimizer, of shape (unknown,).
        cost: Σ r² at the last accepted point.
        curvature: JᵀJ at that point, of shape (unknown, unknown).
        steps: The number of evaluations.
        status: `Status` flags: `NOT_CONVERGED`, `AT_BOUND` or `NON_FINITE`.
    """

    x: Float[Array, " unknown"]
    cost: Scalar
    curvature: Float[Array, "unknown unknown"]
    steps: Int[Array, ""]
    status: Int[Array, ""]


class SolverState(NamedTuple):
    """The state that `evaluate_trial` and `propose_step` update alternately.

    `x` is the last accepted point and `model` its quadratic model. `trial` is the next point to
    evaluate, `scale` the diagonal of D, and `damping` is μ.
    """

    x: Float[Array, " unknown"]
    model: QuadraticModel
    trial: Float[Array, " unknown"]
    scale: Float[Array, " unknown"]
    damping: Scalar
    steps: Int[Array, ""]
    converged: Bool[Array, ""]

    @classmethod
    def initialize(cls, start: Float[Array, " unknown"], solver: Solver) -> "SolverState":
        zeros = as_float(np.zeros(len(start)))
        # An infinite cost makes the first iteration accept `start`, so the model is not compiled
        # a second time outside the loop.
        placeholder = QuadraticModel(jnp.array(jnp.inf), zeros, jnp.outer(zeros, zeros))
        damping = jnp.asarray(solver.damping if solver.damped else MIN_DAMPING)
        return cls(start, placeholder, start, zeros, damping, jnp.int32(0), jnp.bool(0))


def least_squares(
    residuals: Callable[[Float[Array, " unknown"]], Float[Array, " row"]],
    start: ArrayLike,
    lower: ArrayLike = -jnp.inf,
    upper: ArrayLike = jnp.inf,
    solver: Solver | None = None,
) -> Solution:
    """Minimize Σ residuals(x)² within bounds, with Jacobians by automatic differentiation.

    Args:
        residuals: A JAX function from x, of shape (unknown,), to residuals of shape (row,).
        start: The initial x. It is clipped to the bounds.
        lower: The lower bounds: one number, or one for each unknown.
        upper: The upper bounds, in the same form.
        solver: Tolerances and damping. The default is `Solver()`.

    Returns:
        A `Solution` with `x`, `cost`, `curvature` (JᵀJ), `steps` and `status`. A solve that fails
        sets `status` and does not raise. `x` is differentiable with respect to the arrays that
        `residuals` closes over.

    Raises:
        RuntimeError: JAX is in float32 mode, and float32 has not been allowed explicitly.
    """
    require_precision()
    solver = Solver() if solver is None else solver
    start, lower, upper = (jnp.asarray(value, float) for value in (start, lower, upper))
    return minimize(build_gauss_newton_model(residuals), start, lower, upper, solver)


def compute_cost_floor(y: Float[Array, " row"], weights: Float[Array, " row"]) -> Scalar:
    """A `cost_floor` for noise-free data, where the relative convergence test alone never holds."""
    return 1e-12 * jnp.sum(weights) * compute_weighted_std(y, weights) ** 2


def build_gauss_newton_model(
    residuals: Callable[[Array], Array],
) -> Callable[[Array], QuadraticModel]:
    """Build the `model` argument of `minimize`, by forward-mode differentiation of `residuals`."""

    def compute_model(x: Array) -> QuadraticModel:
        differentiate = jax.vmap(
            lambda direction: jax.jvp(residuals, (x,), (direction,)), out_axes=(None, 0)
        )
        r, jacobian_columns = differentiate(jnp.eye(len(x)))
        return QuadraticModel(r @ r, jacobian_columns @ r, jacobian_columns @ jacobian_columns.T)

    return compute_model


def minimize(
    model: Callable[[Float[Array, " unknown"]], QuadraticModel],
    start: Float[Array, " unknown"],
    lower: ArrayLike,
    upper: ArrayLike,
    solver: Solver,
    step_limit: ArrayLike = jnp.inf,
) -> Solution:
    """Minimize a cost within bounds, given the function `model` from x to its quadratic model.

    `step_limit` bounds the absolute change of each unknown in one step.
    """
    start = jnp.clip(start, lower, upper)
    model = eqx.filter_closure_convert(model, start)

    def should_continue(state: SolverState) -> Array:
        can_step = jnp.isfinite(state.model.cost) | (state.steps == 0)
        return ~state.converged & can_step & (state.steps < solver.max_steps)

    arrays, static = eqx.partition((model, lower, upper, solver, step_limit), eqx.is_array)

    def take_step(state: SolverState, arrays: tuple) -> SolverState:
        model, lower, upper, solver, step_limit = eqx.combine(arrays, static)
        state, _ = evaluate_trial(state, model(state.trial), solver)
        return propose_step(state, solver, (lower, upper), step_limit)[0]

    initial = SolverState.initialize(start, solver)
    final = run_while_loop(should_continue, take_step, initial, arrays)
    x = jnp.where(final.converged & solver.last_step, final.trial, final.x)
    at_bound = (x <= lower) | (x >= upper)
    status = jnp.where(
        jnp.isfinite(final.model.cost),
        Status.NOT_CONVERGED.when(~final.converged) | Status.AT_BOUND.when(at_bound.any()),
        Status.NON_FINITE.when(True),
    )
    x = _attach_implicit_derivative(model, x, at_bound)  # the loop is not differentiable
    return Solution(x, final.model.cost, final.model.curvature, final.steps, status)


def evaluate_trial(
    state: SolverState, trial_model: QuadraticModel, solver: Solver
) -> tuple[SolverState, Bool[Array, ""]]:
    """Accept or reject `state.trial`. Return the updated state, and whether it was accepted."""
    diagonal, step = linalg.get_diagonal(trial_model.curvature), state.trial - state.x
    trace, *step_products = linalg.sum_each(
        diagonal, *state.model.compute_summands(step), state.scale * step * step
    )
    finite = jnp.isfinite(trial_model.cost + trace)
    accepted = finite & (trial_model.cost <= state.model.cost) if solver.damped else finite
    damping = _update_damping(state, trial_model.cost, step_products, accepted, solver)
    x, model = jax.tree.map(
        lambda new, old: jnp.where(accepted, new, old),
        (state.trial, trial_model),
        (state.x, state.model),
    )
    scale = jnp.where(accepted, jnp.maximum(solver.memory * state.scale, diagonal), state.scale)
    updated = state._replace(
        x=x,
        model=model,
        scale=scale if solver.scaled else jnp.ones_like(scale),
        damping=jnp.maximum(damping, MIN_DAMPING),
        steps=state.steps + 1,
        converged=finite,  # a step that is short because trials give NaN is not convergence
    )
    return updated, accepted


def _update_damping(
    state: SolverState,
    trial_cost: Scalar,
    step_products: list[Scalar],
    accepted: Bool[Array, ""],
    solver: Solver,
) -> Scalar:
    """Choose μ so that δᵀ(H + μ D)δ matches the curvature observed along δ (Fletcher's rule).

    `step_products` holds gᵀδ, δᵀHδ and δᵀDδ. Multiplying a small μ by a constant instead would
    take several rejected trials to shorten the step.
    """
    slope, model_curvature, scaled_norm_squared = step_products
    scaled_norm_squared = replace_zeros(scaled_norm_squared)
    damped_curvature = model_curvature + state.damping * scaled_norm_squared
    observed_curvature = trial_cost - state.model.cost - 2 * slope
    # After a rejection, the next step is about 2 to 10 times shorter.
    target_curvature = jnp.clip(
        jnp.where(jnp.isnan(observed_curvature), jnp.inf, observed_curvature),
        2 * damped_curvature,
        10 * damped_curvature,
    )
    if_rejected = (target_curvature - model_curvature) / scaled_norm_squared
    # If the factorization failed through rounding, δ is NaN and gives no curvature.
    if_rejected = jnp.where(jnp.isnan(if_rejected), 100 * state.damping, if_rejected)
    if not solver.damped:
        return jnp.where(accepted, MIN_DAMPING, if_rejected)
    if_accepted = jnp.maximum(
        (observed_curvature - model_curvature) / scaled_norm_squared, state.damping / solver.relief
    )
    return jnp.where(state.steps == 0, state.damping, jnp.where(accepted, if_accepted, if_rejected))


def propose_step(
    state: SolverState,
    solver: Solver,
    bounds: tuple[ArrayLike, ArrayLike] | tuple[()] = (),
    step_limit: ArrayLike = math.inf,
) -> tuple[SolverState, Scalar]:
    """Set the next trial point. Return the updated state, and the predicted decrease of the cost.

    An unknown stays fixed if it is at a bound and its descent direction points outside.
    """
    x, (cost, gradient, curvature) = state.x, state.model
    damped = linalg.add_diagonal(curvature, state.damping * replace_zeros(state.scale))
    if bounds:
        fixed = ((x <= bounds[0]) & (gradient > 0)) | ((x >= bounds[1]) & (gradient < 0))
        damped, gradient = _decouple_unknowns(fixed, damped), jnp.where(fixed, 0.0, gradient)
    step = -linalg.solve(damped, gradient)
    progress = 15.0 * state.steps / solver.max_steps
    tolerance = solver.tolerance * jnp.clip(progress**9, 1, solver.leniency)
    if not is_float64():
        tolerance = jnp.maximum(tolerance, np.finfo(np.float32).eps)
    slope, model_curvature, norm_squared = linalg.sum_each(
        *state.model.compute_summands(step), step * step
    )
    predicted_decrease = -2 * slope - model_curvature
    is_decrease_small = predicted_decrease <= tolerance * (cost + solver.cost_floor)
    converged = is_decrease_small | (norm_squared <= solver.step_tolerance**2)
    step = jnp.clip(step, jnp.negative(step_limit), step_limit)
    trial = jnp.clip(x + step, *bounds)
    return state._replace(trial=trial, converged=state.converged & converged), predicted_decrease


def _decouple_unknowns(fixed: Bool[Array, " n"], matrix: Float[Array, "n n"]) -> Array:
    """Replace the rows and columns of the `fixed` unknowns by those of the identity."""
    return jnp.where(fixed[:, None] | fixed[None, :], jnp.eye(len(matrix)), matrix)


@eqx.filter_custom_jvp
def _attach_implicit_derivative(
    model: Callable[[Array], QuadraticModel], solution: Array, at_bound: Array
) -> Array:
    """Return `solution`, differentiated by the implicit function theorem on g(x) = 0.

    Unknowns that are `at_bound` have derivative 0.
    """
    return solution


@_attach_implicit_derivative.def_jvp
def _compute_implicit_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    model, solution, at_bound = primals
    solution = _attach_implicit_derivative(model, solution, at_bound)
    _, gradient_tangent = eqx.filter_jvp(
        lambda model: model(solution).gradient, (model,), tangents[:1]
    )
    if gradient_tangent is None:
        return solution, jnp.zeros_like(solution)
    hessian = _decouple_unknowns(at_bound, jax.jacfwd(lambda x: model(x).gradient)(solution))
    inverse_hessian = linalg.solve_gauss_jordan(hessian, jnp.eye(len(solution)))
    return solution, -inverse_hessian @ jnp.where(at_bound, 0.0, gradient_tangent)
