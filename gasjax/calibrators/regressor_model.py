"""A fitted regressor as a forward model."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from gasjax.core.box import Box
from gasjax.core.interfaces import AbstractFittedRegressor, AbstractForwardModel, Reported
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Conditions, stack_inputs


class RegressorModel(AbstractForwardModel):
    """The regressor inside `box`, and its tangent plane outside.

    Outside its data, a flexible curve may turn around and give a reading a second solution.
    """

    regressor: AbstractFittedRegressor
    box: Box
    local_slope: bool = eqx.field(static=True)

    def response(self, c: Float[Array, " gas"], conditions: Conditions) -> Array:
        x = stack_inputs(c, conditions)
        edge = self.box.clip(x)
        if self.local_slope:
            slope = self.regressor.local_slope(edge)
            return self.regressor.predict(edge) + linalg.combine_linearly(x - edge, [*slope])
        return self.regressor.tangent(edge, x - edge)

    def linearize(
        self, c: Float[Array, " gas"], conditions: Conditions
    ) -> tuple[Array, list[Array]]:
        if not self.local_slope:
            return super().linearize(c, conditions)
        edge = self.box.clip(stack_inputs(c, conditions))
        return self.response(c, conditions), [*self.regressor.local_slope(edge)[: len(c)]]

    def leverage(self, c: Float[Array, " gas"], conditions: Conditions) -> Array:
        # The leverage at the edge, which grows outside like that of a plane over half of the range.
        x = stack_inputs(c, conditions)
        edge = self.box.clip(x)
        distance = jnp.sum(jnp.abs(x - edge) / self.box.span)
        return self.regressor.leverage(edge) * (1 + 3 * distance) ** 2

    def report_parameters(self, noise: Float[Array, " channel"]) -> dict[str, Reported]:
        return self.regressor.report_parameters()
