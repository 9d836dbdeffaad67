"""Non-dispersive infrared absorption, as the ratio of an active to a reference channel."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from gasjax.core.parameters import param
from gasjax.laws.law import AbstractLaw
from gasjax.laws.linear import sum_condition_terms
from gasjax.laws.temperature import REFERENCE_KELVIN, Temperature
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Conditions, Scalar, Setting, replace_zeros
from gasjax.numerics.sampling import generate_halton_points

# Below this dose, absorption is linear (Beer–Lambert). A pure power has a slope of 0 or ∞ at c = 0.
MAX_LINEAR_DOSE = 1e-4
GUESS_COUNT = 32


class NDIRLaw(AbstractLaw):
    """y = (zero − (span + span_drift·t) × (1 − exp(−dose^exponent))) × exp(zero_drift·t).

    Here dose = absorptivity·c × 298.15 K / T, which corrects for the density of the gas. The vector
    t holds the conditions: the temperature as its difference from 25 °C in kelvin, and the others
    as given. A temperature outside −100 to 220 °C gives NaN. Parameter values are starting values.

    Args:
        temperature: The column and unit of T. With None, or without conditions, T is 25 °C.
        zero: The ratio in clean air at 25 °C.
        span: The part of `zero` that the gas can absorb.
        absorptivity: The dose per unit of concentration, for each gas.
        exponent: The exponent of the dose, in [0.3, 2]. Beer and Lambert's law has 1.
        zero_drift: The relative change of the reading per unit of each condition.
        span_drift: The change of `span` per unit of each condition.
        fixed: The names of the parameters to exclude from the fit.
    """

    temperature: Temperature | None = eqx.field(default_factory=Temperature)
    zero: Setting = param(1.0, linear=True)
    span: Setting = param(0.5, linear=True)
    absorptivity: Setting = param(1e-3, lower=0, per="gas")
    exponent: Setting = param(1.0, lower=0.3, upper=2)
    zero_drift: Setting = param(0.0, per="condition")
    span_drift: Setting = param(0.0, per="condition", linear=True)
    signed: ClassVar[bool] = True
    restarts: ClassVar[int] = 1

    def response(self, c: Float[Array, " gas"], conditions: Conditions) -> Scalar:
        dose = linalg.dot(c, self.absorptivity)
        if self.temperature and (name := self.temperature.among(conditions)):
            kelvin = self.temperature.convert_to_kelvin_or_nan(conditions[name])
            dose *= REFERENCE_KELVIN / kelvin
            conditions = {**conditions, name: kelvin - REFERENCE_KELVIN}
        optical_depth = dose * jnp.exp(
            (self.exponent - 1) / 2 * jnp.log(dose**2 + MAX_LINEAR_DOSE**2)
        )
        span = self.span + sum_condition_terms(self.span_drift, conditions)
        transmitted = self.zero + span * jnp.expm1(-optical_depth)
        return transmitted * jnp.exp(sum_condition_terms(self.zero_drift, conditions))

    def guesses(self, c: Array, conditions: dict[str, Array], y: Array) -> dict[str, Array]:
        """Absorptivities whose maximum dose is from 0.03 to 9, in any unit of c."""
        max_concentrations = replace_zeros(jnp.max(jnp.abs(c), axis=0, keepdims=True))
        max_doses = 0.03 * 300 ** generate_halton_points(GUESS_COUNT, c.shape[1])
        return {"absorptivity": max_doses / max_concentrations}
