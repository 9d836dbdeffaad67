"""Particle swarm optimization, with an inertia schedule and mutation."""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from gasjax.numerics.arrays import Scalar, Setting, as_float
from gasjax.optimize.search.driver import (
    AbstractSearch,
    Fitness,
    Points,
    sample_uniform,
    select_dimension,
)


class _SwarmState(NamedTuple):
    velocity: Points
    best_points: Points
    best_fitness: Fitness


class Swarm(AbstractSearch[_SwarmState]):
    """Particle swarm optimization.

    Each particle at x has a velocity v and a personal best p, and g is the global best. For
    uniform r₁ and r₂, a generation applies

        v ← w v + cognitive × r₁ (p − x) + social × r₂ (g − x)        x ← x + v

    Args:
        population: The number of particles, at least 2.
        generations: The number of generations.
        inertia: w at the first generation.
        last_inertia: w at the last generation. It changes linearly in between.
        cognitive: The acceleration coefficient toward the personal best.
        social: The acceleration coefficient toward the global best.
        speed_limit: The maximum of each velocity component, as a fraction of its range.
        mutation: The probability that one coordinate of a particle is resampled uniformly.
        record: Whether to keep every evaluated point in `Found.tried`.

    Raises:
        InputError: `population` or `generations` is not a valid count.
    """

    population: int = eqx.field(static=True, default=20)
    generations: int = eqx.field(static=True, default=100)
    inertia: Setting = eqx.field(default=0.65, converter=as_float)
    last_inertia: Setting = eqx.field(default=0.4, converter=as_float)
    cognitive: Setting = eqx.field(default=1.5, converter=as_float)
    social: Setting = eqx.field(default=1.7, converter=as_float)
    speed_limit: Setting = eqx.field(default=0.2, converter=as_float)
    mutation: Setting = eqx.field(default=0.02, converter=as_float)

    @classmethod
    def mutating(cls, population: int = 20, generations: int = 100) -> Self:
        """Build the variant of MPSO that has a high mutation probability.

        Args:
            population: The number of particles.
            generations: The number of generations.

        Returns:
            A swarm with a constant inertia of 1, `speed_limit=0.6` and `mutation=0.5`.
        """
        return cls(population, generations, 1.0, 1.0, speed_limit=0.6, mutation=0.5)

    @classmethod
    def cooling(cls, population: int = 20, generations: int = 100) -> Self:
        """Build the variant of MPSO that has a decreasing inertia.

        Args:
            population: The number of particles.
            generations: The number of generations.

        Returns:
            A swarm with an inertia from 0.9 to 0.4, `speed_limit=0.6` and no mutation.
        """
        return cls(population, generations, 0.9, 0.4, speed_limit=0.6, mutation=0.0)

    def initialize_population(
        self, key: PRNGKeyArray, dimension_count: int
    ) -> tuple[_SwarmState, Points]:
        ((points, velocity_draws),) = sample_uniform(key, (2, self.population, dimension_count))
        best_fitness = jnp.full(self.population, jnp.inf)
        velocity = self.speed_limit * (2 * velocity_draws - 1)
        return _SwarmState(velocity, points, best_fitness), points

    def propose_population(
        self,
        state: _SwarmState,
        points: Points,
        fitness: Fitness,
        key: PRNGKeyArray,
        progress: Scalar,
    ) -> tuple[_SwarmState, Points]:
        particle_count, dimension_count = points.shape
        (r1, r2), (mutation_draw, dimension_draw, resampled) = sample_uniform(
            key, (2, particle_count, dimension_count), (3, particle_count, 1)
        )
        # The comparison is strict, so a particle that has only had inf takes its current point as
        # its personal best, and is not attracted to an earlier one.
        keeps_best = state.best_fitness < fitness
        best_points = jnp.where(keeps_best[:, None], state.best_points, points)
        best_fitness = jnp.where(keeps_best, state.best_fitness, fitness)
        velocity = (self.inertia + progress * (self.last_inertia - self.inertia)) * state.velocity
        velocity += self.cognitive * r1 * (best_points - points)
        velocity += self.social * r2 * (best_points[jnp.argmin(best_fitness)][None] - points)
        velocity = jnp.clip(velocity, -self.speed_limit, self.speed_limit)
        moved = points + velocity
        velocity = jnp.where((moved < 0) | (moved > 1), -0.5 * velocity, velocity)
        is_mutated = select_dimension(dimension_draw, dimension_count)
        is_mutated &= mutation_draw < self.mutation
        next_points = jnp.where(is_mutated, resampled, moved)
        return _SwarmState(velocity, best_points, best_fitness), next_points
