"""The loop that all searches share: one `scan` over generations, each evaluated as a batch."""

import abc
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from gasjax.core.fitting import run_fit
from gasjax.errors import InputError, check_count
from gasjax.numerics.arrays import Scalar
from gasjax.optimize.search.space import Range, count_dimensions, decode_point
from gasjax.runtime.batching import map_fits

type Points = Float[Array, "member dimension"]
type Fitness = Float[Array, " member"]


class Found(eqx.Module):
    """The result of a search.

    Args:
        point: The best point, with the structure of the search space.
        fitness: The objective at `point`. It is inf if every evaluation was NaN.
        best: The lowest fitness up to each generation, of shape (generation,).
        mean: The mean of each generation's finite fitness values, of shape (generation,).
        tried: With `record=True`, every evaluated point, with the leading axes
            (generation, member). Otherwise an empty tuple.
    """

    point: PyTree[Array]
    fitness: Scalar
    best: Float[Array, " generation"]
    mean: Float[Array, " generation"]
    tried: PyTree[Array]


class AbstractSearch[State](eqx.Module):
    """The base class of searches that take `population` × `generations` evaluations.

    A subclass declares the static fields `population` and `generations`, and implements
    `initialize_population` and `propose_population`. Both work in the unit cube, which `minimize`
    maps to the search space.

    Args:
        record: Whether to keep every evaluated point in `Found.tried`.

    Raises:
        InputError: `population` is not an integer from 2, or `generations` not one from 1.
    """

    population: eqx.AbstractVar[int]
    generations: eqx.AbstractVar[int]
    record: bool = eqx.field(static=True, default=False, kw_only=True)

    def __check_init__(self) -> None:
        check_count("population", self.population, minimum=2)
        check_count("generations", self.generations)

    @abc.abstractmethod
    def initialize_population(
        self, key: PRNGKeyArray, dimension_count: int
    ) -> tuple[State, Points]:
        """Build the first generation.

        Args:
            key: A JAX random key.
            dimension_count: The number of coordinates of a point.

        Returns:
            The search's state, a pytree of arrays, and points in the unit cube of shape
            (population, dimension_count).
        """

    @abc.abstractmethod
    def propose_population(
        self, state: State, points: Points, fitness: Fitness, key: PRNGKeyArray, progress: Scalar
    ) -> tuple[State, Points]:
        """Build the next generation from the one just evaluated.

        Args:
            state: The state that was returned with `points`.
            points: The evaluated points, of shape (population, dimension).
            fitness: Their objective values, of shape (population,), with inf in place of NaN.
            key: A JAX random key for this generation.
            progress: 0 at the first generation, rising linearly to 1 at the last.

        Returns:
            The next state, with the same structure and shapes, and the next points. The caller
            clips them to the unit cube.
        """

    def minimize(
        self,
        objective: Callable[..., Scalar],
        space: PyTree[Range],
        *arguments: Any,
        key: PRNGKeyArray | None = None,
        heavy: bool = False,
    ) -> Found:
        """Search `space` for the minimum of `objective(point, *arguments)`.

        Args:
            objective: A JAX function that returns one number. NaN ranks last.
            space: A `Range`, or a pytree of them. `point` has the same structure.
            *arguments: Further arguments of `objective`.
            key: A JAX random key. The default is `jax.random.key(0)`.
            heavy: Whether one evaluation is expensive, such as a whole fit. A CPU then evaluates
                the points sequentially instead of as a batch.

        Returns:
            The best point, its fitness, and the fitness curves.

        Raises:
            InputError: `space` is not a pytree of `Range`, or `objective` does not return a scalar.
        """
        return run_fit(AbstractSearch.run_task, self, (objective, space, arguments, heavy), key)

    def run_task(self, task: tuple, key: PRNGKeyArray) -> Found:
        """Run `minimize` inside code that is already being compiled.

        Args:
            task: The tuple `(objective, space, arguments, heavy)` of `minimize`'s arguments.
            key: A JAX random key.

        Returns:
            The same as `minimize`.
        """
        objective, space, arguments, heavy = task

        def evaluate_point(unit_point: Array) -> Scalar:
            value = jnp.asarray(objective(decode_point(space, unit_point), *arguments), float)
            if value.shape:
                raise InputError(
                    f"objective must return one number, not an array of shape {value.shape}."
                )
            return jnp.where(jnp.isnan(value), jnp.inf, value)

        def run_generation(
            carry: tuple, key_and_progress: tuple[PRNGKeyArray, Scalar]
        ) -> tuple[tuple, tuple]:
            state, points, best_point, best_fitness = carry
            if heavy:
                fitness = map_fits(evaluate_point, points)
            else:
                fitness = jax.vmap(evaluate_point)(points)
            index = jnp.argmin(fitness)
            best_point = jnp.where(fitness[index] < best_fitness, points[index], best_point)
            best_fitness = jnp.minimum(fitness[index], best_fitness)
            tried = jax.vmap(lambda unit: decode_point(space, unit))(points) if self.record else ()
            state, next_points = self.propose_population(state, points, fitness, *key_and_progress)
            carry = state, jnp.clip(next_points, 0, 1), best_point, best_fitness
            return carry, (best_fitness, fitness, tried)

        keys = jax.random.split(key, self.generations + 1)
        state, points = self.initialize_population(keys[0], count_dimensions(space))
        (_, _, best_point, best_fitness), (best_curve, all_fitness, tried) = jax.lax.scan(
            run_generation,
            (state, points, points[0], jnp.array(jnp.inf)),
            (keys[1:], jnp.linspace(0, 1, self.generations)),
        )
        mean_curve = jnp.mean(all_fitness, axis=1, where=jnp.isfinite(all_fitness))
        return Found(decode_point(space, best_point), best_fitness, best_curve, mean_curve, tried)


def sample_uniform(key: PRNGKeyArray, *shapes: tuple[int, ...]) -> list[Array]:
    """Sample an array of each shape from (0, 1), with 16 bits for each entry.

    One call of the generator serves all shapes, because it dominates the cost of a generation.
    """
    sizes = [math.prod(shape) for shape in shapes]
    word_dtype = jax.dtypes.canonicalize_dtype(np.uint64)
    bits = jax.random.bits(key, (-(-2 * sum(sizes) // word_dtype.itemsize),), word_dtype)
    draws = (jax.lax.bitcast_convert_type(bits, jnp.uint16).ravel() + 0.5) / 2**16
    parts = jnp.split(draws, np.cumsum(sizes))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]


def select_dimension(
    draws: Float[Array, "member 1"], dimension_count: int
) -> Bool[Array, "member dimension"]:
    """A one-hot mask of the dimension that each member's uniform draw selects."""
    return jnp.arange(dimension_count)[None] == (draws * dimension_count).astype(int)
