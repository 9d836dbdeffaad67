"""What was observed of a sample: one reading, or replicates."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from gasjax.numerics.arrays import Conditions, Scalar, replace_zeros
from gasjax.numerics.backend import AnyArray


class Replicates(NamedTuple):
    """The readings minus their mean, with 0 for gaps, and the least count of any channel."""

    deviations: Float[Array, "replicate channel"]
    reading_count: Scalar

    @classmethod
    def from_readings(cls, readings: Float[Array, "replicate channel"]) -> tuple[Array, Self]:
        """The mean reading, and the replicates around it."""
        present = jnp.isfinite(readings)
        counts = jnp.sum(present, axis=0, dtype=float)
        mean = jnp.sum(readings, axis=0, where=present) / counts
        count = jnp.min(counts, where=counts > 0, initial=len(readings))
        return mean, cls(jnp.where(present, readings - mean[None], 0.0), count)

    def compute_variance(
        self, deviations: Float[Array, "replicate column"]
    ) -> Float[Array, " column"]:
        return jnp.sum(deviations**2, axis=0) / replace_zeros(self.reading_count - 1)

    def compute_variance_fraction(self, repeatability: Array) -> Array:
        """The variance of the mean, as a fraction of that of one reading.

        `repeatability` is the fraction that varies between replicates. Averaging leaves the rest.
        """
        return jnp.maximum(1 - repeatability, 0) + repeatability / self.reading_count


class Observation(NamedTuple):
    """One reading as JAX arrays or, for a calibrator that `supports_numpy`, rows in NumPy.

    Attributes:
        response: The reading, or the mean of the `replicates`.
        conditions: The value of each condition.
        replicates: None for a single reading, and always in NumPy.
        is_complete: Whether it is known that no channel is missing.
        planned_rows: The row count that selects the program for compiled steps on NumPy rows.
    """

    response: Float[AnyArray, "*row channel"]
    conditions: Conditions
    replicates: Replicates | None = None
    is_complete: bool = False
    planned_rows: int | None = None
