"""Search spaces: pytrees of ranges, and the map to them from the unit cube."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from gasjax.errors import InputError
from gasjax.numerics.arrays import as_float


class Range(eqx.Module):
    """The bounds of a number, or of each entry of an array, in a search space.

    Args:
        lower: The inclusive lower bound. It is broadcast against `upper`.
        upper: The inclusive upper bound.
        log: Whether to search uniformly in the logarithm of the value.

    Raises:
        InputError: A bound is not finite, `lower` exceeds `upper`, or `lower` is not above 0 with
            `log=True`. Bounds that are JAX arrays are not checked.
    """

    lower: Float[Array, "*shape"]
    upper: Float[Array, "*shape"]
    log: bool = eqx.field(static=True)

    def __init__(self, lower: ArrayLike, upper: ArrayLike, log: bool = False):
        low, high = as_float(lower), as_float(upper)
        # Adding 0 × the other bound broadcasts the two, and turns an infinite bound into NaN.
        self.lower, self.upper, self.log = as_float(low + 0 * high), as_float(high + 0 * low), log
        if isinstance(self.lower, np.ndarray):  # traced bounds cannot be checked
            if not np.all(self.lower <= self.upper):
                raise InputError(
                    f"Range needs finite bounds with lower <= upper, not lower={lower} and "
                    f"upper={upper}."
                )
            if log and np.any(self.lower <= 0):
                raise InputError(f"With log=True, lower must be above 0, not {lower}.")

    def from_unit(self, fraction: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Map the unit interval to the range.

        Args:
            fraction: Values in [0, 1], with the shape of the bounds.

        Returns:
            The linear interpolation from `lower` to `upper`, or the geometric one with `log`.
        """
        if self.log:
            value = self.lower * jnp.exp(fraction * jnp.log(self.upper / self.lower))
        else:
            value = self.lower + fraction * (self.upper - self.lower)
        return jnp.clip(value, self.lower, self.upper)  # rounding can exceed a bound


def is_range(node: object) -> bool:
    return isinstance(node, Range)


def count_dimensions(space: PyTree[Range]) -> int:
    """The total number of entries in the ranges of `space`."""
    ranges = jax.tree.leaves(space, is_range)
    if not ranges or not all(map(is_range, ranges)):
        raise InputError(
            'space must be a Range or a pytree of them, such as {"C": Range(0.1, 100, log=True)}, '
            f"not {space!r}."
        )
    return sum(bounds.lower.size for bounds in ranges)


def decode_point(space: PyTree[Range], unit_point: Float[Array, " dimension"]) -> PyTree[Array]:
    """Map a point in the unit cube to values with the structure of `space`."""
    ranges, treedef = jax.tree.flatten(space, is_range)
    parts = jnp.split(unit_point, np.cumsum([bounds.lower.size for bounds in ranges])[:-1])
    values = (
        bounds.from_unit(part.reshape(bounds.lower.shape))
        for bounds, part in zip(ranges, parts, strict=True)
    )
    return jax.tree.unflatten(treedef, values)
