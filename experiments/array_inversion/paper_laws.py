"""Equations 10 to 13 exactly as the paper prints them, for relative conductance and ppm."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import gasjax as gj


class PaperPowerLaw(gj.AbstractLaw):
    """(1 + b x)^β, and for two gases (1 + b₁x₁ + (1 + b₂x₂)^(β₂/β₁))^β₁, which is 2^β₁ in air."""

    b: Any = gj.param(0.5, lower=0, per="gas")
    beta: Any = gj.param(0.5, lower=0, upper=5, per="gas")
    restarts: ClassVar[int] = 0

    def response(self, c: Float[Array, " gas"], conditions: gj.Conditions) -> Array:
        first_term, second_term = 1 + self.b[0] * c[0], 1 + self.b[-1] * c[-1]
        if len(c) == 1:
            return jnp.exp(self.beta[0] * jnp.log(first_term))
        # Log space avoids overflow: β₂/β₁ is large for a sensor insensitive to the first gas.
        log_nested_term = self.beta[1] / self.beta[0] * jnp.log(second_term)
        return jnp.exp(self.beta[0] * jnp.logaddexp(jnp.log(first_term), log_nested_term))

    def guesses(self, c: Array, conditions: dict[str, Array], y: Array) -> dict[str, Array]:
        dose, beta = (grid.reshape(-1, 1) for grid in np.meshgrid([3, 30, 300], [0.2, 0.5, 0.8]))
        return {"b": dose / c.max(axis=0), "beta": beta * jnp.ones(c.shape[1])}


class PaperLogLaw(gj.AbstractLaw):
    """Equation 11, for one gas: a − b ln(x + 0.5)."""

    a: Array = gj.param(0.0, linear=True)
    b: Array = gj.param(-1.0, linear=True)

    def response(self, c: Float[Array, " gas"], conditions: gj.Conditions) -> Array:
        return self.a - self.b * jnp.log(c[0] + 0.5)


class PaperMixtureLogLaw(gj.AbstractLaw):
    """Equation 13: a₀ − b₀ ln(x₁ + exp((a₀ − a₁ + b₁ ln(x₂ + 0.5)) / b₀)).

    It is reparameterized with scale = exp((a₀ − a₁) / b₀) and power = b₁ / b₀.
    """

    a: Array = gj.param(0.0, linear=True)
    b: Array = gj.param(-1.0, linear=True)
    scale: Array = gj.param(1.0, lower=0)
    power: Array = gj.param(1.0, lower=-10, upper=10)
    restarts: ClassVar[int] = 0

    def response(self, c: Float[Array, " gas"], conditions: gj.Conditions) -> Array:
        second_term = self.scale * jnp.exp(self.power * jnp.log(c[1] + 0.5))
        return self.a - self.b * jnp.log(c[0] + second_term)

    def guesses(self, c: Array, conditions: dict[str, Array], y: Array) -> dict[str, Array]:
        relative_scale, power = (
            grid.ravel() for grid in np.meshgrid([0.1, 1, 10], [0.3, 0.7, 1.2])
        )
        return {
            "scale": relative_scale * c[:, 0].max() / c[:, 1].max() ** power,
            "power": jnp.asarray(power),
        }


def build_paper_models(gas_count: int) -> dict[str, gj.Invert]:
    """Build the paper's three models, each inverted by unweighted least squares."""
    return {
        "log": gj.Invert(PaperLogLaw() if gas_count == 1 else PaperMixtureLogLaw(), "none"),
        "power": gj.Invert(PaperPowerLaw(), "none"),
        "nonparametric": gj.Invert.gauss_newton(gj.LocalLinear()),
    }
