"""Laws for metal-oxide sensors, for any number of gases.

Both are functions of one exposure E, which nests the gases from the last to the first:

    E_k = 1 + b_k c_k        E_j = b_j c_j + E_(j+1) ^ ρ_(j+1)        E = E_1

E is 1 in clean air. The sensitivities b are per unit of concentration. Baseline and gain are in
the unit of the reading, and each drifts linearly with the conditions t.
"""

import abc
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.core.parameters import Parameter, param
from gasjax.laws.law import AbstractLaw
from gasjax.laws.linear import sum_condition_terms
from gasjax.numerics.arrays import Conditions, Scalar, replace_zeros
from gasjax.numerics.backend import scale_tolerance
from gasjax.numerics.sampling import generate_halton_points

GUESS_COUNT = 32


class AbstractSemiconductorLaw(AbstractLaw):
    """y = (baseline + baseline_drift·t) + (gain + gain_drift·t) × g(ln E), for a subclass's g."""

    baseline: Parameter = param(1.0, linear=True)
    gain: Parameter = param(1.0, linear=True)
    sensitivity: Parameter = param(1.0, lower=0, per="gas")
    ratio: Parameter = param(1.0, lower=-10, upper=10, per="further gas")
    baseline_drift: Parameter = param(0.0, per="condition", linear=True)
    gain_drift: Parameter = param(0.0, per="condition", linear=True)
    signed: ClassVar[bool] = True
    restarts: ClassVar[int] = 1

    @abc.abstractmethod
    def _transform_exposure(self, log_exposure: Scalar) -> Scalar:
        """g(ln E), with g(0) = 0."""

    def response(self, c: Float[Array, " gas"], conditions: Conditions) -> Scalar:
        baseline = self.baseline + sum_condition_terms(self.baseline_drift, conditions)
        gain = self.gain + sum_condition_terms(self.gain_drift, conditions)
        return baseline + gain * self._compute_normalized_response(c)

    def _compute_normalized_response(self, c: Float[Array, " gas"]) -> Scalar:
        # Each level of the recursion is extended as an odd function, so the law is smooth at c = 0.
        doses = self.sensitivity * c
        ratio = jnp.broadcast_to(self.ratio, (len(c) - 1,))
        sign, log_exposure = _compute_signed_log(doses[-1])
        for gas in reversed(range(len(c) - 1)):
            nested_dose = sign * (jnp.exp(ratio[gas] * log_exposure) - 1)
            sign, log_exposure = _compute_signed_log(doses[gas] + nested_dose)
        return sign * self._transform_exposure(log_exposure)


class PowerLaw(AbstractSemiconductorLaw):
    """Clifford and Tuma's law: y = baseline + gain × (E^β − 1) / β.

    The exposure is E = 1 + b c for one gas, and E = b₁c₁ + (1 + b₂c₂)^ρ for two; further gases nest
    in the same way. For relative conductance, baseline = 1 and gain = β give y = (1 + b c)^β, and
    (b₁c₁ + (1 + b₂c₂)^(β₂/β₁))^β₁ with ρ = β₂/β₁. The division by β keeps the fit well-conditioned
    for sensors that are nearly logarithmic (β ≈ 0) or that saturate (β < 0). Parameter values are
    starting values.

    Args:
        baseline: The reading in clean air.
        gain: The change of the reading per unit of ln E, near clean air.
        sensitivity: The positive b of each gas, per unit of concentration.
        ratio: The exponent ρ of each gas after the first, in [−10, 10].
        baseline_drift: The change of `baseline` per unit of each condition.
        gain_drift: The change of `gain` per unit of each condition.
        exponent: β, in [−4, 4].
        fixed: The names of the parameters to exclude from the fit.
    """

    exponent: Parameter = param(0.5, lower=-4, upper=4)

    def _transform_exposure(self, log_exposure: Scalar) -> Scalar:
        min_magnitude = scale_tolerance(1e-5)
        exponent = jnp.where(jnp.abs(self.exponent) < min_magnitude, min_magnitude, self.exponent)
        return (jnp.exp(exponent * log_exposure) - 1) / exponent

    def guesses(self, c: Array, conditions: dict[str, Array], y: Array) -> dict[str, Array]:
        unit_points = generate_halton_points(GUESS_COUNT, 1 + c.shape[1])
        return _guess_sensitivities(c, unit_points[:, 1:]) | {
            "exponent": jnp.asarray(1.8 * unit_points[:, 0] - 0.7)
        }


class LogLaw(AbstractSemiconductorLaw):
    """Chaiyboun's law: y = baseline + gain × ln E.

    The exposure E is that of `PowerLaw`. For one gas the law is a − b ln(c + offset), with
    offset = 1 / sensitivity. Chaiyboun's offset of 0.5 depends on the unit of c, so it is fitted
    here; `LogLaw().fix(sensitivity=2.0)` restores it. Parameter values are starting values.

    Args:
        baseline: The reading in clean air.
        gain: The change of the reading per unit of ln E, near clean air.
        sensitivity: The positive b of each gas, per unit of concentration.
        ratio: The exponent ρ of each gas after the first, in [−10, 10].
        baseline_drift: The change of `baseline` per unit of each condition.
        gain_drift: The change of `gain` per unit of each condition.
        fixed: The names of the parameters to exclude from the fit.
    """

    def _transform_exposure(self, log_exposure: Scalar) -> Scalar:
        return log_exposure

    def guesses(self, c: Array, conditions: dict[str, Array], y: Array) -> dict[str, Array]:
        return _guess_sensitivities(c, generate_halton_points(GUESS_COUNT, c.shape[1]))


def _guess_sensitivities(
    c: Float[Array, "row gas"], unit_points: Float[np.ndarray, "guess gas"]
) -> dict[str, Array]:
    """Sensitivities whose maximum dose b·c is from 0.3 to 3000, in any unit of c."""
    max_concentrations = replace_zeros(jnp.max(jnp.abs(c), axis=0, keepdims=True))
    return {"sensitivity": 0.3 * 1e4**unit_points / max_concentrations}


def _compute_signed_log(dose: Scalar) -> tuple[Scalar, Scalar]:
    """The sign of `dose`, and ln(1 + |dose|)."""
    sign = jnp.where(dose < 0, -1.0, 1.0)
    return sign, jnp.log(1 + sign * dose)
