"""Least squares for a law, channel by channel: guesses, restarts and variable projection."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from gasjax.core.box import Box
from gasjax.core.estimate import Status
from gasjax.core.fitting import Key, pad_with_zero_weights, wrap_key
from gasjax.core.samples import Rows
from gasjax.laws.law import AbstractLaw, SearchSpace
from gasjax.laws.linear import LinearLaw, has_closed_form
from gasjax.laws.model import LawModel
from gasjax.numerics import linalg
from gasjax.numerics.arrays import find_first_minimum, replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.numerics.control_flow import index_tree
from gasjax.numerics.sampling import subsample_rows
from gasjax.optimize.least_squares import (
    QuadraticModel,
    Solution,
    Solver,
    compute_cost_floor,
    minimize,
)
from gasjax.runtime.batching import apply_to_rows, map_fits
from gasjax.runtime.pytrees import has_tracers

# Guesses and restarts only have to find the right basin, which a subsample of a long table shows.
SCREENING_ROWS = 1024
GUESSES_PER_RESTART = 32
MAX_LOG_SCALE_STEP = 2.0
# The logarithm of a scale stays within these distances of its guesses. Otherwise a channel of pure
# noise can converge to a step function, whose slope would claim to measure blanks exactly.
MAX_LOG_BELOW_GUESSES, MAX_LOG_ABOVE_GUESSES = 12.0, 7.0

type Searched = Float[Array, " searched"]


class LawFit(NamedTuple):
    """The model, the readings minus its responses, and the trace of each channel's hat matrix."""

    model: LawModel
    residuals: Float[AnyArray, "row channel"]
    parameter_counts: Float[AnyArray, " channel"]


def fit_law(law: AbstractLaw, rows: Rows, condition_names: tuple[str, ...], key: Key) -> LawFit:
    """Fit `law` to each output. The last inputs of `rows` are the named conditions."""
    if has_closed_form(law):
        return _fit_linear_law(law, rows, condition_names)
    row_count = len(rows.x)
    if not has_tracers((law, rows, key)):
        rows = pad_with_zero_weights(rows, (SCREENING_ROWS,))
    channels = rows.y.T, rows.weights.T
    fit = apply_to_rows(_fit_channel, channels, law, rows.x, condition_names, key, heavy=True)
    return fit._replace(residuals=fit.residuals.T[:row_count])


def _split_inputs(x: AnyArray, condition_names: tuple[str, ...]) -> tuple[AnyArray, dict]:
    gas_count = x.shape[1] - len(condition_names)
    return x[:, :gas_count], {name: x[:, gas_count + i] for i, name in enumerate(condition_names)}


def _fit_linear_law(law: Any, rows: Rows, condition_names: tuple[str, ...]) -> LawFit:
    """The normal equations of all channels at once."""
    xp = get_namespace(rows.x, rows.weights)
    design = LinearLaw.build_design(*_split_inputs(rows.x, condition_names))
    grams = xp.stack([rows.weights.T @ (design * term[:, None]) for term in design.T], axis=1)

    def compute_roots(ridge: float) -> AnyArray:
        compute = linalg.compute_inverse_root if xp is np else jax.vmap(linalg.compute_inverse_root)
        return compute(linalg.regularize(grams, ridge))

    exact, roots = compute_roots(1e-14), compute_roots(1e-12)
    coefficients = (exact.mT @ (exact @ ((rows.weights * rows.y).T @ design)[..., None]))[..., 0]
    status = xp.zeros(len(roots), np.int32)
    model = LawModel(law.with_coefficients(coefficients, len(condition_names)), roots, status)
    return LawFit(model, rows.y - design @ coefficients.T, (roots @ grams * roots).sum(axis=(1, 2)))


def _fit_channel(
    channel: tuple[Float[Array, " row"], Float[Array, " row"]],
    law: AbstractLaw,
    x: Float[Array, "row input"],
    condition_names: tuple[str, ...],
    key: Key,
) -> LawFit:
    law = law.bind_inputs(x.shape[1] - len(condition_names), condition_names)
    space = SearchSpace(law)
    problem = _ChannelProblem(space, condition_names, x, *channel)
    if not len(space.linear):
        model = LawModel(law, jnp.zeros((0, 0)), jnp.int32(0))
        return LawFit(model, -problem.compute_errors(law), jnp.zeros(()))
    searched, status = jnp.zeros(0), jnp.int32(0)
    if not space.linear.all():
        screening = problem.subsample()
        starts, bounds = screening.find_starts(law, wrap_key(key))
        solutions = map_fits(lambda start: screening.solve(start, bounds), starts)
        # A restart must win by a margin, or rounding would decide along a flat valley.
        index = find_first_minimum(solutions.cost * (1 + 1e-6 * np.arange(len(starts))))
        best = index_tree(solutions, index)
        best = best if screening is problem else problem.solve(best.x, bounds)
        # A parameter on its declared bound is a valid fit.
        searched, status = best.x, best.status & ~int(Status.AT_BOUND)
    vector = problem.solve_linear_parameters(searched)
    errors, _, jacobian = problem.linearize(vector, np.ones_like(space.linear))
    root = linalg.compute_inverse_root(linalg.regularize(jacobian @ jacobian.T))
    parameter_count = jnp.sum((root @ jacobian[:, : len(errors)]) ** 2)  # without the penalty
    root *= jnp.exp(jnp.where(space.logarithmic, vector, 0.0))[None]
    return LawFit(LawModel(space.to_law(vector), root, status), -errors, parameter_count)


class _ChannelProblem:
    """One channel's data. The solver sees only the searched parameters, not the linear ones."""

    def __init__(
        self,
        space: SearchSpace,
        condition_names: tuple[str, ...],
        x: Float[Array, "row input"],
        y: Float[Array, " row"],
        weights: Float[Array, " row"],
    ):
        self.space, self.condition_names, self.weights = space, condition_names, weights
        # Guesses see the data without weights, so inactive rows become copies of an active one.
        first = jnp.argmax(weights > 0)
        self.x = jnp.where(weights[:, None] > 0, x, x[first])
        self.y = jnp.where(weights > 0, y, y[first])
        self.c, self.conditions = _split_inputs(self.x, condition_names)

    def compute_errors(self, law: AbstractLaw) -> Float[Array, " row"]:
        return jax.vmap(law.compute_signed_response)(self.c, self.conditions) - self.y

    def linearize(
        self, vector: Float[Array, " parameter"], selected: Bool[np.ndarray, " parameter"]
    ) -> tuple[Float[Array, " row"], Float[Array, " residual"], Float[Array, "selected residual"]]:
        """The errors, the weighted residuals r with the penalty, and ∂r / ∂`selected`."""

        def compute_residuals(vector: Array) -> tuple[Array, Array]:
            errors = self.compute_errors(law := self.space.to_law(vector))
            return jnp.append(errors * jnp.sqrt(self.weights), law.penalty()), errors

        residuals, derivative, errors = jax.linearize(compute_residuals, vector, has_aux=True)
        return errors, residuals, jax.vmap(derivative)(np.eye(len(vector))[selected])

    def compute_gram(
        self, vector: Float[Array, " parameter"], selected: Bool[np.ndarray, " parameter"]
    ) -> Array:
        """[r J]ᵀ W [r J], with the `selected` columns of J."""
        _, r, jacobian = self.linearize(vector, selected)
        gradient = jacobian @ r
        return jnp.block([[r @ r, gradient[None]], [gradient[:, None], jacobian @ jacobian.T]])

    def solve_linear_parameters(self, searched: Searched) -> Float[Array, " parameter"]:
        """All parameters, with the linear ones at their optimum for `searched`."""
        linear = self.space.linear
        vector = jnp.zeros(len(linear)).at[~linear].set(searched)
        if not linear.any():
            return vector
        gram = self.compute_gram(vector, linear)
        optimum = -linalg.solve(linalg.regularize(gram[1:, 1:], 1e-14), gram[0, 1:])
        return vector.at[linear].set(optimum)

    def build_projected_model(self, searched: Searched) -> QuadraticModel:
        """The model in the searched parameters, with the linear ones eliminated (Kaufman)."""
        linear = self.space.linear
        gram = self.compute_gram(self.solve_linear_parameters(searched), np.ones_like(linear))
        if not linear.any():
            return QuadraticModel.from_gram(gram)
        eliminated, kept = 1 + np.flatnonzero(linear), np.flatnonzero([True, *~linear])
        coupling = gram[np.ix_(kept, eliminated)]
        explained = linalg.solve(linalg.regularize(gram[np.ix_(eliminated, eliminated)]), coupling)
        return QuadraticModel.from_gram(gram[np.ix_(kept, kept)] - explained @ coupling.T)

    def solve(self, start: Searched, bounds: Box) -> Solution:
        floor = compute_cost_floor(self.y, self.weights)
        solver = Solver(tolerance=1e-9, leniency=1e4, cost_floor=floor, max_steps=300)
        is_scale = self.space.logarithmic[~self.space.linear]
        max_step = np.where(is_scale, MAX_LOG_SCALE_STEP, np.inf)
        model = self.build_projected_model
        return minimize(model, start, bounds.lower, bounds.upper, solver, max_step)

    def find_starts(
        self, law: AbstractLaw, key: PRNGKeyArray
    ) -> tuple[Float[Array, "start searched"], Box]:
        """The best guess from each of 1 + `restarts` groups, and the bounds of the search."""
        space, is_searched = self.space, ~self.space.linear
        bounds = Box(space.lower[is_searched], space.upper[is_searched])

        def to_searched(values: dict[str, Array]) -> Searched:
            return space.to_vector(law.with_parameters(values))[is_searched]

        def compute_cost(start: Searched) -> Array:
            vector = self.solve_linear_parameters(start)
            return self.compute_gram(vector, np.zeros_like(space.linear))[0, 0]

        if named := law.guesses(self.c, self.conditions, self.y):
            guesses = jax.vmap(to_searched)(named)
            lowest, highest = guesses.min(axis=0), guesses.max(axis=0)
            is_guessed = space.logarithmic[is_searched] & (lowest < highest)
            lower = jnp.where(is_guessed, lowest - MAX_LOG_BELOW_GUESSES, bounds.lower)
            upper = jnp.where(is_guessed, highest + MAX_LOG_ABOVE_GUESSES, bounds.upper)
            bounds = Box(bounds.clip(lower), bounds.clip(upper))
            size = -(-len(guesses) // (1 + law.restarts))
            groups = guesses[np.arange(size * (1 + law.restarts)).reshape(-1, size) % len(guesses)]
        else:
            groups = bounds.clip(self._draw_guesses(to_searched({}), law.restarts, key))
        costs = map_fits(compute_cost, groups.reshape(-1, groups.shape[-1]))
        best = find_first_minimum(costs.reshape(groups.shape[:2]).T)
        return groups[np.arange(len(groups)), best], bounds

    def _draw_guesses(
        self, given: Searched, restart_count: int, key: PRNGKeyArray
    ) -> Float[Array, "group guess searched"]:
        """A group of the given values, then groups that try the data's units for each parameter."""
        y, c = replace_zeros(jnp.ptp(self.y)), replace_zeros(jnp.max(jnp.abs(self.c)))
        is_scale = self.space.logarithmic[~self.space.linear]
        shape = (restart_count, GUESSES_PER_RESTART, len(given))
        unit_draws, size_draws, sign_draws = jax.random.uniform(key, (3, *shape))
        units = jnp.stack([y, y, c, 1 / c, 1 / c, y / c])[(unit_draws / 0.7 * 6).astype(int) % 6]
        given_sizes = replace_zeros(jnp.where(is_scale, jnp.exp(given), abs(given)))
        sizes = jnp.where(unit_draws < 0.7, units, given_sizes) * 10 ** (2 * size_draws - 1)
        signed = jnp.where(sign_draws < 0.25, given, jnp.where(sign_draws < 0.5, -sizes, sizes))
        drawn = jnp.where(is_scale, jnp.log(sizes), signed)
        return jnp.concatenate([jnp.broadcast_to(given, (1, *shape[1:])), drawn])

    def subsample(self) -> "_ChannelProblem":
        """At most `SCREENING_ROWS` active rows, spread through the table."""
        if len(self.y) <= SCREENING_ROWS:
            return self
        rows, weights = subsample_rows(self.weights, SCREENING_ROWS)
        return _ChannelProblem(
            self.space, self.condition_names, self.x[rows], self.y[rows], weights
        )
