"""Levenberg-Marquardt training of a network, with the steps of the least-squares solver."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from gasjax.numerics.arrays import Setting, as_float
from gasjax.optimize.least_squares import (
    QuadraticModel,
    Solver,
    SolverState,
    evaluate_trial,
    propose_step,
)
from gasjax.optimize.training import MIN_VARIANCE, AbstractHoldoutTrainer, Problem, StepResult

# The solver's state, and each output's Σ r² at its current point.
type _State = tuple[SolverState, Float[Array, " output"]]


def build_network_solver(tolerance: Setting = 0.0, cost_floor: Setting = 0.0) -> Solver:
    """Solver settings for network weights.

    The weights share a scale, so D is the identity. μ is at most halved after a step, because a
    faster decrease gets about a third of all steps rejected.
    """
    return Solver(tolerance, cost_floor=cost_floor, damping=1.0, relief=2.0, scaled=False)


class LevenbergMarquardt(AbstractHoldoutTrainer[_State]):
    """Levenberg-Marquardt with early stopping, by steps δ = −(JᵀJ + μ I)⁻¹ Jᵀr.

    Args:
        tolerance: Training converges when the predicted decrease of Σ r² is at most this
            fraction of Σ r².
        max_steps: The maximum number of steps, rejected ones included.
        patience: Training stops after this many steps without a new minimum of the held-out
            error, and returns the weights at that minimum. With 0, no rows are held out.
        history: Whether to record the training curves in `training.history`.

    Raises:
        InputError: `max_steps` or `patience` is not a valid count.
    """

    tolerance: Setting = eqx.field(default=1e-4, converter=as_float)
    max_steps: int = eqx.field(default=500, static=True, kw_only=True)
    patience: int = eqx.field(default=20, static=True, kw_only=True)

    def initialize_state(self, problem: Problem, start: Float[Array, " weight"]) -> _State:
        solver_state = SolverState.initialize(start, build_network_solver())
        return solver_state, jnp.full_like(problem.residual_counts, jnp.nan)

    def take_step(self, problem: Problem, state: _State) -> tuple[_State, StepResult]:
        solver_state, squares = state
        cost_floor = MIN_VARIANCE * jnp.sum(problem.residual_counts)
        solver = build_network_solver(self.tolerance, cost_floor)
        grams = problem.compute_grams(solver_state.trial)
        trial_model = QuadraticModel.from_gram(grams.sum(axis=0))
        solver_state, accepted = evaluate_trial(solver_state, trial_model, solver)
        solver_state, _ = propose_step(solver_state, solver)
        squares = jnp.where(accepted, grams[:, 0, 0], squares)
        converged = solver_state.converged & accepted
        result = StepResult(solver_state.x, squares, converged, {"mu": solver_state.damping})
        return (solver_state, squares), result
