"""Any calibrator, for concentrations that span decades."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from gasjax.calibrators.checks import check_not_logarithms
from gasjax.calibrators.inversion import FittedInvert
from gasjax.core.box import Box
from gasjax.core.calibrator import AbstractCalibrator, AbstractWrapper, LogWrapper, fit_calibrator
from gasjax.core.cross_fitting import CrossFit, FitContext
from gasjax.core.estimate import Estimate, Status
from gasjax.core.fitted import AbstractFittedCalibrator, AbstractFittedWrapper, DriftCorrection
from gasjax.core.fitting import Key
from gasjax.core.interfaces import AbstractForwardModel, Reported
from gasjax.core.log_axis import LogAxis
from gasjax.core.observation import Observation
from gasjax.core.samples import Samples
from gasjax.errors import InputError
from gasjax.numerics.arrays import Conditions, Scalar, replace_zeros
from gasjax.numerics.backend import get_namespace
from gasjax.numerics.sampling import generate_halton_points
from gasjax.runtime.compilation import call_compiled


class LogModel(AbstractForwardModel):
    """A forward model of c as a function of u or, if `inverse`, one of u as a function of c."""

    model: AbstractForwardModel
    axis: LogAxis
    inverse: bool = eqx.field(static=True, default=False)

    @property
    def own_unknowns(self) -> Float[Array, " own"]:
        return self.model.own_unknowns

    @property
    def heavy(self) -> bool:
        return self.model.heavy

    def response(self, c: Float[Array, " unknown"], conditions: Conditions) -> Array:
        return self.model.response(self._convert_unknowns(c), conditions)

    def leverage(self, c: Float[Array, " unknown"], conditions: Conditions) -> Array:
        return self.model.leverage(self._convert_unknowns(c), conditions)

    def report_parameters(self, noise: Float[Array, " channel"]) -> dict[str, Reported]:
        return self.model.report_parameters(noise)

    def _convert_unknowns(self, u: Float[Array, " unknown"]) -> Float[Array, " unknown"]:
        gas_count = len(self.axis.knee)
        convert = self.axis.to_log if self.inverse else self.axis.from_log
        return jnp.append(convert(u[:gas_count]), u[gas_count:])


class FittedLogScale(AbstractFittedWrapper):
    """`fitted` estimates on `axis`, and its results are converted back to concentrations."""

    fitted: AbstractFittedCalibrator
    axis: LogAxis

    def estimate_observation(self, observation: Observation, level: Scalar) -> Estimate:
        estimate = self.axis.estimate_from_log(self.fitted.estimate_observation(observation, level))
        xp = get_namespace(estimate.value)
        has_overflow = (xp.isinf(estimate.low) | xp.isinf(estimate.high)).any(axis=-1)
        return replace(estimate, status=estimate.status | Status.NON_FINITE.when(has_overflow))

    def estimate_mixture(
        self, c: Float[Array, " gas"], conditions: Conditions, level: Scalar
    ) -> Estimate:
        estimate = self.fitted.estimate_mixture(self.axis.to_log(c), conditions, level)
        return self.axis.estimate_from_log(estimate)

    def correct_drift(
        self, references: Samples, correct: DriftCorrection
    ) -> AbstractFittedCalibrator:
        return super().correct_drift(self.axis.samples_to_log(references), correct)

    @property
    def forward(self) -> FittedInvert | None:
        if (inner := self.fitted.forward) is None:
            return None
        is_law = isinstance(inner.model, LogModel)
        model = inner.model.model if is_law else LogModel(inner.model, self.axis, inverse=True)
        limits, starts = jax.tree.map(self.axis.from_log, (inner.limits, inner.starts))
        return replace(inner, model=model, limits=limits, starts=starts)


class LogScale(AbstractWrapper[FittedLogScale]):
    """Solve, and give intervals, in the logarithm of the concentrations.

    A regressor is fitted to the logarithms. A law or forward model keeps its equation in c, and
    sets the knee of the axis where its own response stops being logarithmic.

    Args:
        calibrator: The calibrator to wrap.

    Raises:
        InputError: If `calibrator` is another wrapper around a law.
    """

    calibrator: AbstractCalibrator

    def __check_init__(self) -> None:
        if isinstance(self.calibrator, AbstractWrapper) and self.has_equation:
            raise InputError("Put LogScale directly around the Invert of a law, inside any Tuned.")

    def with_log_scale(self, log: bool, wrap: LogWrapper) -> AbstractCalibrator:
        return self if log else self.calibrator

    def check_samples(self, samples: Samples, context: FitContext) -> None:
        check_not_logarithms(samples.concentrations, context.targets)
        super().check_samples(samples, context)

    def fit_and_estimate(
        self, train: Samples, test: Samples, *, key: PRNGKeyArray | None = None
    ) -> Float[Array, "row gas"]:
        if self.has_equation:
            return super().fit_and_estimate(train, test, key=key)
        axis = LogAxis.from_samples(train)
        logs = self.calibrator.fit_and_estimate(axis.samples_to_log(train), test, key=key)
        return axis.from_log(logs)

    def fit_samples(self, samples: Samples, key: Key) -> FittedLogScale:
        axis = LogAxis.from_samples(samples)
        if not self.has_equation:
            logs = axis.samples_to_log(samples)
            return FittedLogScale.wrap(fit_calibrator(self.calibrator, logs, key), axis)
        fitted = fit_calibrator(self.calibrator, samples, key).forward
        knee = call_compiled(_compute_knee, fitted, optimize=False)
        axis = LogAxis(get_namespace(knee).clip(knee, axis.knee, fitted.limits.span))
        limits = Box(axis.to_log(fitted.limits.lower), axis.to_log(fitted.limits.upper))
        starts = limits.from_unit(generate_halton_points(*fitted.starts.shape))
        on_logs = replace(fitted, model=LogModel(fitted.model, axis), limits=limits, starts=starts)
        return FittedLogScale.wrap(on_logs, axis)

    def cross_fit(self, samples: Samples, context: FitContext) -> CrossFit[FittedLogScale]:
        if self.has_equation:  # each fold has its own knee
            result = super().cross_fit(samples, context)
            return result._replace(axis=result.fitted.axis)
        axis = LogAxis.from_samples(samples)
        inner = self.calibrator.cross_fit(axis.samples_to_log(samples), context)
        fitted, trials = (
            FittedLogScale.wrap(inner.fitted, axis),
            axis.estimate_from_log(inner.trials),
        )
        return CrossFit(fitted, trials, inner.is_conformal, axis)


def _compute_knee(fitted: FittedInvert) -> Float[Array, " gas"]:
    """The error at a blank over the relative error at the top, so that the two are equal in u."""
    middle = (fitted.condition_limits.lower + fitted.condition_limits.upper) / 2
    conditions, top = dict(zip(fitted.condition_names, middle, strict=True)), fitted.limits.upper

    def compute_sensitivities(c: Array) -> Array:
        _, slopes = fitted.model.linearize(jnp.append(c, fitted.model.own_unknowns), conditions)
        return jnp.linalg.norm(jnp.stack(slopes[: len(c)]) / fitted.noise.deviation, axis=1)

    at_top, at_blank = jax.vmap(compute_sensitivities)(jnp.stack([top, 0 * top]))
    return jnp.nan_to_num(top * at_top / replace_zeros(at_blank))
