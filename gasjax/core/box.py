"""The range that a calibration covers."""

from typing import Self

import equinox as eqx
from jaxtyping import Bool, Float

from gasjax.core.module import PlainModule
from gasjax.numerics.arrays import as_float, replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace

# A value without a standard error counts as outside beyond this fraction of the range.
MARGIN = 0.15

type Points = Float[AnyArray, "*row axis"]


class Box(PlainModule):
    """A lower and an upper limit on each axis.

    Args:
        lower: The lower limits, of shape (axis,).
        upper: The upper limits, of the same shape.
    """

    lower: Float[AnyArray, " axis"] = eqx.field(converter=as_float)
    upper: Float[AnyArray, " axis"] = eqx.field(converter=as_float)

    @classmethod
    def around(
        cls, points: Float[AnyArray, "row axis"], active: Bool[AnyArray, "row axis"]
    ) -> Self:
        """The smallest box that holds the active points."""
        xp = get_namespace(points, active)
        lower = xp.where(active, points, xp.inf).min(axis=0)
        return cls(lower, xp.where(active, points, -xp.inf).max(axis=0))

    @property
    def span(self) -> Float[AnyArray, " axis"]:
        return replace_zeros(self.upper - self.lower)

    def to_unit(self, point: Points) -> Points:
        return (point - self.lower) / self.span

    def from_unit(self, point: Points) -> Points:
        return self.lower + point * self.span

    def clip(self, point: Points) -> Points:
        # Unlike jnp.clip, this has slope 1 on the faces, where blanks lie.
        xp = get_namespace(point, self.lower, self.upper)
        above_lower = xp.where(point < self.lower, self.lower, point)
        return xp.where(point > self.upper, self.upper, above_lower)

    def excludes(self, point: Points, margin: Points | None = None) -> Bool[AnyArray, "*row"]:
        """Whether `point` is further outside than `margin`, on any axis."""
        margin = MARGIN * (self.upper - self.lower) if margin is None else margin
        # Not by the distance to `clip(point)`: XLA may round two copies of `point` differently.
        return ((point < self.lower - margin) | (point > self.upper + margin)).any(axis=-1)
