"""A weighted mean of fitted calibrators."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
from jaxtyping import Float

from gasjax.core.estimate import Concentrations, Estimate
from gasjax.core.fitted import AbstractFittedCalibrator, DriftCorrection, ParameterReport
from gasjax.core.observation import Observation
from gasjax.core.samples import Samples
from gasjax.numerics.arrays import Conditions, Scalar
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.runtime.hardware import count_cores
from gasjax.runtime.threads import map_parallel


class FittedEnsemble(AbstractFittedCalibrator):
    """The weighted mean of the `members`' estimates and intervals, with all of their flags.

    `forward_member` is the best candidate that has a forward model. It need not be a member.
    """

    members: tuple[AbstractFittedCalibrator, ...]
    names: tuple[str, ...] = eqx.field(static=True)
    weights: Float[AnyArray, "member gas"]
    widening: Float[AnyArray, " gas"]
    forward_member: AbstractFittedCalibrator | None

    @property
    def channels(self) -> int:
        return self.members[0].channels

    @property
    def supports_missing_channels(self) -> bool:
        return any(member.supports_missing_channels for member in self.members)

    @property
    def forward(self) -> Any:
        return self.forward_member and self.forward_member.forward

    def report_parameters(self) -> ParameterReport:
        merged: ParameterReport = {}
        for method, member in zip(self.names, self.members, strict=True):
            for axis, parameters in member.report_parameters().items():
                prefix = f"{method}: " if len(self.members) > 1 and axis != "component" else ""
                merged.setdefault(axis, {}).update({prefix + n: x for n, x in parameters.items()})
        return merged

    def widen(self, factors: Float[AnyArray, " gas"]) -> Self:
        return replace(self, widening=self.widening * factors)

    def correct_drift(self, references: Samples, correct: DriftCorrection) -> Self:
        members = tuple(member.correct_drift(references, correct) for member in self.members)
        return replace(self, members=members)

    def estimate_rows(self, rows: Observation, level: Scalar) -> Estimate:
        # Each member runs its own program, which validation has often compiled already.
        estimates = map_parallel(
            lambda member: member.estimate_rows(rows, level),
            self.members,
            count_cores(),
            are_uneven=True,
        )
        return self._combine_estimates(estimates)

    def estimate_observation(self, observation: Observation, level: Scalar) -> Estimate:
        estimates = [member.estimate_observation(observation, level) for member in self.members]
        return self._combine_estimates(estimates)

    def estimate_mixture(
        self, c: Concentrations, conditions: Conditions, level: Scalar
    ) -> Estimate:
        estimates = [member.estimate_mixture(c, conditions, level) for member in self.members]
        return self._combine_estimates(estimates)

    def _combine_estimates(self, estimates: list[Estimate]) -> Estimate:
        return average_estimates(estimates, self.weights).widen(self.widening)


def average_estimates(
    estimates: Sequence[Estimate], weights: Float[AnyArray, "member *row gas"]
) -> Estimate:
    """Where a member has no finite value, the weights of the others are renormalized."""
    xp = get_namespace(estimates[0].value, weights)
    sums, statuses = [], []
    for estimate, weight in zip(estimates, weights, strict=True):
        is_used = (weight > 0).any(axis=-1)
        has_misfit = is_used & xp.isfinite(estimate.misfit)
        weight = xp.where(xp.isfinite(estimate.value), weight, 0.0)
        numbers = estimate.value, estimate.low, estimate.high, estimate.error
        terms = [xp.where(weight > 0, weight * number, 0.0) for number in numbers]
        sums.append([*terms, weight, xp.where(has_misfit, estimate.misfit, 0.0), 1.0 * has_misfit])
        statuses.append(estimate.status * is_used)
    value, low, high, error, total, misfit, count = map(sum, zip(*sums, strict=True))
    status = functools.reduce(operator.or_, statuses)
    return Estimate(value / total, low / total, high / total, error / total, status, misfit / count)
