"""A fitted `Invert`: from the solution for a reading to its interval and status."""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gasjax.calibrators.inverse_problem import (
    InverseProblem,
    InversionSettings,
    Unknowns,
    build_bounds,
)
from gasjax.calibrators.posterior import compute_posterior_moments
from gasjax.core.box import Box
from gasjax.core.estimate import FLAG_PROBABILITY, UNUSABLE, Estimate, Status
from gasjax.core.fitted import AbstractFittedCalibrator, ParameterReport
from gasjax.core.interfaces import AbstractForwardModel, Reported
from gasjax.core.observation import Observation, Replicates
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Conditions, Scalar, stack_inputs
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.numerics.control_flow import index_tree
from gasjax.numerics.distributions import (
    compute_f_z_score,
    compute_normal_quantile,
    compute_t_quantile,
)
from gasjax.runtime.batching import apply_to_rows
from gasjax.uncertainty.covariance import Channels, Covariance
from gasjax.uncertainty.variance_function import VarianceFunction

# A fit whose variance is this many times that of one reading has no calibration data nearby.
MAX_LEVERAGE = 25.0
_FLAG_LEVEL = 1 - 2 * FLAG_PROBABILITY


class _Solution(NamedTuple):
    """All that needs the forward model, for one reading. The rest is statistics on these.

    Extrapolation is tested from the nearest point of the range, the edge: far outside, a saturating
    sensor has so large an error that no distance would be significant.

    Attributes:
        edge_solution: The result of a Gauss-Newton step from the edge.
        posterior: The mean, and the ratio of the standard deviation to its Laplace approximation.
    """

    u: Unknowns
    status: Int[AnyArray, "*row"]
    variance: Unknowns
    misfit: Float[AnyArray, "*row"]
    edge_solution: Unknowns
    edge_variance: Unknowns
    is_unsupported: Bool[AnyArray, "*row"]
    dof: Float[AnyArray, "*row"] | None
    posterior: tuple[Unknowns, Unknowns] | None


class FittedInvert(AbstractFittedCalibrator):
    """A forward model with its noise and calibrated range.

    `widening` multiplies the errors. It is 1 unless validation shows that they are too small.
    """

    model: AbstractForwardModel
    noise: Covariance
    variance_function: VarianceFunction
    limits: Box
    condition_limits: Box
    starts: Float[AnyArray, "start gas"]
    settings: InversionSettings
    widening: Float[AnyArray, " gas"]

    @property
    def channels(self) -> int:
        return self.noise.deviation.shape[-1]

    @property
    def heavy(self) -> bool:
        return self.model.heavy

    @property
    def supports_missing_channels(self) -> bool:
        return True

    @property
    def supports_numpy(self) -> bool:
        return True

    @property
    def forward(self) -> Self:
        return self

    def report_parameters(self) -> ParameterReport:
        deviation = self.noise.deviation
        return {"channel": self.model.report_parameters(deviation) | {"noise": Reported(deviation)}}

    def widen(self, factors: Float[AnyArray, " gas"]) -> Self:
        return replace(self, widening=self.widening * factors)

    def estimate_observation(self, observation: Observation, level: Scalar) -> Estimate:
        response, is_complete = observation.response, observation.is_complete
        xp = get_namespace(response)
        conditions = stack_inputs(response[..., :0], observation.conditions)
        is_given = xp.isfinite(conditions)
        conditions = xp.where(is_given, conditions, self.condition_limits.lower)
        is_closed_form = self.model.supports_numpy and is_complete and not self.settings.posterior
        if xp is np and not is_closed_form:
            solution = apply_to_rows(
                _solve_reading,
                (response, conditions),
                self,
                is_complete,
                heavy=self.heavy,
                planned_rows=observation.planned_rows,
            )
        else:
            row = response, conditions
            solution = _solve_reading(row, self, is_complete, observation.replicates)

        present_count = self.channels if is_complete else xp.isfinite(response).sum(axis=-1)
        redundant_count = present_count - solution.u.shape[-1]
        status = solution.status | (self.status & int(UNUSABLE))
        status |= Status.MISSING_INPUT.when(present_count < self.channels)
        status |= Status.EXTRAPOLATED.when(self.condition_limits.excludes(conditions))
        estimate = self._build_estimate(solution, level, xp.maximum(redundant_count, 0), status)
        return estimate.mask_invalid(is_given.all(axis=-1) & (redundant_count >= 0))

    def estimate_mixture(
        self, c: Float[Array, " gas"], conditions: Conditions, level: Scalar
    ) -> Estimate:
        response = self.model.response(jnp.append(c, self.model.own_unknowns), conditions)
        return self.estimate_observation(Observation(response, conditions), level)

    def _build_estimate(
        self, solution: _Solution, level: Scalar, redundant_count: AnyArray, status: AnyArray
    ) -> Estimate:
        """`redundant_count` is the number of present channels minus the number of unknowns."""
        u, gas_count = solution.u, len(self.limits.lower)
        xp, unknown_count = get_namespace(u), u.shape[-1]
        # Estimated weights cost degrees of freedom and add variance: Rao's result for a full
        # covariance and Meier's for a diagonal one, mixed by the fraction that was estimated.
        dof = xp.maximum(self.noise.dof if solution.dof is None else solution.dof, 1.0)
        fraction = self.noise.estimated_fraction
        full, diagonal = (fraction, 1 - fraction) if self.settings.weighted else (0.0, 0.0)
        # A table over the possible counts lets all readings share the quantiles.
        is_shared = xp.ndim(redundant_count) == 0 and not isinstance(redundant_count, jax.Array)
        counts = redundant_count[None] if is_shared else np.arange(self.channels + 1)
        index = 0 if is_shared else redundant_count
        dofs = xp.maximum(dof - full * counts, 1.0)
        quantiles = compute_t_quantile(xp.array([[level], [_FLAG_LEVEL]]), dofs[None])
        residual_dof, (quantile, flag_quantile) = dofs[index], quantiles[:, index][..., None]
        inflation = (dof + full * solution.misfit) / residual_dof
        inflation *= 1 + diagonal * 4 * redundant_count / (redundant_count + unknown_count) / dof

        ratio = solution.misfit / xp.maximum(redundant_count, 1) * residual_dof / dof
        independent_count = xp.maximum(redundant_count / self.noise.redundancy, 1)
        score = compute_f_z_score(ratio / self.widening.max() ** 2, independent_count, residual_dof)
        is_poor_fit = (redundant_count > 0) & (score > compute_normal_quantile(_FLAG_LEVEL).item())
        margin = flag_quantile * xp.sqrt(solution.edge_variance * inflation[..., None]) + 1e-6
        calibrated = build_bounds(self.model, self.limits, 0.0)
        is_outside = calibrated.excludes(solution.edge_solution, margin) | solution.is_unsupported
        if solution.posterior is None:  # at the search bound, the margin may have overflowed
            is_outside |= solution.status & int(Status.AT_BOUND) > 0
        status |= Status.POOR_FIT.when(is_poor_fit) | Status.EXTRAPOLATED.when(is_outside)

        u, error = u[..., :gas_count], xp.sqrt(solution.variance * inflation[..., None])
        error = error[..., :gas_count] * self.widening
        if solution.posterior is None:
            low, high = u - quantile * error, u + quantile * error
        else:
            # The posterior treats the fit as exact, so it is scaled like the error above.
            mode, half_width = u, quantile * error
            u, error = solution.posterior[0], solution.posterior[1] * error
            # Blanks lie on the edge of the range, from which a posterior mean is biased away.
            low = xp.where(mode <= half_width, 0.0, calibrated.clip(u - quantile * error))
            high = xp.where(mode >= 1 - half_width, 1.0, calibrated.clip(u + quantile * error))
            status &= ~int(Status.AT_BOUND)
        value, low, high = map(self.limits.from_unit, (u, low, high))
        misfit = xp.where(redundant_count > 0, ratio, xp.nan)
        return Estimate(value, low, high, error * self.limits.span, status, misfit)


def _solve_reading(
    row: tuple[Channels, Float[AnyArray, "*row condition"]],
    fitted: FittedInvert,
    is_complete: bool,
    replicates: Replicates | None = None,
) -> _Solution:
    (y, conditions), model, settings = row, fitted.model, fitted.settings
    noise, fraction = (fitted.noise, 1.0) if replicates is None else _pool(fitted, y, replicates)
    present = np.ones(y.shape[-1], bool) if is_complete else jnp.isfinite(y)
    problem = InverseProblem(
        model,
        noise,
        fitted.variance_function,
        fitted.limits,
        settings,
        y if is_complete else jnp.where(present, y, 0.0),
        present,
        {name: conditions[..., index] for index, name in enumerate(fitted.condition_names)},
        fraction,
    )
    u, status = problem.solve(fitted.starts)
    if settings.posterior or model.straight:
        edge = u
        at_solution = at_edge = problem.linearize(u)
    else:
        edge = build_bounds(model, fitted.limits, 0.0).clip(u)
        both = jax.lax.map(problem.linearize, jnp.stack([u, edge]))
        at_solution, at_edge = index_tree(both, 0), index_tree(both, 1)
    posterior = None
    if settings.posterior:
        curvature = at_solution.curvature / at_solution.noise_variance
        mean, std = compute_posterior_moments(
            lambda u: problem.compute_chi_squared(u) / at_solution.noise_variance,
            u,
            curvature,
            not fitted.condition_names,
        )
        posterior = mean, std * jax.lax.rsqrt(linalg.get_diagonal(linalg.invert(curvature)))
    return _Solution(
        u=u,
        status=status | Status.RANK_DEFICIENT.when(at_solution.is_singular),
        variance=at_solution.variance,
        misfit=at_solution.misfit,
        edge_solution=edge + at_edge.step,
        edge_variance=at_edge.variance,
        is_unsupported=at_edge.leverage > MAX_LEVERAGE,
        dof=None if replicates is None else noise.dof,
        posterior=posterior,
    )


def _pool(fitted: FittedInvert, mean: Array, replicates: Replicates) -> tuple[Covariance, Scalar]:
    """The noise, and the fraction of its variance that remains in the mean of the replicates.

    Replicates whose scatter agrees with the calibration's add to its degrees of freedom.
    """
    noise, widening, present = fitted.noise, jnp.max(fitted.widening), jnp.isfinite(mean)
    factors = fitted.variance_function.evaluate(jnp.where(present, mean, 0.0))
    ratios = replicates.compute_variance(replicates.deviations) / (noise.deviation**2 * factors)
    ratio, added_dof = jnp.mean(ratios, where=present), replicates.reading_count - 1
    independent_count = jnp.maximum(added_dof * jnp.sum(present) / noise.redundancy, 1)
    agrees = (abs(compute_f_z_score(ratio, independent_count, noise.dof)) < 2) & (widening == 1)
    added_dof *= agrees
    scale = (noise.dof + added_dof * ratio) / (noise.dof + added_dof)
    pooled = replace(
        noise,
        deviation=noise.deviation * jnp.sqrt(scale),
        precision=noise.precision / scale,
        dof=noise.dof + added_dof,
    )
    unexplained = replicates.compute_variance_fraction(ratio / widening**2)
    return pooled, jnp.where(agrees, 1 / replicates.reading_count, unexplained)
