"""Bandwidth selection by leave-one-out cross-validation: a global search, then a refinement.

Both search θ = ln(1 + (h₀ / h)²) for each input, where h₀ is `REFERENCE_BANDWIDTH`. The score is
nearly quadratic in θ, also as h → ∞, where its gradient with respect to ln h vanishes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gasjax.numerics.arrays import find_first_minimum
from gasjax.numerics.sampling import generate_halton_points
from gasjax.optimize.least_squares import (
    Solver,
    build_gauss_newton_model,
    compute_cost_floor,
    minimize,
)
from gasjax.regressors.local_linear.moments import (
    BACKGROUND_WEIGHT,
    compute_kernel,
    compute_row_moments,
    solve_local_fit,
)
from gasjax.runtime.batching import map_fits

# Bandwidths are in the units of the unit cube.
REFERENCE_BANDWIDTH = 0.35
MAX_BANDWIDTH = 1e3
# The kernel matrix is formed in blocks of rows. BLOCK_ENTRIES bounds their cache footprint.
BLOCK_ENTRIES = 2**16


def compute_min_bandwidth(
    x: Float[Array, "row input"], active: Bool[Array, "row 1"], resolution: float
) -> Float[Array, " input"]:
    """A quarter of each input's largest gap between values, so the kernel spans every gap."""
    gaps = jnp.diff(jnp.sort(jnp.where(active, x, 0.0), axis=0), axis=0)
    return jnp.maximum(jnp.max(gaps, axis=0, initial=0.0) / 4, resolution)


def compute_loo_residuals(
    x: Float[Array, "row input"],
    y: Float[Array, "row output"],
    weights: Float[Array, " row"],
    precision: Float[Array, " input"],
) -> Float[Array, "row output"]:
    """The leave-one-out residuals y − f̂(x), where each f̂ is fitted without that row."""
    row_count = len(x)
    moments = compute_row_moments(x, y, weights)
    block_count = -(-row_count * row_count // BLOCK_ENTRIES)
    block_rows = -(-row_count // block_count)
    indices = jnp.arange(block_count * block_rows).reshape(block_count, block_rows)

    def sum_block_moments(row_indices: Array) -> Array:
        is_other_row = row_indices[:, None] != jnp.arange(row_count)[None]
        return jnp.where(is_other_row, compute_kernel(x[row_indices], x, precision), 0.0) @ moments

    block_sums = jax.lax.map(sum_block_moments, indices)
    moment_sums = block_sums.reshape(block_count * block_rows, -1)[:row_count]
    background_sums = BACKGROUND_WEIGHT * (moments.sum(axis=0, keepdims=True) - moments)
    return y - jax.vmap(solve_local_fit)(moment_sums + background_sums, x).value


def search_bandwidths(
    x: Float[Array, "row input"],
    y: Float[Array, "row output"],
    weights: Float[Array, "row output"],
    min_bandwidth: Float[Array, " input"],
) -> Float[Array, "output input"]:
    """Select each output's best of quasi-random bandwidths. Outputs share the kernel matrices."""
    input_count = x.shape[1]
    diagonal = np.linspace(0, 1, 8)[:, None] * np.ones(input_count)
    sample_count = 64 if input_count in (2, 3) else 8 * input_count
    unit_points = np.vstack([diagonal, generate_halton_points(sample_count, input_count)]) ** 1.5
    candidates = jnp.maximum(
        unit_points * _encode_bandwidth(min_bandwidth)[None], _encode_bandwidth(MAX_BANDWIDTH)
    )

    def compute_scores(theta: Array) -> Array:
        residuals = compute_loo_residuals(x, y, weights.max(axis=1), _decode_precision(theta))
        return jnp.sum(weights * residuals**2, axis=0)

    best_indices = find_first_minimum(map_fits(compute_scores, candidates))
    return _decode_precision(candidates[best_indices]) ** -0.5


def refine_bandwidth(
    min_bandwidth: Float[Array, " input"],
    x: Float[Array, "row input"],
    y: Float[Array, " row"],
    weights: Float[Array, " row"],
    start: Float[Array, " input"],
) -> Float[Array, " input"]:
    """Minimize one output's leave-one-out score by Levenberg-Marquardt, from `start`."""

    def compute_residuals(theta: Array) -> Array:
        root_weights = jnp.sqrt(weights)
        residuals = compute_loo_residuals(x, y[:, None], weights, _decode_precision(theta))
        return root_weights * residuals[:, 0]

    cost_floor = compute_cost_floor(y, weights)
    # JᵀJ omits about half of this score's Hessian, so the initial damping is high.
    solver = Solver(tolerance=1e-5, cost_floor=cost_floor, damping=0.5, memory=0.0, max_steps=20)
    bounds = _encode_bandwidth(MAX_BANDWIDTH), _encode_bandwidth(min_bandwidth)
    model = build_gauss_newton_model(compute_residuals)
    solution = minimize(model, _encode_bandwidth(start), *bounds, solver, step_limit=1.0)
    return _decode_precision(solution.x) ** -0.5


def _encode_bandwidth(bandwidth: Array | float) -> Array:
    """θ from h."""
    return jnp.log1p((REFERENCE_BANDWIDTH / bandwidth) ** 2)


def _decode_precision(theta: Array) -> Array:
    """1 / h² from θ."""
    return jnp.expm1(theta) / REFERENCE_BANDWIDTH**2
