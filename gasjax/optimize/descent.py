"""Full-batch gradient descent on the mean square error, through optax."""

import abc
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import lazy_loader
from jaxtyping import Array, Float

from gasjax.numerics.arrays import Scalar, Setting, as_float, replace_zeros
from gasjax.optimize.training import AbstractHoldoutTrainer, Problem, StepResult

if TYPE_CHECKING:
    import optax
else:
    optax = lazy_loader.load("optax")  # a slow import that loading a model does not need

GRADIENT_NORM_TOLERANCE = 1e-10

# The weights, and the state of the optax optimizer.
type _State = tuple[Float[Array, " weight"], Any]


class AbstractDescent(AbstractHoldoutTrainer[_State]):
    """A trainer that applies an optax optimizer to the gradient of the mean square error."""

    @abc.abstractmethod
    def build_optimizer(self) -> "optax.GradientTransformation":
        """Build the update rule.

        Returns:
            The optax transformation that maps a gradient to a change of the weights.
        """

    def initialize_state(self, problem: Problem, start: Float[Array, " weight"]) -> _State:
        return start, self.build_optimizer().init(start)

    def take_step(self, problem: Problem, state: _State) -> tuple[_State, StepResult]:
        def compute_loss(weights: Array) -> tuple[Scalar, Array]:
            squares = problem.sum_squares(weights)
            return jnp.sum(squares) / replace_zeros(jnp.sum(problem.residual_counts)), squares

        weights, optimizer_state = state
        gradient, squares = jax.grad(compute_loss, has_aux=True)(weights)
        update, optimizer_state = self.build_optimizer().update(gradient, optimizer_state, weights)
        converged = gradient @ gradient < GRADIENT_NORM_TOLERANCE**2
        return (weights + update, optimizer_state), StepResult(weights, squares, converged, {})


class Backpropagation(AbstractDescent):
    """Gradient descent with momentum: Δw ← momentum × Δw − learning_rate × ∇E.

    E is the mean square error over all training rows.

    Args:
        learning_rate: The step size, for the scaled data.
        momentum: The fraction of the previous update that is added to the next, in [0, 1).
        max_steps: The maximum number of steps.
        patience: Training stops after this many steps without a new minimum of the held-out
            error, and returns the weights at that minimum. With 0, no rows are held out.
        history: Whether to record the training curves in `training.history`.

    Raises:
        InputError: `max_steps` or `patience` is not a valid count.
    """

    learning_rate: Setting = eqx.field(default=0.05, converter=as_float)
    momentum: Setting = eqx.field(default=0.9, converter=as_float)

    def build_optimizer(self) -> "optax.GradientTransformation":
        return optax.sgd(self.learning_rate, self.momentum)


class Adam(AbstractDescent):
    """Kingma and Ba's Adam on all training rows, with a cosine decay of the learning rate.

    Args:
        learning_rate: The initial step size, for the scaled data. It reaches 0 at `max_steps`.
        max_steps: The maximum number of steps.
        patience: Training stops after this many steps without a new minimum of the held-out
            error, and returns the weights at that minimum. With 0, no rows are held out.
        history: Whether to record the training curves in `training.history`.

    Raises:
        InputError: `max_steps` or `patience` is not a valid count.
    """

    learning_rate: Setting = eqx.field(default=0.02, converter=as_float)

    def build_optimizer(self) -> "optax.GradientTransformation":
        return optax.adam(optax.cosine_decay_schedule(self.learning_rate, self.max_steps))
