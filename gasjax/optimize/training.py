"""The training loop that all network trainers share, with early stopping and a history."""

import abc
import enum
from dataclasses import replace
from typing import ClassVar, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gasjax.errors import check_count
from gasjax.numerics.arrays import Scalar, replace_zeros
from gasjax.numerics.control_flow import index_tree

# A floor on the noise variance of outputs scaled to variance 1, so that training on noise-free
# data converges.
MIN_VARIANCE = 1e-12


class Problem(Protocol):
    """The residuals r of several outputs, as a function of the weights."""

    @property
    def residual_counts(self) -> Float[Array, " output"]:
        """The weighted number N of training residuals of each output."""

    @property
    def stage_count(self) -> int:
        """2 if training can begin on a subsample of the rows, and otherwise 1."""

    def select_stage(self, stage: Int[Array, ""]) -> "Problem":
        """The problem on the subsample for stage 0, and on all rows for stage 1."""

    def sum_squares(self, weights: Array, held_out: bool = False) -> Float[Array, " output"]:
        """Σ r² over the training rows or, with `held_out`, over the early-stopping rows."""

    def compute_grams(self, weights: Array) -> Float[Array, "output weight+1 weight+1"]:
        """Each output's Gram matrix [r J]ᵀ [r J] over the training rows."""

    def assign_priors(self, priors: str) -> Int[np.ndarray, " weight"]:
        """The index of each weight's prior, for a `priors` option of `Bayesian`."""


class Stop(enum.IntEnum):
    """The reason why a training ended.

    Attributes:
        RUNNING: It has not ended.
        CONVERGED: The trainer's convergence test held.
        HELD_OUT_ERROR_ROSE: The held-out error had no new minimum for `patience` steps.
        EVIDENCE_PEAKED: The evidence had no new maximum for `patience` steps.
        OUT_OF_STEPS: `max_steps` steps were taken.
        NON_FINITE: The training error became NaN or infinite.
    """

    RUNNING = 0
    CONVERGED = 1
    HELD_OUT_ERROR_ROSE = 2
    EVIDENCE_PEAKED = 3
    OUT_OF_STEPS = 4
    NON_FINITE = 5

    @property
    def words(self) -> str:
        """The name in lowercase with spaces, as summaries print it."""
        return self.name.lower().replace("_", " ")


class Posterior(eqx.Module):
    """The Laplace approximation around the weights that minimize F = Σ β E_D + Σ α E_W.

    Attributes:
        alpha: α of each prior. The prior variance of a weight is 1 / 2α.
        beta: β of each output. The noise variance is 1 / 2β.
        gamma: The effective number of parameters of each prior.
        log_evidence: ln p(y | x, α, β), for the scaled data.
        root: The matrix R for which RᵀR is the posterior covariance of the weights.
    """

    alpha: Float[Array, " prior"]
    beta: Float[Array, " output"]
    gamma: Float[Array, " prior"]
    log_evidence: Scalar
    root: Float[Array, "weight weight"]


class Training(eqx.Module):
    """The result of a training.

    Attributes:
        weights: The weights at the best step, or at the last one with `patience=0`.
        mean_square: Each output's mean square training error at those weights.
        steps: The number of steps taken.
        stop: The value of a `Stop`.
        history: With `history=True`, curves with `max_steps` rows, NaN after the last step.
        posterior: The posterior at those weights, if the trainer computes one.
    """

    weights: Float[Array, " weight"]
    mean_square: Float[Array, " output"]
    steps: Int[Array, ""]
    stop: Int[Array, ""]
    history: dict[str, Float[Array, "step ..."]]
    posterior: Posterior | None


class StepResult(NamedTuple):
    """The weights after a step, each output's Σ r² there, and further `curves` for the history."""

    weights: Float[Array, " weight"]
    squares: Float[Array, " output"]
    converged: Bool[Array, ""]
    curves: dict[str, Array]


class _Checkpoint(NamedTuple):
    posterior: Posterior | None
    weights: Float[Array, " weight"]
    squares: Float[Array, " output"]
    monitored_loss: Scalar
    step_index: Int[Array, ""]


class AbstractTrainer[State](eqx.Module):
    """The base class of network trainers, which run as one compiled loop.

    A subclass implements `initialize_state`, `take_step`, `get_posterior` and
    `get_monitored_loss`, and sets the class variable `early_stop_reason`. That is the `Stop`
    reported after `patience` steps without improvement. With `Stop.HELD_OUT_ERROR_ROSE`, the
    regressor holds rows out of the training.

    Args:
        max_steps: The maximum number of steps.
        patience: Training stops after this many steps without a new minimum of the monitored
            loss, and returns the weights at that minimum. With 0, no rows are held out and the
            last weights are returned.
        history: Whether to record the training curves in `training.history`.

    Raises:
        InputError: `max_steps` or `patience` is not a valid count.
    """

    early_stop_reason: eqx.AbstractClassVar[Stop]
    max_steps: int = eqx.field(static=True, default=5000, kw_only=True)
    patience: int = eqx.field(static=True, default=500, kw_only=True)
    history: bool = eqx.field(static=True, default=False, kw_only=True)

    def __check_init__(self) -> None:
        check_count("max_steps", self.max_steps)
        check_count("patience", self.patience, minimum=0)

    @abc.abstractmethod
    def initialize_state(self, problem: Problem, start: Float[Array, " weight"]) -> State:
        """Build the trainer's state before the first step.

        Args:
            problem: The residuals to minimize.
            start: The initial weights, of shape (weight,).

        Returns:
            A pytree of arrays, whose structure, shapes and dtypes `take_step` preserves.
        """

    @abc.abstractmethod
    def take_step(self, problem: Problem, state: State) -> tuple[State, StepResult]:
        """Take one training step.

        Args:
            problem: The residuals to minimize.
            state: The state from `initialize_state` or from the previous step.

        Returns:
            The next state, and a `StepResult(weights, squares, converged, curves)`. `squares` is
            each output's Σ r² at `weights`, and `curves` maps names to values for the history.
        """

    @abc.abstractmethod
    def get_posterior(self, state: State) -> Posterior | None:
        """Get the posterior of the weights.

        Args:
            state: The state from `initialize_state` or `take_step`.

        Returns:
            A `Posterior` for every state, or `None` for every state if the trainer has none.
        """

    @abc.abstractmethod
    def get_monitored_loss(self, curves: dict[str, Array]) -> Scalar:
        """Get the loss that early stopping monitors.

        Args:
            curves: The step's `curves`, with `"mean_square"` added. If rows are held out,
                `"held_out"` is their Σ r².

        Returns:
            One number, where lower is better.
        """

    @property
    def uses_holdout(self) -> bool:
        """Whether rows must be held out of the training for early stopping."""
        return self.patience > 0 and self.early_stop_reason == Stop.HELD_OUT_ERROR_ROSE

    @property
    def uses_stages(self) -> bool:
        """Whether a long table is trained on a subsample first. It needs `resume_state`."""
        return False

    def resume_state(self, problem: Problem, training: Training) -> State:
        # The state from which training continues on more rows.
        return self.initialize_state(problem, training.weights)

    def train(self, problem: Problem, start: Float[Array, " weight"]) -> Training:
        """Take steps until a reason in `Stop` applies.

        Args:
            problem: The residuals to minimize.
            start: The initial weights, of shape (weight,).

        Returns:
            The trained weights, with the step count, stop reason, history and posterior.
        """
        state = self.initialize_state(problem, start)
        if problem.stage_count == 1:
            return self._run_steps(problem, state, start)

        def run_stage(state: State, stage: Int[Array, ""]) -> tuple[State, Training]:
            training = self._run_steps(problem.select_stage(stage), state, start)
            return self.resume_state(problem, training), training

        _, stages = jax.lax.scan(run_stage, state, jnp.arange(problem.stage_count))
        return replace(index_tree(stages, -1), steps=stages.steps.sum(dtype=jnp.int32))

    def _run_steps(
        self, problem: Problem, state: State, start: Float[Array, " weight"]
    ) -> Training:
        zero = jnp.int32(0)

        @jax.jit  # traced once, for both `eval_shape` and the loop
        def take_recorded_step(state: State) -> tuple[State, StepResult]:
            state, result = self.take_step(problem, state)
            mean_square = result.squares / replace_zeros(problem.residual_counts)
            curves = result.curves | {"mean_square": mean_square}
            if self.uses_holdout:
                curves["held_out"] = jnp.sum(problem.sum_squares(result.weights, held_out=True))
            return state, result._replace(curves=curves)

        def run_iteration(carry: tuple) -> tuple:
            state, best, history, step_index, _ = carry
            state, result = take_recorded_step(state)
            loss = self.get_monitored_loss(result.curves) if self.patience else best.monitored_loss
            # A tie counts as an improvement: the step was rejected, or no loss is monitored.
            improved = loss <= best.monitored_loss
            latest = _Checkpoint(
                self.get_posterior(state), result.weights, result.squares, loss, step_index
            )
            best = jax.tree.map(lambda new, old: jnp.where(improved, new, old), latest, best)
            stop_conditions = {  # in order of precedence
                Stop.NON_FINITE: ~jnp.isfinite(jnp.sum(result.squares)),
                Stop.CONVERGED: result.converged,
                self.early_stop_reason: step_index - best.step_index >= max(self.patience, 1),
                Stop.OUT_OF_STEPS: step_index + 1 >= self.max_steps,
            }
            stop = zero
            for reason, condition in reversed(stop_conditions.items()):
                stop = jax.lax.select(condition, np.int32(reason), stop)
            history = {
                name: rows.at[step_index].set(result.curves[name]) for name, rows in history.items()
            }
            return state, best, history, step_index + 1, stop

        curves = take_recorded_step.eval_shape(state)[1].curves if self.history else {}
        history = {
            name: jnp.full((self.max_steps, *curve.shape), jnp.nan)
            for name, curve in curves.items()
        }
        squares = jnp.full_like(problem.residual_counts, jnp.nan)
        best = _Checkpoint(self.get_posterior(state), start, squares, jnp.array(jnp.inf), zero)
        _, best, history, step_count, stop = jax.lax.while_loop(
            lambda carry: carry[-1] == Stop.RUNNING,
            run_iteration,
            (state, best, history, zero, zero),
        )
        mean_square = best.squares / replace_zeros(problem.residual_counts)
        return Training(best.weights, mean_square, step_count, stop, history, best.posterior)


class AbstractHoldoutTrainer[State](AbstractTrainer[State]):
    """A trainer that has no posterior, and stops early on the error of held-out rows."""

    early_stop_reason: ClassVar[Stop] = Stop.HELD_OUT_ERROR_ROSE

    def get_posterior(self, state: State) -> None:
        return None

    def get_monitored_loss(self, curves: dict[str, Array]) -> Scalar:
        return curves["held_out"]
