"""The straight line of classical calibration."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gasjax.core.parameters import Parameter, param
from gasjax.laws.law import AbstractLaw
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Conditions, Scalar, stack_inputs
from gasjax.numerics.backend import AnyArray, get_namespace


class LinearLaw(AbstractLaw):
    """y = intercept + slope·c + drift·t, for concentrations c and conditions t, in any units.

    Args:
        intercept: The reading at c = 0 and t = 0.
        slope: The sensitivity to each gas.
        drift: The sensitivity to each condition, in order of name.
        fixed: The names of the parameters that a fit leaves at their given values.
    """

    intercept: Parameter = param(0.0, linear=True)
    slope: Parameter = param(1.0, per="gas", linear=True)
    drift: Parameter = param(0.0, per="condition", linear=True)
    signed: ClassVar[bool] = True

    def response(self, c: Float[Array, " gas"], conditions: Conditions) -> Scalar:
        drift = sum_condition_terms(self.drift, conditions)
        return self.intercept + linalg.dot(c, self.slope) + drift

    # As a linear model, the law has its terms in the order of a fit's parameters, which is by name.

    @staticmethod
    def build_design(
        c: Float[AnyArray, "*row gas"], conditions: Conditions
    ) -> Float[AnyArray, "*row term"]:
        xp = get_namespace(c, *conditions.values())
        return xp.concatenate(
            [stack_inputs(c[..., :0], conditions), xp.ones_like(c[..., :1]), c], -1
        )

    def stack_coefficients(self) -> Float[AnyArray, "*channel term"]:
        terms = self.drift, self.intercept[..., None], self.slope
        return get_namespace(*terms).concatenate(terms, axis=-1)

    def with_coefficients(
        self, coefficients: Float[AnyArray, "*channel term"], condition_count: int
    ) -> Self:
        return self.with_parameters(
            {
                "drift": coefficients[..., :condition_count],
                "intercept": coefficients[..., condition_count],
                "slope": coefficients[..., condition_count + 1 :],
            }
        )


def has_closed_form(law: AbstractLaw) -> bool:
    """Whether `law` is an ordinary linear model. A subclass may have another equation."""
    return type(law) is LinearLaw and not law.fixed


def sum_condition_terms(
    coefficients: Float[ArrayLike, " condition"], conditions: Conditions
) -> Scalar:
    """Σ coefficient × condition, with the conditions in order of name."""
    return linalg.dot(stack_inputs(jnp.zeros(0), conditions), coefficients)
