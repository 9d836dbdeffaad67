"""A fitted calibrator, after a correction for drift."""

from jaxtyping import Float

from gasjax.core.estimate import Concentrations, Estimate
from gasjax.core.fitted import (
    AbstractFittedCalibrator,
    AbstractFittedWrapper,
    DriftCorrection,
    ParameterReport,
)
from gasjax.core.interfaces import Reported
from gasjax.core.observation import Observation
from gasjax.core.samples import Samples
from gasjax.numerics.arrays import Conditions, Scalar
from gasjax.numerics.backend import AnyArray
from gasjax.preprocess.scaling import Scaling


class DriftCorrected(AbstractFittedWrapper):
    """Removes `reading_drift` from a reading, and `estimate_drift` from the result of `fitted`.

    The correction rests on few rows, so variances grow by `variance_factor` × (1 + leverage),
    with the leverage 1 / `count` + `slope_variance` × (c − `centre`)² of a straight line.
    """

    fitted: AbstractFittedCalibrator
    reading_drift: Scaling
    estimate_drift: Scaling
    variance_factor: Float[AnyArray, " gas"]
    count: Float[AnyArray, " gas"]
    centre: Float[AnyArray, " gas"]
    slope_variance: Float[AnyArray, " gas"]

    def report_parameters(self) -> ParameterReport:
        report = self.fitted.report_parameters()
        for axis, drift in (("channel", self.reading_drift), ("gas", self.estimate_drift)):
            if drift.centre.any():
                offset, gain = Reported(drift.centre), Reported(drift.scale)
                report[axis] = report.get(axis, {}) | {"drift offset": offset, "drift gain": gain}
        return report

    def correct_drift(
        self, references: Samples, correct: DriftCorrection
    ) -> AbstractFittedCalibrator:
        return self.fitted.correct_drift(references, correct)  # the new correction replaces this

    def estimate_observation(self, observation: Observation, level: Scalar) -> Estimate:
        if (replicates := observation.replicates) is not None:
            deviations = replicates.deviations / self.reading_drift.scale
            replicates = replicates._replace(deviations=deviations)
        response = self.reading_drift.apply(observation.response)
        corrected = observation._replace(response=response, replicates=replicates)
        return self._correct_estimate(self.fitted.estimate_observation(corrected, level))

    def estimate_mixture(
        self, c: Concentrations, conditions: Conditions, level: Scalar
    ) -> Estimate:
        drifted = self.estimate_drift.centre + self.estimate_drift.scale * c
        return self._correct_estimate(self.fitted.estimate_mixture(drifted, conditions, level))

    def _correct_estimate(self, estimate: Estimate) -> Estimate:
        estimate = estimate.transform(self.estimate_drift.apply, 1 / self.estimate_drift.scale)
        leverage = 1 / self.count + self.slope_variance * (estimate.value - self.centre) ** 2
        return estimate.widen((self.variance_factor * (1 + leverage)) ** 0.5)
