"""Error bounds and sensor selection from the Fisher information JᵀΣ⁻¹J of a forward model."""

import itertools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.calibrators.inversion import FittedInvert
from gasjax.numerics.arrays import Conditions
from gasjax.numerics.sampling import generate_halton_points
from gasjax.runtime.batching import batch_map

POINT_COUNT = 64
MAX_SUBSETS = 5000


def compute_sensitivities(
    fitted: FittedInvert, c: Float[np.ndarray, "point gas"], conditions: Conditions
) -> tuple[Float[np.ndarray, "point channel unknown"], Float[np.ndarray, "point channel"]]:
    """The Jacobian ∂ response / ∂ (concentrations, own unknowns), and the noise deviation."""
    condition_columns = {
        name: np.broadcast_to(np.asarray(value, float), len(c))
        for name, value in conditions.items()
    }
    return batch_map(
        _compute_sensitivity, (np.asarray(c, float), condition_columns), fitted, heavy=fitted.heavy
    )


def _compute_sensitivity(point: tuple[Array, dict], fitted: FittedInvert) -> tuple[Array, Array]:
    c = jnp.append(point[0], fitted.model.own_unknowns)
    response, columns = fitted.model.linearize(c, point[1])
    noise = fitted.noise.deviation * fitted.variance_function.evaluate(response) ** 0.5
    return jnp.stack(columns, axis=1), noise


def compute_cramer_rao_bounds(
    fitted: FittedInvert, c: Float[np.ndarray, "point gas"], conditions: Conditions
) -> Float[np.ndarray, "point gas"]:
    """The minimum standard error of an unbiased estimate from one reading: √diag (JᵀΣ⁻¹J)⁻¹."""
    return np.sqrt(_build_variance_bound(fitted, c, conditions)(range(fitted.channels)))


def select_sensors(
    fitted: FittedInvert, count: int, conditions: Conditions
) -> tuple[list[int], Float[np.ndarray, " gas"]]:
    """The `count` channels with the lowest mean Cramér-Rao variance, and each gas's RMS bound.

    Each variance is divided by the square of its gas's range. Up to `MAX_SUBSETS` subsets are
    searched exhaustively. Above that, greedy forward selection is followed by pairwise exchange.
    """
    limits, channels = fitted.limits, range(fitted.channels)
    c = np.asarray(limits.from_unit(generate_halton_points(POINT_COUNT, len(limits.lower))))
    compute_variances, spans = _build_variance_bound(fitted, c, conditions), np.asarray(limits.span)

    def compute_cost(subset: Sequence[int]) -> float:
        return float(np.mean(compute_variances(subset) / spans**2))

    if math.comb(len(channels), count) <= MAX_SUBSETS:
        selected = list(min(itertools.combinations(channels, count), key=compute_cost))
    else:

        def add_best_channel(subset: list[int]) -> list[int]:
            return min(
                ([*subset, index] for index in channels if index not in subset), key=compute_cost
            )

        selected = []
        for _ in range(count):
            selected = add_best_channel(selected)
        unchanged_count = 0
        while unchanged_count < count:
            exchanged = add_best_channel(selected[1:])
            is_better = compute_cost(exchanged) < compute_cost(selected) * (1 - 1e-6)
            selected, unchanged_count = (
                (exchanged, 0) if is_better else ([*selected[1:], selected[0]], unchanged_count + 1)
            )
    return sorted(selected), np.sqrt(compute_variances(selected).mean(axis=0))


def _build_variance_bound(
    fitted: FittedInvert, c: Float[np.ndarray, "point gas"], conditions: Conditions
) -> Callable[[Sequence[int]], Float[np.ndarray, "point gas"]]:
    """A function from a subset of channels to the Cramér-Rao variance at each point."""
    jacobians, noise = compute_sensitivities(fitted, c, conditions)
    scaled, correlation = jacobians / noise[..., None], np.asarray(fitted.noise.correlation)
    # A small ridge term keeps rank-deficient subsets invertible, so that they can be ranked.
    ridge = (1e-14 * np.sum(scaled**2, axis=1) + 1e-300)[..., None] * np.eye(scaled.shape[-1])

    def compute_variances(subset: Sequence[int]) -> np.ndarray:
        indices = list(subset)
        weighted = jacobian = scaled[:, indices]
        if correlation.size:
            weighted = np.linalg.inv(correlation[np.ix_(indices, indices)]) @ jacobian
        covariance = np.linalg.inv(jacobian.mT @ weighted + ridge)
        return np.diagonal(covariance, axis1=1, axis2=2)[:, : c.shape[1]]

    return compute_variances
