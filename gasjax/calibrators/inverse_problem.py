"""The inverse problem of one reading: its solution, and its linearization at a point.

For a model that `supports_numpy`, the readings may also be complete rows of a NumPy array.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gasjax.core.box import Box
from gasjax.core.estimate import Status
from gasjax.core.interfaces import AbstractForwardModel
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Conditions, Setting, find_first_minimum, replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace, scale_tolerance
from gasjax.optimize.least_squares import QuadraticModel, Solver, minimize
from gasjax.runtime.batching import map_fits
from gasjax.uncertainty.covariance import ChannelMask, Channels, Covariance
from gasjax.uncertainty.variance_function import VarianceFunction

# A search stops this many spans outside the range: a saturated reading has no finite solution.
MAX_EXTRAPOLATION = 1000.0

type Unknowns = Float[AnyArray, "*row unknown"]


class InversionSettings(eqx.Module):
    """The settings of `Invert` that apply after fitting."""

    weighted: bool = eqx.field(static=True)
    posterior: bool = eqx.field(static=True)
    damped: bool = eqx.field(static=True)
    tolerance: Setting


class Linearization(NamedTuple):
    """The problem at one point, weighted by the noise covariance.

    Attributes:
        step: The Gauss-Newton step.
        variance: The variance of each unknown, from the noise and from the fit.
        misfit: χ² after that step.
        noise_variance: The mean over the channels, as a multiple of what the weights assume.
        leverage: The least leverage of any channel.
        is_singular: Whether the reading does not determine the unknowns.
        curvature: JᵀWJ.
    """

    step: Unknowns
    variance: Unknowns
    misfit: Float[AnyArray, "*row"]
    noise_variance: Float[AnyArray, "*row"]
    leverage: Float[AnyArray, "*row"]
    is_singular: Bool[AnyArray, ""]
    curvature: Float[AnyArray, "unknown unknown"]


class InverseProblem(NamedTuple):
    """The unknowns u are concentrations as fractions of `limits`, then the model's own unknowns.

    `noise_fraction` is the fraction of one reading's noise variance that remains in `y`.
    """

    model: AbstractForwardModel
    noise: Covariance
    variance_function: VarianceFunction
    limits: Box
    settings: InversionSettings
    y: Channels
    present: ChannelMask
    conditions: Conditions
    noise_fraction: Setting

    def solve(self, starts: Float[AnyArray, "start gas"]) -> tuple[Unknowns, Int[AnyArray, "*row"]]:
        """The minimum and its status, from the start that explains the reading best."""
        settings, metric = self.settings, self._get_metric()
        bounds = build_bounds(
            self.model, self.limits, 0 if settings.posterior else MAX_EXTRAPOLATION
        )
        if self.model.straight and not settings.posterior:
            centre = get_namespace(self.y).full((*self.y.shape[:-1], len(bounds.lower)), 0.5)
            quadratic, _ = self._build_quadratic(metric, self._compute_columns(centre))
            u = centre - linalg.matvec(linalg.invert(quadratic.curvature), quadratic.gradient)
            return bounds.clip(u), Status.AT_BOUND.when(bounds.excludes(u, 0.0))
        own_count = len(self.model.own_unknowns)
        starts = jnp.pad(self.limits.to_unit(starts), ((0, 0), (0, own_count)))
        solver = Solver(
            tolerance=1e-8,
            cost_floor=100.0,  # the cost is χ², so this stops at steps of 1e-3 standard errors
            step_tolerance=settings.tolerance,
            leniency=1e3,
            damping=1e-4,
            memory=0.0,
            max_steps=60,
            damped=settings.damped,
            last_step=True,
        )
        solution = minimize(
            lambda u: self._build_quadratic(metric, self._compute_columns(u))[0],
            starts[find_first_minimum(self._compute_distances(metric, starts))],
            bounds.lower,
            bounds.upper,
            solver,
        )
        return solution.x, solution.status

    def compute_chi_squared(self, u: Float[Array, "point unknown"]) -> Float[Array, " point"]:
        return self._compute_distances(self.noise, u)

    def linearize(self, u: Unknowns) -> Linearization:
        xp, columns = get_namespace(u), self._compute_columns(u)
        quadratic, weighted = self._build_quadratic(self.noise, columns)
        inverse = applied_inverse = linalg.invert(quadratic.curvature)
        if not self.settings.weighted:
            unweighted, weighted = self._build_quadratic(self._get_metric(), columns)
            applied_inverse = linalg.invert(unweighted.curvature)

        # With G = (JᵀWJ)⁻¹JᵀW, reading noise gives GΣGᵀ. The error of the fit is correlated
        # like the noise, and scaled in each channel by the root of its leverage.
        leverage = self.model.leverage(self._to_arguments(u), self.conditions)
        variance_factors = self.variance_function.evaluate(columns[0] + self.y)
        variances = [
            self.noise_fraction * self.noise.propagate_scaled(gain, variance_factors)
            + self._propagate_fit_error(gain, leverage)
            for gain in (linalg.combine_linearly(row, weighted) for row in applied_inverse)
        ]
        excess = (variance_factors - 1) @ (self.present * self.noise.uniqueness)
        noise_variance = self.noise_fraction * (1 + excess / xp.maximum(self.present.sum(), 1))
        min_leverage = xp.where(self.present, leverage, xp.inf).min(axis=-1)
        step = -linalg.matvec(inverse, quadratic.gradient)
        chi_squared = xp.maximum(quadratic.cost - quadratic.predict_decrease(step), 0.0)
        information = linalg.get_diagonal(quadratic.curvature)
        inflation = linalg.get_diagonal(inverse) * information
        is_singular = (inflation > 1 / scale_tolerance(1e-8)) | (inflation <= 0)
        return Linearization(
            step=step,
            variance=xp.stack(variances, axis=-1),
            misfit=chi_squared / (noise_variance + min_leverage),
            noise_variance=noise_variance,
            leverage=min_leverage,
            is_singular=(is_singular | (information < 1e-8)).any(),
            curvature=quadratic.curvature,
        )

    def _propagate_fit_error(
        self, gain: Float[AnyArray, " channel"], leverage: Channels
    ) -> Float[AnyArray, "*row"]:
        if not self.model.straight:
            return self.noise.propagate(gain * jnp.sqrt(leverage + 1e-30))
        # Lines through the same rows have one leverage, so all readings share this propagation.
        terms = (gain * self.noise.deviation) ** 2
        return self.noise.propagate(gain) * (leverage @ terms) / replace_zeros(terms.sum())

    def _get_metric(self) -> Covariance:
        """The covariance by which the search is weighted."""
        if self.settings.weighted:
            return self.noise
        return Covariance.diagonal(np.ones(len(self.present)) * self.noise.deviation.mean())

    def _to_arguments(self, u: Unknowns) -> Unknowns:
        return build_frame(self.model, self.limits).from_unit(u)

    def _compute_distances(self, metric: Covariance, u: Float[Array, "point unknown"]) -> Array:
        def compute_response(c: Array) -> Array:
            return self.model.response(c, self.conditions)

        c = self._to_arguments(u)
        heavy = self.model.heavy
        responses = map_fits(compute_response, c) if heavy else jax.vmap(compute_response)(c)
        return metric.compute_distances(self.y, responses, self.present)

    def _compute_columns(self, u: Unknowns) -> list[Channels]:
        """The columns of [r J]."""
        frame = build_frame(self.model, self.limits)
        response, slopes = self.model.linearize(frame.from_unit(u), self.conditions)
        span = frame.span
        return [response - self.y, *(span[i] * slope for i, slope in enumerate(slopes))]

    def _build_quadratic(
        self, metric: Covariance, columns: list[Channels]
    ) -> tuple[QuadraticModel, list[Channels]]:
        """The quadratic model under W = `metric`⁻¹, and the columns of WJ."""
        weighted = metric.apply_precision(columns, self.present)
        return QuadraticModel.from_columns(columns, weighted), weighted[1:]


def build_frame(model: AbstractForwardModel, limits: Box) -> Box:
    """The map from u to the model's argument. Own unknowns have their starting value at u = 0."""
    if not len(own := model.own_unknowns):
        return limits
    xp = get_namespace(limits.lower)
    own = xp.asarray(own)
    return Box(xp.append(limits.lower, own), xp.append(limits.upper, own + 1))


def build_bounds(model: AbstractForwardModel, limits: Box, margin: float) -> Box:
    """The calibrated range in u, extended by `margin`. Own unknowns are unbounded."""
    is_gas = np.arange(len(limits.lower) + len(model.own_unknowns)) < len(limits.lower)
    return Box(np.where(is_gas, -margin, -np.inf), np.where(is_gas, 1 + margin, np.inf))
