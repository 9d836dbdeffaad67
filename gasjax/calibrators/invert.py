"""Fit concentration → response, to be solved backwards."""

from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from gasjax.calibrators.checks import check_separable
from gasjax.calibrators.inverse_problem import InversionSettings
from gasjax.calibrators.inversion import FittedInvert
from gasjax.calibrators.regressor_model import RegressorModel
from gasjax.core.box import Box
from gasjax.core.calibrator import AbstractCalibrator, find_complete_rows
from gasjax.core.cross_fitting import FitContext
from gasjax.core.estimate import Status
from gasjax.core.fitting import Key, call_fit_kernel
from gasjax.core.interfaces import AbstractForwardModel, AbstractRegressor
from gasjax.core.samples import Rows, Samples
from gasjax.errors import InputError, check_choice
from gasjax.laws.fitting import fit_law
from gasjax.laws.law import AbstractLaw
from gasjax.laws.temperature import find_temperatures, is_temperature
from gasjax.numerics.arrays import Setting, as_float, replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.numerics.control_flow import scan_steps
from gasjax.numerics.sampling import generate_halton_points, subsample_rows
from gasjax.numerics.statistics import compute_moments, sum_rows
from gasjax.optimize.least_squares import Solver, least_squares
from gasjax.runtime.batching import apply_to_rows
from gasjax.runtime.precision import require_precision
from gasjax.uncertainty.covariance import Covariance
from gasjax.uncertainty.variance_function import VarianceFunction

STARTS_PER_GAS = 16
HEAVY_STARTS_PER_GAS = 2
MAX_START_CANDIDATES = 2048


class Invert(AbstractCalibrator[FittedInvert]):
    """Estimate ĉ = argmin (y − f(c))ᵀ W (y − f(c)), where f is `model` fitted to the samples.

    Args:
        model: A law, a regressor or a forward model.
        weighting: W is the inverse of the shrunk residual `"covariance"`, of each channel's
            `"variance"`, or the identity for `"none"`.
        estimator: The `"least-squares"` solution, or the `"posterior"` mean under a uniform prior
            over the calibrated range.
        slope: Steps follow the `"derivative"` of f, or a regressor's `"local"` slope.
        damped: Whether a step must lower the cost.
        tolerance: A step shorter than this fraction of the range ends the search. So does one
            shorter than a thousandth of the standard error.

    Raises:
        InputError: If a setting is invalid.
    """

    model: AbstractForwardModel | AbstractLaw | AbstractRegressor
    weighting: Literal["covariance", "variance", "none"] = eqx.field(
        static=True, default="covariance"
    )
    estimator: Literal["least-squares", "posterior"] = eqx.field(
        static=True, default="least-squares"
    )
    slope: Literal["derivative", "local"] = eqx.field(static=True, default="derivative")
    damped: bool = eqx.field(static=True, default=True)
    tolerance: Setting = eqx.field(default=0.0, converter=as_float)

    def __check_init__(self) -> None:
        if not isinstance(self.model, AbstractForwardModel | AbstractLaw | AbstractRegressor):
            raise InputError(
                "Invert takes an instance of a law, a regressor or a forward model, such as "
                f"PowerLaw(), not model={self.model!r}."
            )
        check_choice("weighting", self.weighting, ("covariance", "variance", "none"))
        check_choice("estimator", self.estimator, ("least-squares", "posterior"))
        check_choice("slope", self.slope, ("derivative", "local"))
        if self.slope == "local" and self.damped:
            raise InputError(
                'slope="local" needs damped=False: it need not be a descent direction.'
            )

    @classmethod
    def gauss_newton(cls, model: AbstractForwardModel | AbstractLaw | AbstractRegressor) -> Self:
        """Build Wu and Guo's procedure.

        Args:
            model: A law, a regressor or a forward model.

        Returns:
            A calibrator that takes unweighted, undamped steps along the local slope, to 1e-3.
        """
        return cls(model, weighting="none", slope="local", damped=False, tolerance=1e-3)

    def with_known_noise(
        self, deviation: ArrayLike, limits: Box, conditions: dict[str, tuple] | None = None
    ) -> FittedInvert:
        """Invert a forward model that needs no samples.

        Args:
            deviation: The standard deviation of the noise, for all channels or for each.
            limits: The range of the concentrations.
            conditions: The (lower, upper) range of each condition.

        Returns:
            The fitted calibrator.

        Raises:
            InputError: If `model` is not a forward model, or `deviation` is invalid.
        """
        require_precision()
        if not isinstance(self.model, AbstractForwardModel):
            raise InputError(
                "Only a forward model, such as LawModel.known(...), needs no samples; "
                f"not model={type(self.model).__name__}."
            )
        names = tuple(sorted(conditions or {}))
        ranges = np.reshape([(conditions or {})[name] for name in names], (-1, 2))
        channel_count, deviation = (
            self.model.channels(len(limits.lower), names),
            as_float(deviation),
        )
        is_negative = isinstance(deviation, np.ndarray) and not np.all(deviation > 0)
        if deviation.shape not in ((), (channel_count,)) or is_negative:
            raise InputError(
                f"The noise must be above 0: one value, or {channel_count} for the channels; "
                f"not {deviation}."
            )
        noise = Covariance.diagonal(deviation * np.ones(channel_count))
        return self._build_fitted(
            self.model,
            (noise, VarianceFunction.constant(channel_count)),
            (limits, Box(*ranges.T)),
            names,
            _generate_even_starts(self.model, limits),
            np.int32(0),
        )

    @property
    def supports_numpy(self) -> bool:
        return True

    @property
    def has_equation(self) -> bool:
        return not isinstance(self.model, AbstractRegressor)

    @property
    def has_fixed_channels(self) -> bool:
        return isinstance(self.model, AbstractForwardModel)

    def with_temperature(self, temperature: Any) -> Self | None:
        if not find_temperatures(self):
            return None
        return jax.tree.map(
            lambda node: temperature if is_temperature(node) else node, self, is_leaf=is_temperature
        )

    def find_usable_rows(self, samples: Samples) -> Bool[np.ndarray, " row"]:
        return find_complete_rows(samples, direct=False)

    def check_columns(
        self, targets: tuple[str, ...], sensors: tuple[str, ...], conditions: tuple[str, ...]
    ) -> None:
        if isinstance(self.model, AbstractForwardModel):
            self.model.check_columns(targets, sensors, conditions)
            if (count := self.model.channels(len(targets), conditions)) != len(sensors):
                raise InputError(
                    f"The model has {count} channels, and {len(sensors)} sensors are named."
                )

    def check_samples(self, samples: Samples, context: FitContext) -> None:
        check_separable(samples, context)

    def rows_needed(self, samples: Samples) -> int:
        gas_count, names = samples.concentrations.shape[1], tuple(sorted(samples.conditions))
        if isinstance(self.model, AbstractLaw):
            law = self.model.for_conditions(names).broadcast_parameters(gas_count, len(names))
            return 1 + sum(value.size for value in law.get_free_parameters().values())
        if isinstance(self.model, AbstractRegressor):
            return self.model.rows_needed(gas_count + len(names))
        return 2

    def estimate_memory(self, samples: Samples) -> int:
        columns = 0
        if isinstance(self.model, AbstractLaw):
            columns = 2 * self.rows_needed(samples)  # one channel's Jacobian, and a copy
        elif isinstance(self.model, AbstractRegressor):
            columns = self.model.working_columns
        return super().estimate_memory(samples) + 8 * columns * len(samples.weights)

    def fit_samples(self, samples: Samples, key: Key) -> FittedInvert:
        names, gas_count = tuple(sorted(samples.conditions)), samples.concentrations.shape[1]
        rows = samples.to_forward_rows()
        xp, status = get_namespace(rows.x), np.int32(0)
        model: AbstractForwardModel
        if isinstance(self.model, AbstractLaw):
            model, residuals, parameter_counts = fit_law(self.model, rows, names, key)
            status = xp.bitwise_or.reduce(model.status)
        else:
            if isinstance(self.model, AbstractRegressor):
                thresholds = self.model.row_thresholds
                spec = self.model, self.slope == "local"
                model = call_fit_kernel(_fit_regressor_model, spec, rows, key, thresholds)
            else:
                model = self.model
            residuals, leverages = compute_forward_residuals(model, rows, names)
            parameter_counts = sum_rows(rows.weights * leverages)

        # Noise-free and constant channels still need a finite weight.
        mean, std = compute_moments(rows.y, rows.weights)
        floor = 1e-9 * replace_zeros(std + 1e-3 * abs(mean))
        noise = Covariance.from_residuals(
            residuals, rows.weights, parameter_counts, floor, self.weighting == "covariance"
        )
        variance_function = VarianceFunction.from_residuals(
            rows.y - residuals, residuals, rows.weights
        )
        status |= Status.NON_FINITE.when(~xp.isfinite(noise.deviation).all())
        status |= Status.RANK_DEFICIENT.when(noise.dof < 0.5)
        box = Box.around(rows.x, rows.active)
        limits = Box(box.lower[:gas_count], box.upper[:gas_count])
        condition_limits = Box(box.lower[gas_count:], box.upper[gas_count:])
        starts = _select_starts(model, rows, limits)
        return self._build_fitted(
            model, (noise, variance_function), (limits, condition_limits), names, starts, status
        )

    def _build_fitted(
        self,
        model: AbstractForwardModel,
        noise: tuple[Covariance, VarianceFunction],
        limits: tuple[Box, Box],
        condition_names: tuple[str, ...],
        starts: Float[AnyArray, "start gas"],
        status: AnyArray,
    ) -> FittedInvert:
        gas_count, own_count = starts.shape[1], len(model.own_unknowns)
        if (channel_count := len(noise[0].deviation)) < gas_count + own_count:
            raise InputError(
                f"There are fewer sensors ({channel_count}) than gases and other unknowns "
                f"({gas_count + own_count}), so no reading has a single solution."
            )
        is_posterior = self.estimator == "posterior"
        if is_posterior and own_count:
            raise InputError('estimator="posterior" has no prior for a model\'s own unknowns.')
        return FittedInvert(
            model,
            *noise,
            *limits,
            starts,
            InversionSettings(self.weighting != "none", is_posterior, self.damped, self.tolerance),
            np.ones(gas_count),
            status=status,
            condition_names=condition_names,
        )


def compute_forward_residuals(
    model: AbstractForwardModel, rows: Rows, condition_names: tuple[str, ...]
) -> tuple[Float[AnyArray, "row channel"], Float[AnyArray, "row channel"]]:
    """The readings minus the model's, with its own unknowns fitted; and their leverages."""
    columns = rows.x, rows.y, rows.weights
    return apply_to_rows(_compute_residual, columns, model, condition_names, heavy=model.heavy)


def _compute_residual(
    row: tuple[Array, Array, Array], model: AbstractForwardModel, condition_names: tuple[str, ...]
) -> tuple[Float[Array, " channel"], Float[Array, " channel"]]:
    (x, y, weights), own = row, model.own_unknowns
    c, values = jnp.split(x, [len(x) - len(condition_names)])
    conditions = dict(zip(condition_names, values, strict=True))
    if len(own):

        def compute_errors(own: Array) -> Array:
            return (weights > 0) * (model.response(jnp.append(c, own), conditions) - y)

        c = jnp.append(c, least_squares(compute_errors, own, solver=Solver(1e-10, max_steps=50)).x)
    return y - model.response(c, conditions), model.leverage(c, conditions) + len(own) / len(y)


def _fit_regressor_model(
    spec: tuple[AbstractRegressor, bool], rows: Rows, key: PRNGKeyArray
) -> RegressorModel:
    regressor, local_slope = spec
    fitted = regressor.fit_rows(rows, key).for_inversion(local_slope)
    return RegressorModel(fitted, Box.around(rows.x, rows.active), local_slope)


def _generate_even_starts(model: AbstractForwardModel, limits: Box) -> Float[AnyArray, "start gas"]:
    gas_count = len(limits.lower)
    return limits.from_unit(generate_halton_points(_count_starts(model, gas_count), gas_count))


def _count_starts(model: AbstractForwardModel, gas_count: int) -> int:
    return gas_count * (HEAVY_STARTS_PER_GAS if model.heavy else STARTS_PER_GAS)


def _select_starts(
    model: AbstractForwardModel, rows: Rows, limits: Box
) -> Float[AnyArray, "start gas"]:
    """Calibration mixtures by farthest-point sampling, so that no search starts far from data."""
    if model.straight:  # the cost is convex, and any start will do
        return _generate_even_starts(model, limits)
    xp, gas_count = get_namespace(rows.x), len(limits.lower)
    kept, weights = subsample_rows(rows.row_weights, min(len(rows.x), MAX_START_CANDIDATES))
    points = limits.to_unit(rows.x[kept, :gas_count]).T

    def select_farthest(distances: AnyArray, _: int) -> tuple[AnyArray, AnyArray]:
        point = points[:, distances.argmax()]
        return xp.minimum(distances, ((points - point[:, None]) ** 2).sum(axis=0)), point

    lowest_first = xp.where(weights > 0, 1e3 - points.sum(axis=0), -1.0)
    selected = scan_steps(xp, select_farthest, lowest_first, _count_starts(model, gas_count))[1]
    # Just inside the range, since a law's slope may be infinite at a blank.
    return limits.from_unit(1e-4 + (1 - 2e-4) * selected)
