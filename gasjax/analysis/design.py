"""D-optimal design of calibration mixtures, by multi-start gradient ascent."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from gasjax.calibrators.inversion import FittedInvert
from gasjax.core.box import Box
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Scalar
from gasjax.runtime.batching import map_fits

START_COUNT = 16
STEP_COUNT = 150
INITIAL_LEARNING_RATE = 0.1
# The lower bound in the unit cube is above 0, since a law's slope may be infinite at c = 0.
LOWER_BOUND = 1e-6


def get_design_region(fitted: FittedInvert) -> Box:
    """The calibrated range of the concentrations, then of the conditions sorted by name."""
    return jax.tree.map(jnp.append, fitted.limits, fitted.condition_limits)


def compute_information_gain(fitted: FittedInvert, points: Float[Array, "point input"]) -> Scalar:
    """½ Σ ln det(I + K) over the channels, in nats, for the covariance K of the fit at `points`.

    For a law this is the increase of ½ ln det JᵀJ, which D-optimality maximizes.
    """
    gas_count = len(fitted.limits.lower)
    conditions = dict(zip(fitted.condition_names, points[:, gas_count:].T, strict=True))
    covariances = fitted.model.fit_covariance(points[:, :gas_count], conditions)
    inverse_roots = jax.vmap(lambda k: linalg.compute_inverse_root(k + jnp.eye(len(points))))(
        covariances
    )
    return -jnp.sum(jnp.log(jnp.diagonal(inverse_roots, axis1=1, axis2=2)))


@eqx.filter_jit
def design_mixtures(
    fitted: FittedInvert, count: int, key: PRNGKeyArray
) -> Float[Array, "point input"]:
    """The `count` points of the design region that jointly maximize the information gain."""
    box = get_design_region(fitted)
    is_gas = jnp.arange(len(box.lower)) < len(fitted.limits.lower)
    is_log = is_gas & (box.lower > 0) & (box.upper >= 100 * box.lower)
    ratio = jnp.where(is_log, box.upper / box.lower, 1.0)

    def from_unit(u: Float[Array, "point input"]) -> Float[Array, "point input"]:
        """Map the unit cube to `box`, logarithmically for a gas that spans two or more decades."""
        lower, span = box.lower[None], box.span[None]
        return jnp.where(is_log[None], lower * ratio[None] ** u, lower + u * span)

    optimizer = optax.adam(optax.cosine_decay_schedule(INITIAL_LEARNING_RATE, STEP_COUNT))
    compute_loss_and_gradient = jax.value_and_grad(
        lambda u: -compute_information_gain(fitted, from_unit(u))
    )

    def optimize_design(start: Array) -> tuple[Array, Scalar]:
        def take_step(carry: tuple, _: None) -> tuple[tuple, Scalar]:
            u, state = carry
            value, gradient = compute_loss_and_gradient(u)
            update, state = optimizer.update(jnp.nan_to_num(gradient), state)
            return (jnp.clip(u + update, LOWER_BOUND, 1), state), value

        (u, _), values = jax.lax.scan(take_step, (start, optimizer.init(start)), length=STEP_COUNT)
        return u, jnp.nan_to_num(values[-1], nan=jnp.inf)

    designs, losses = map_fits(
        optimize_design, jax.random.uniform(key, (START_COUNT, count, len(box.lower)))
    )
    best = designs[jnp.argmin(losses)]
    return from_unit(jnp.where(best <= LOWER_BOUND, 0.0, best))
