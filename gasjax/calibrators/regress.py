"""Fit response → concentration directly, with intervals from held-out residuals."""

from dataclasses import replace
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from gasjax.calibrators.checks import check_levels
from gasjax.calibrators.pipeline import Pipeline, fit_pipeline
from gasjax.core.box import Box
from gasjax.core.calibrator import AbstractCalibrator, find_complete_rows
from gasjax.core.cross_fitting import VALIDATION_LEVEL, CrossFit, FitContext
from gasjax.core.estimate import Concentrations, Estimate, Status
from gasjax.core.fitted import AbstractFittedCalibrator, ParameterReport
from gasjax.core.fitting import Key, run_fit
from gasjax.core.interfaces import AbstractRegressor
from gasjax.core.observation import Observation, Replicates
from gasjax.core.samples import Samples
from gasjax.errors import InputError
from gasjax.numerics.arrays import Conditions, Scalar, as_float, stack_inputs
from gasjax.numerics.backend import AnyArray, get_namespace, scale_tolerance
from gasjax.preprocess.scaling import AbstractTransform
from gasjax.runtime.batching import map_rows
from gasjax.uncertainty.conformal import HeldOutErrors
from gasjax.uncertainty.domain import ApplicabilityDomain

# An estimate is extrapolated if it is this many held-out standard errors outside the range.
MAX_STANDARD_ERRORS_OUTSIDE = 4.0


class FittedRegress(AbstractFittedCalibrator):
    """The pipeline fitted to all rows, with its held-out errors and applicability domain."""

    pipeline: Pipeline
    errors: HeldOutErrors
    domain: ApplicabilityDomain
    limits: Box

    @property
    def channels(self) -> int:
        return self.pipeline.channels

    @property
    def supports_numpy(self) -> bool:
        return True

    def report_parameters(self) -> ParameterReport:
        parameters = self.pipeline.regressor.report_parameters()
        reports = [step.report_parameters() for step in self.pipeline.transforms]
        if not (components := next(filter(None, reversed(reports)), None)):
            return {"gas": parameters}
        for name, reported in parameters.items():
            if reported.per == "input":
                parameters[name] = reported._replace(per="component")
        return {"gas": parameters, "component": components}

    def widen(self, factors: Float[AnyArray, " gas"]) -> Self:
        magnitudes, deviation = self.errors.magnitudes * factors, self.errors.deviation * factors
        return replace(
            self, errors=replace(self.errors, magnitudes=magnitudes, deviation=deviation)
        )

    def estimate_observation(self, observation: Observation, level: Scalar) -> Estimate:
        x = stack_inputs(observation.response, observation.conditions)
        xp = get_namespace(x)
        present = xp.isfinite(x)
        x = xp.where(present, x, self.domain.centre)
        value, excess_variance = self.pipeline.predict_with_variance(x, observation.planned_rows)
        half_width, error = self._compute_uncertainty(value, level)
        variance_factor = 1 + excess_variance / error**2
        if observation.replicates is not None:
            variance_factor += self._compute_pooling_gain(x, value, error, observation.replicates)
        margin = MAX_STANDARD_ERRORS_OUTSIDE * error + 1e-6 * self.limits.span
        is_outside = self.limits.excludes(value, margin) | self.domain.bounds.excludes(x, 0.0)
        distance = self.domain.compute_distance(x)
        status = self.status | Status.EXTRAPOLATED.when(is_outside)
        status |= Status.POOR_FIT.when(distance > self.domain.limit)
        scale = xp.sqrt(variance_factor)
        low, high = value - scale * half_width, value + scale * half_width
        estimate = Estimate(value, low, high, scale * error, status, distance)
        return estimate.mask_invalid(present.all(axis=-1))

    def estimate_mixture(
        self, c: Concentrations, conditions: Conditions, level: Scalar
    ) -> Estimate:
        half_width, error = self._compute_uncertainty(c, level)
        status = Status.EXTRAPOLATED.when(self.limits.excludes(c))
        misfit = get_namespace(c).full(c.shape[:-1], np.nan)
        return Estimate(c, c - half_width, c + half_width, error, status, misfit)

    def _compute_uncertainty(
        self, c: Concentrations, level: Scalar
    ) -> tuple[Concentrations, Concentrations]:
        """The half-width of the interval at `c`, and the standard error."""
        scale = get_namespace(c).sqrt(self.errors.variance_function.evaluate(c))
        floor = scale_tolerance(1e-12) * self.limits.span
        half_width = self.errors.compute_half_width(level)
        return scale * half_width + floor, scale * self.errors.deviation + floor

    def _compute_pooling_gain(
        self, x: Array, value: Array, error: Array, replicates: Replicates
    ) -> Float[Array, " gas"]:
        """The relative change in variance from averaging. The error of the fit does not shrink."""
        padding = (0, 0), (0, len(self.condition_names))
        values = jax.vmap(self.pipeline.predict)(x[None] + jnp.pad(replicates.deviations, padding))
        inflation = 1 + self.pipeline.regressor.leverage(self.pipeline.compute_features(x))
        repeatability = replicates.compute_variance(values - value[None]) * inflation / error**2
        return (replicates.compute_variance_fraction(repeatability) - 1) / inflation


class _FoldFit(NamedTuple):
    pipeline: Pipeline
    predictions: Float[AnyArray, "row gas"]


class Regress(AbstractCalibrator[FittedRegress]):
    """Predict concentrations from the preprocessed response and the conditions.

    The fit is repeated for each of the samples' folds, and the held-out errors set the intervals.

    Args:
        regressor: The map from features and conditions to concentrations.
        preprocessing: Transforms of the response, fitted in this order inside each fold.

    Raises:
        InputError: If `regressor` or a transform is not an instance of its kind.
    """

    regressor: AbstractRegressor
    preprocessing: tuple[AbstractTransform, ...] = eqx.field(default=(), converter=tuple)

    def __check_init__(self) -> None:
        if not isinstance(self.regressor, AbstractRegressor):
            raise InputError(
                f"Regress takes an instance of a regressor, such as PLS(), not {self.regressor!r}."
            )
        for step in self.preprocessing:
            if not isinstance(step, AbstractTransform):
                raise InputError(
                    f"preprocessing takes instances of transforms, such as PCA(), not {step!r}."
                )

    @property
    def supports_numpy(self) -> bool:
        return True

    def rows_needed(self, samples: Samples) -> int:
        count = self.regressor.rows_needed(samples.responses.shape[1] + len(samples.conditions))
        return count + -(-count // 4)  # each fold loses a fifth of the rows

    def find_usable_rows(self, samples: Samples) -> Bool[np.ndarray, " row"]:
        return find_complete_rows(samples, direct=True)

    def check_samples(self, samples: Samples, context: FitContext) -> None:
        check_levels(samples, self.regressor.levels_needed, context)

    def estimate_memory(self, samples: Samples) -> int:
        working_bytes = 8 * self.regressor.working_columns * len(samples.weights)
        return super().estimate_memory(samples) + working_bytes

    def fit_pipeline(self, samples: Samples, *, key: PRNGKeyArray | None = None) -> Pipeline:
        """Fit the transforms and the regressor alone: one fit in place of six, but no intervals.

        Args:
            samples: The calibration data.
            key: The seed of any random starts.

        Returns:
            A pipeline, whose `predict` takes one reading followed by its conditions.
        """
        return run_fit(Regress._fit_pipeline, self, samples, key, supports_numpy=True)

    def fit_and_estimate(
        self, train: Samples, test: Samples, *, key: PRNGKeyArray | None = None
    ) -> Float[Array, "row gas"]:
        pipeline = self.fit_pipeline(train, key=key)
        return map_rows(pipeline.predict, stack_inputs(test.responses, test.conditions))

    def fit_samples(self, samples: Samples, key: Key) -> FittedRegress:
        samples = samples.replace_fields(folds=samples.folds.ensure_test_rows(samples.weights))
        return self.cross_fit(samples, FitContext(key)).fitted

    def fit_fold(self, train: Samples, key: Key) -> _FoldFit:
        pipeline, x = (
            self._fit_pipeline(train, key),
            stack_inputs(train.responses, train.conditions),
        )
        xp = get_namespace(x)
        x = xp.where(xp.isfinite(x), x, 0.0)
        if xp is np:
            return _FoldFit(pipeline, pipeline.predict_with_variance(x, len(x))[0])
        return _FoldFit(pipeline, map_rows(pipeline.predict, x))

    def combine_folds(self, fits: list[_FoldFit], samples: Samples) -> CrossFit[FittedRegress]:
        rows, folds = samples.to_direct_rows(), samples.folds.build_trials()
        xp, (pipeline, predictions) = get_namespace(rows.x), fits[-1]
        held_out = xp.stack([fit.predictions for fit in fits])[folds, np.arange(len(rows.x))[None]]
        weights = rows.weights * (folds[0] >= 0)[:, None]
        errors = HeldOutErrors.from_predictions(held_out[0], rows.y, weights)
        is_finite = xp.isfinite(errors.deviation).all()
        is_finite &= (xp.isfinite(predictions) | ~rows.active).all()
        domain, distances = ApplicabilityDomain.from_rows(rows)
        fitted = FittedRegress(
            pipeline,
            errors,
            domain,
            Box.around(rows.y, rows.weights > 0),
            status=Status.NON_FINITE.when(~is_finite) | pipeline.regressor.status,
            condition_names=tuple(sorted(samples.conditions)),
        )
        is_complete = xp.isfinite(stack_inputs(samples.responses, samples.conditions)).all(axis=1)
        held_out = xp.where(((folds >= 0) & is_complete[None])[..., None], held_out, np.nan)
        trials = fitted.estimate_mixture(held_out, {}, as_float(VALIDATION_LEVEL))
        misfit = xp.broadcast_to(xp.where(rows.active[:, 0], distances, np.nan), folds.shape)
        return CrossFit(fitted, replace(trials, misfit=misfit), is_conformal=True)

    def _fit_pipeline(self, samples: Samples, key: Key) -> Pipeline:
        return fit_pipeline(self.preprocessing, self.regressor, samples, key)
