"""Bayesian regularization (MacKay; Foresee and Hagan) inside the Levenberg-Marquardt loop."""

from typing import ClassVar, Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.errors import check_choice
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Scalar, Setting, as_float
from gasjax.optimize.least_squares import QuadraticModel, SolverState, evaluate_trial, propose_step
from gasjax.optimize.levenberg_marquardt import build_network_solver
from gasjax.optimize.training import (
    MIN_VARIANCE,
    AbstractTrainer,
    Posterior,
    Problem,
    StepResult,
    Stop,
    Training,
)

# The residuals of an untrained network resemble noise, so the α estimated from them would drive
# all weights to 0. The first WARM_UP_STEPS steps therefore use a fixed weak prior, and the β of a
# noise standard deviation of 0.1 in the scaled outputs.
WARM_UP_STEPS = 25
INITIAL_ALPHA = 0.1
INITIAL_BETA = 50.0
# The parameter of a vague gamma hyperprior, which keeps α finite when E_W is 0.
HYPERPRIOR = 1e-6
# After the subsample has converged, steps on all rows end at this multiple of the tolerance.
RESUMED_TOLERANCE_FACTOR = 10


class _EvidenceState(NamedTuple):
    """The solver's state, with [r J]ᵀ [r J] and E_W at its current point.

    These determine the quadratic model of F for any α and β, without another Jacobian.
    """

    solver_state: SolverState
    grams: Float[Array, "output weight+1 weight+1"]
    weight_squares: Float[Array, " prior"]
    alpha: Float[Array, " prior"]
    beta: Float[Array, " output"]
    tolerance: Scalar


type _State = tuple[_EvidenceState, Posterior]


class Bayesian(AbstractTrainer[_State]):
    """Minimize F = β E_D + α E_W by Levenberg-Marquardt, with α and β from the evidence.

    E_D and E_W are the sums of the squared residuals and weights. Each output has its own β.
    After each accepted step, for N residuals and P weights:

        γ = P − α tr (β JᵀJ + α I)⁻¹        α = γ / 2 E_W        β = (N − γ) / 2 E_D

    Args:
        priors: Which weights share an α. `"layer"` has one for the weights and one for the biases
            of each layer. `"input"` also has one for each input, which suppresses irrelevant
            inputs. `"shared"` has one for all weights.
        tolerance: Training converges when the predicted increase of the log evidence per residual
            is at most this.
        max_steps: The maximum number of steps, rejected ones included.
        patience: Training stops after this many steps without a new maximum of the evidence, and
            returns the weights at that maximum. With 0 it returns the last weights. No rows are
            held out.
        history: Whether to record the training curves in `training.history`.

    Raises:
        InputError: `priors` is unknown, or `max_steps` or `patience` is not a valid count.
    """

    priors: Literal["input", "layer", "shared"] = eqx.field(default="input", static=True)
    tolerance: Setting = eqx.field(default=1e-4, converter=as_float)
    max_steps: int = eqx.field(default=200, static=True, kw_only=True)
    patience: int = eqx.field(default=50, static=True, kw_only=True)
    # Rescaling input against output weights can lower F indefinitely while the evidence falls.
    early_stop_reason: ClassVar[Stop] = Stop.EVIDENCE_PEAKED

    def __check_init__(self) -> None:
        check_choice("priors", self.priors, ("input", "layer", "shared"))

    def initialize_state(self, problem: Problem, start: Float[Array, " weight"]) -> _State:
        grams = jnp.full((len(problem.residual_counts), len(start) + 1, len(start) + 1), jnp.nan)
        alpha = as_float(np.full(problem.assign_priors(self.priors).max() + 1, INITIAL_ALPHA))
        beta = jnp.full_like(problem.residual_counts, INITIAL_BETA)
        placeholder = Posterior(alpha, beta, alpha, grams[0, 0, 0], grams[0, 1:, 1:])
        solver_state = SolverState.initialize(start, build_network_solver())
        return _EvidenceState(
            solver_state, grams, alpha, alpha, beta, jnp.asarray(self.tolerance)
        ), placeholder

    @property
    def uses_stages(self) -> bool:
        return self.max_steps > 2 * WARM_UP_STEPS and not self.history

    def resume_state(self, problem: Problem, training: Training) -> _State:
        state, placeholder = self.initialize_state(problem, training.weights)
        posterior = training.posterior or placeholder
        solver_state = state.solver_state._replace(steps=jnp.int32(WARM_UP_STEPS))
        resumed = state._replace(
            solver_state=solver_state,
            alpha=posterior.alpha,
            beta=posterior.beta,
            tolerance=RESUMED_TOLERANCE_FACTOR * state.tolerance,
        )
        return resumed, placeholder

    def take_step(self, problem: Problem, state: _State) -> tuple[_State, StepResult]:
        previous, _ = state
        membership = np.eye(len(previous.alpha))[problem.assign_priors(self.priors)]
        solver = build_network_solver()
        trial_weights = previous.solver_state.trial
        trial = previous._replace(
            grams=problem.compute_grams(trial_weights), weight_squares=trial_weights**2 @ membership
        )
        solver_state, accepted = evaluate_trial(
            previous.solver_state, _build_objective_model(trial, trial_weights, membership), solver
        )
        current = previous._replace(
            solver_state=solver_state,
            grams=jnp.where(accepted, trial.grams, previous.grams),
            weight_squares=jnp.where(accepted, trial.weight_squares, previous.weight_squares),
        )

        posterior = _compute_laplace_posterior(current, membership, problem.residual_counts)
        alpha, beta = _estimate_hyperparameters(current, posterior, problem.residual_counts)
        # The log evidence has curvature γ/2 in ln α and about N/2 in ln β.
        evidence_gain = jnp.sum(posterior.gamma * jnp.log(alpha / current.alpha) ** 2) / 4
        evidence_gain += jnp.sum(problem.residual_counts * jnp.log(beta / current.beta) ** 2) / 4
        should_update = accepted & (solver_state.steps > WARM_UP_STEPS)
        should_update &= jnp.isfinite(evidence_gain)
        alpha = jnp.where(should_update, alpha, current.alpha)
        beta = jnp.where(should_update, beta, current.beta)
        updated = current._replace(alpha=alpha, beta=beta)

        model = _build_objective_model(updated, solver_state.x, membership)
        solver_state, predicted_decrease = propose_step(solver_state._replace(model=model), solver)
        evidence_gain += jnp.mean(beta) * predicted_decrease
        curves = {
            "alpha": current.alpha,
            "beta": current.beta,
            "gamma": jnp.sum(posterior.gamma),
            "log_evidence": posterior.log_evidence,
            "mu": solver_state.damping,
        }
        converged = accepted & (
            evidence_gain <= current.tolerance * jnp.sum(problem.residual_counts)
        )
        result = StepResult(solver_state.x, current.grams[:, 0, 0], converged, curves)
        return (updated._replace(solver_state=solver_state), posterior), result

    def get_posterior(self, state: _State) -> Posterior:
        return state[1]

    def get_monitored_loss(self, curves: dict[str, Array]) -> Scalar:
        return -curves["log_evidence"]


def _compute_laplace_posterior(
    state: _EvidenceState,
    membership: Float[np.ndarray, "weight prior"],
    residual_counts: Float[Array, " output"],
) -> Posterior:
    """ln evidence = ½ Σ N ln(β/π) + ½ Σ ln α − ½ ln det(β JᵀJ + α I) − F."""
    alpha, beta, weight_counts = state.alpha, state.beta, membership.sum(axis=0)
    model = _build_objective_model(state, state.solver_state.x, membership)
    scale = jnp.mean(beta)
    root = linalg.compute_cholesky_inverse_root(linalg.regularize(2 * scale * model.curvature))
    gamma = jnp.maximum(
        weight_counts - 2 * alpha * (np.ones(len(root)) @ root**2 @ membership), 0.0
    )
    log_occam_factor = jnp.sum(
        jnp.log(linalg.get_diagonal(root)) @ membership + weight_counts * jnp.log(2 * alpha) / 2
    )
    log_normalizer = jnp.sum(residual_counts * jnp.log(beta / np.pi)) / 2
    log_evidence = log_normalizer + log_occam_factor - scale * model.cost
    return Posterior(alpha, beta, gamma, log_evidence, root)


def _build_objective_model(
    state: _EvidenceState,
    weights: Float[Array, " weight"],
    membership: Float[np.ndarray, "weight prior"],
) -> QuadraticModel:
    """The quadratic model of F / mean(β), so that the scale of μ does not depend on β."""
    scale = jnp.mean(state.beta)
    gram = linalg.combine_linearly(state.beta / scale, [*state.grams])
    data_term = QuadraticModel.from_gram(gram)
    weight_decay = state.alpha[membership.argmax(axis=1)] / scale
    return QuadraticModel(
        data_term.cost + jnp.sum(state.alpha * state.weight_squares) / scale,
        data_term.gradient + weight_decay * weights,
        linalg.add_diagonal(data_term.curvature, weight_decay),
    )


def _estimate_hyperparameters(
    state: _EvidenceState, posterior: Posterior, residual_counts: Float[Array, " output"]
) -> tuple[Float[Array, " prior"], Float[Array, " output"]]:
    """MacKay's updates of α and β. With several outputs, each has γ = 2β tr(JᵀJ Σ)."""
    output_gamma = jnp.sum(posterior.gamma)
    if len(residual_counts) > 1:
        covariance = posterior.root.T @ posterior.root
        output_gamma = (
            2 * state.beta * jnp.sum(state.grams[:, 1:, 1:] * covariance[None], axis=(1, 2))
        )
    noise_variance = state.grams[:, 0, 0] / jnp.maximum(residual_counts - output_gamma, 1e-3)
    alpha = (posterior.gamma + HYPERPRIOR) / (2 * state.weight_squares + HYPERPRIOR)
    return alpha, 0.5 / jnp.maximum(noise_variance, MIN_VARIANCE)
