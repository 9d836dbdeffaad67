"""An exhaustive grid search, with the same evaluation budget and curves as the other searches."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from gasjax.errors import InputError
from gasjax.numerics.arrays import Scalar
from gasjax.optimize.search.driver import AbstractSearch, Fitness, Points


class Grid(AbstractSearch[Int[Array, ""]]):
    """The finest regular grid, bounds included, of at most `population` × `generations` points.

    Args:
        population: The number of points that are evaluated as one batch, at least 2.
        generations: The number of batches.
        record: Whether to keep every evaluated point in `Found.tried`.

    Raises:
        InputError: `population` or `generations` is not a valid count.
    """

    population: int = eqx.field(static=True, default=20)
    generations: int = eqx.field(static=True, default=100)

    def compute_shape(self, dimension_count: int) -> list[int]:
        """Compute the shape of the grid.

        Args:
            dimension_count: The number of axes.

        Returns:
            The number of values along each axis. These differ by at most one.

        Raises:
            InputError: The budget does not allow two values along each axis.
        """
        budget = self.population * self.generations
        if 2**dimension_count > budget:
            raise InputError(
                f"A grid in {dimension_count} dimensions needs at least 2^{dimension_count} "
                f"points, and population * generations is {budget:,}. Use Swarm."
            )
        shape = [int(budget ** (1 / dimension_count) + 1e-9)] * dimension_count
        for axis in range(dimension_count):
            shape[axis] += math.prod(shape) // shape[axis] * (shape[axis] + 1) <= budget
        return shape

    def initialize_population(
        self, key: PRNGKeyArray, dimension_count: int
    ) -> tuple[Array, Points]:
        return jnp.array(0), self._generate_points(jnp.array(0), dimension_count)

    def propose_population(
        self, state: Array, points: Points, fitness: Fitness, key: PRNGKeyArray, progress: Scalar
    ) -> tuple[Array, Points]:
        return state + 1, self._generate_points(state + 1, points.shape[1])

    def _generate_points(self, generation: Int[Array, ""], dimension_count: int) -> Points:
        shape = np.array(self.compute_shape(dimension_count))
        indices = (generation * self.population + jnp.arange(self.population)) % shape.prod()
        return jnp.column_stack(jnp.unravel_index(indices, tuple(shape))) / (shape[None] - 1)
