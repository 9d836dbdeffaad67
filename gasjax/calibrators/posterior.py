"""The posterior mean and spread under a uniform prior on the unit cube."""

from collections.abc import Callable
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.numerics import linalg
from gasjax.numerics.backend import get_tiny
from gasjax.numerics.sampling import generate_halton_points

# The Gaussian proposal is wider than the Laplace approximation, to cover the tails.
PROPOSAL_SCALE = 1.25


def compute_posterior_moments(
    chi_squared: Callable[[Float[Array, "point gas"]], Float[Array, " point"]],
    mode: Float[Array, " gas"],
    curvature: Float[Array, "gas gas"],
    shares_responses: bool,
) -> tuple[Float[Array, " gas"], Float[Array, " gas"]]:
    """The mean and standard deviation of a density ∝ exp(−χ²/2), by importance sampling.

    Fixed points over the cube resolve a broad or many-peaked posterior, and points around the
    mode resolve a narrow one. Each is weighted by the density of both sets together. The fixed
    points are more numerous if all readings share their responses, as without conditions.
    """
    gas_count = len(mode)
    uniform_points = generate_halton_points(
        128 if gas_count == 1 or not shares_responses else 512, gas_count
    )
    normal = _generate_normal_points(16 * 2 ** min(gas_count, 4), gas_count)
    # The prior's own precision keeps the points inside where the reading is uninformative.
    precision = curvature / PROPOSAL_SCALE**2 + 4 * jnp.eye(gas_count)
    factor = linalg.compute_inverse_root(precision)
    proposal_points = [
        mode[i] + sum(factor[j, i] * normal[:, j] for j in range(i, gas_count))
        for i in range(gas_count)
    ]
    peak = len(normal) / jnp.prod(jnp.diag(factor)) / (2 * np.pi) ** (gas_count / 2)

    def score_points(axes: list[Array], chi_squared: Array) -> tuple[list[Array], Array, Array]:
        offsets = [axis - mode[i] for i, axis in enumerate(axes)]
        pairs = np.ndindex(gas_count, gas_count)
        distance = sum(precision[i, j] * offsets[i] * offsets[j] for i, j in pairs)
        return offsets, chi_squared, len(uniform_points) + peak * jnp.exp(-0.5 * distance)

    stacked = jnp.stack(proposal_points, axis=1)
    inside = jnp.all((stacked >= 0) & (stacked <= 1), axis=1)
    point_sets = (
        score_points(list(uniform_points.T), chi_squared(jnp.asarray(uniform_points))),
        score_points(
            proposal_points, jnp.where(inside, chi_squared(jnp.clip(stacked, 0, 1)), jnp.inf)
        ),
    )
    min_cost = jax.lax.stop_gradient(jnp.minimum(*(jnp.min(cost) for _, cost, _ in point_sets)))
    total, first_moment, second_moment = jnp.zeros(()), jnp.zeros(gas_count), jnp.zeros(gas_count)
    for offsets, cost, density in point_sets:
        weights = jnp.exp(-0.5 * (cost - min_cost)) / density
        total += jnp.sum(weights)
        first_moment += jnp.stack([jnp.sum(weights * offset) for offset in offsets])
        second_moment += jnp.stack([jnp.sum(weights * offset**2) for offset in offsets])
    shift = first_moment / total
    return mode + shift, jnp.sqrt(jnp.maximum(second_moment / total - shift**2, get_tiny()))


def _generate_normal_points(count: int, gas_count: int) -> Float[np.ndarray, "point gas"]:
    """Even points of a standard normal, in opposite pairs so that their mean is exactly 0."""
    unit = generate_halton_points(count // 2, gas_count)
    unit[:, 0] /= 2
    half = np.vectorize(NormalDist().inv_cdf)(unit)
    return np.vstack([half, -half])
