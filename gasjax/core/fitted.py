"""The protocol of fitted calibrators: from a reading to concentrations."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from gasjax.core.estimate import Concentrations, Estimate
from gasjax.core.interfaces import Reported
from gasjax.core.module import HashableModule
from gasjax.core.observation import Observation, Replicates
from gasjax.core.samples import Samples
from gasjax.errors import InputError
from gasjax.numerics.arrays import Conditions, Scalar, as_float
from gasjax.numerics.backend import AnyArray, is_float64
from gasjax.numerics.control_flow import index_tree
from gasjax.runtime.batching import plan_heavy_batches, plan_light_batches, run_plan
from gasjax.runtime.devices import use_device
from gasjax.runtime.precision import require_precision
from gasjax.runtime.pytrees import Structure, flatten_cached, to_numpy_cached

# From this many cells, one fused program is faster than NumPy by more than it takes to load it.
MIN_FUSED_CELLS = 2**18

type ParameterReport = dict[str, dict[str, Reported]]
type DriftCorrection = Callable[["AbstractFittedCalibrator", Samples], "AbstractFittedCalibrator"]


class AbstractFittedCalibrator(HashableModule):
    """A map from one reading to its concentrations. `status` holds the flags of the fit.

    Subclasses define `channels`, `estimate_observation`, `report_parameters` and `widen`.
    """

    status: Int[AnyArray, ""] = eqx.field(kw_only=True)
    condition_names: tuple[str, ...] = eqx.field(static=True, kw_only=True)

    @property
    @abc.abstractmethod
    def channels(self) -> int:
        """The length of a reading."""

    @abc.abstractmethod
    def estimate_observation(self, observation: Observation, level: Scalar) -> Estimate:
        """Implement the estimate as a pure function that JAX can trace. Call it through `estimate`.

        Args:
            observation: The `response` and the `conditions` of one sample.
            level: The coverage probability of the interval.

        Returns:
            The estimate. Invalid values must become status flags, never exceptions.
        """

    @abc.abstractmethod
    def report_parameters(self) -> ParameterReport:
        """List the parameters for the summary.

        Returns:
            Parameters by name, under `"channel"` or `"gas"` according to their first axis.
        """

    @abc.abstractmethod
    def widen(self, factors: Float[AnyArray, " gas"]) -> Self:
        """Scale the uncertainty, as validation does when the intervals cover too few rows.

        Args:
            factors: The multiplier of each gas's standard error and interval.

        Returns:
            A calibrator with the same values and the scaled intervals.
        """

    def __repr__(self) -> str:
        names = f" and the conditions {list(self.condition_names)}" * bool(self.condition_names)
        return f"<{type(self).__name__}, for readings of shape ({self.channels},){names}>"

    @property
    def heavy(self) -> bool:
        """Whether one estimate keeps a core busy."""
        return False

    @property
    def supports_missing_channels(self) -> bool:
        """Whether a reading with missing channels gets an estimate, by slower code."""
        return False

    @property
    def supports_numpy(self) -> bool:
        """Whether `estimate_observation` also takes rows of NumPy arrays."""
        return False

    @property
    def forward(self) -> Any:
        """The `FittedInvert` whose model maps these concentrations to readings, or None."""
        return None

    def estimate_mixture(
        self, c: Concentrations, conditions: Conditions, level: Scalar
    ) -> Estimate:
        # The estimate for a noise-free reading of the mixture `c`, for detection limits.
        raise InputError(f"{type(self).__name__} cannot compute the interval at a given mixture.")

    def correct_drift(
        self, references: Samples, correct: DriftCorrection
    ) -> "AbstractFittedCalibrator":
        # Wrappers and ensembles apply `correct` to the calibrators that they hold.
        return correct(self, references)

    def estimate(
        self, response: ArrayLike, conditions: Conditions | None = None, level: ArrayLike = 0.95
    ) -> Estimate:
        """Estimate the concentrations for one reading. It works under `jit`, `vmap` and `grad`.

        Args:
            response: The reading, of shape (channel,). NaN marks a missing channel.
            conditions: The value of each condition of the calibration.
            level: The coverage probability of the interval, in (0, 1).

        Returns:
            The concentrations, their intervals and the status.

        Raises:
            InputError: If the shape of `response` or the names of `conditions` are wrong.
        """
        return self._estimate_sample(response, 1, conditions, level)

    def estimate_pooled(
        self, responses: ArrayLike, conditions: Conditions | None = None, level: ArrayLike = 0.95
    ) -> Estimate:
        """Estimate the concentrations of one sample from replicate readings.

        Args:
            responses: The readings, of shape (replicate, channel). A row of NaN is no reading.
            conditions: The value of each condition of the calibration.
            level: The coverage probability of the interval, in (0, 1).

        Returns:
            One estimate, whose interval allows for the number and scatter of the replicates.

        Raises:
            InputError: If the shape of `responses` or the names of `conditions` are wrong.
        """
        return self._estimate_sample(responses, 2, conditions, level)

    def estimate_many(
        self,
        responses: ArrayLike,
        conditions: Mapping[str, ArrayLike] | None = None,
        level: float = 0.95,
    ) -> Estimate:
        """Estimate each row, on all cores and in bounded memory. Call it outside `jax.jit`.

        Args:
            responses: The readings, of shape (row, channel), or (row, replicate, channel) to pool.
            conditions: A column of shape (row,) for each condition of the calibration.
            level: The coverage probability of the intervals, in (0, 1).

        Returns:
            The estimates as NumPy arrays, with a first axis of rows.

        Raises:
            InputError: If a shape or the names of `conditions` are wrong.
        """
        require_precision()
        readings = np.asarray(responses, float)
        columns: Any = {name: np.asarray(x, float) for name, x in (conditions or {}).items()}
        self._check_inputs(readings.shape, 2 if readings.ndim == 3 else 1, columns, row_axes=1)
        for name, column in columns.items():
            if column.shape != readings.shape[:1]:
                raise InputError(
                    f"The condition {name!r} has the shape {column.shape}, and the responses "
                    f"have {len(readings)} rows."
                )
        with use_device(None, readings.size), np.errstate(all="ignore"):
            rows = Observation(readings, columns, planned_rows=len(readings))
            return to_numpy_cached(self).estimate_rows(rows, as_float(level))

    def estimate_rows(self, rows: Observation, level: Scalar) -> Estimate:
        # `estimate_many` for checked NumPy rows and a calibrator of NumPy arrays.
        if self.heavy or not self.supports_missing_channels:
            return self._estimate_batch(rows, level)
        present = np.isfinite(rows.response)
        if present.all():
            return self._estimate_batch(rows._replace(is_complete=True), level)
        is_complete = (present.any(axis=1) if present.ndim == 3 else present).all(axis=-1)
        # Rows with gaps are solved separately, since each would slow down its whole batch.
        parts = []
        for kind in np.unique(is_complete).tolist():
            response, conditions = index_tree(rows[:2], is_complete == kind)
            planned_rows = rows.planned_rows if kind else len(response)
            batch = Observation(response, conditions, None, kind, planned_rows)
            parts.append(self._estimate_batch(batch, level))
        order = np.argsort(np.argsort(is_complete, kind="stable"))
        return jax.tree.map(lambda *columns: np.concatenate(columns)[order], *parts)

    def _estimate_batch(self, rows: Observation, level: Scalar) -> Estimate:
        is_small = rows.response.ndim == 2 and rows.response.size < MIN_FUSED_CELLS
        if is_small and self.supports_numpy and is_float64():
            return self.estimate_observation(rows, level)
        plan = (plan_heavy_batches if self.heavy else plan_light_batches)(len(rows.response))
        shared = flatten_cached(self), level, rows.is_complete
        return run_plan(_estimate_row, (rows.response, rows.conditions), shared, plan)

    def _estimate_sample(
        self, response: ArrayLike, ndim: int, conditions: Conditions | None, level: ArrayLike
    ) -> Estimate:
        require_precision()
        reading = as_float(response)
        values = {name: as_float(value) for name, value in (conditions or {}).items()}
        self._check_inputs(reading.shape, ndim, values)
        arrays, _, structure = flatten_cached(self)
        return _estimate_compiled(structure, arrays, (reading, values), as_float(level))

    def _check_inputs(
        self, shape: tuple[int, ...], ndim: int, conditions: Conditions, row_axes: int = 0
    ) -> None:
        if shape[row_axes + ndim - 1 :] != (self.channels,):
            raise InputError(
                f"estimate takes one reading of shape ({self.channels},), and estimate_pooled and "
                f"estimate_many rows of them; not {shape}. Use estimate_many or jax.vmap for many."
            )
        if tuple(sorted(conditions)) != self.condition_names:
            raise InputError(
                f"The calibration has the conditions {list(self.condition_names)}, "
                f"but {sorted(conditions)} were given."
            )


class AbstractFittedWrapper(AbstractFittedCalibrator):
    """A fitted calibrator that delegates to `fitted` whatever it does not override."""

    fitted: eqx.AbstractVar[AbstractFittedCalibrator]

    @classmethod
    def wrap(cls, fitted: AbstractFittedCalibrator, *fields: Any) -> Self:
        constructor: Any = cls
        names = fitted.condition_names
        return constructor(fitted, *fields, status=fitted.status, condition_names=names)

    @property
    def channels(self) -> int:
        return self.fitted.channels

    @property
    def heavy(self) -> bool:
        return self.fitted.heavy

    @property
    def supports_missing_channels(self) -> bool:
        return self.fitted.supports_missing_channels

    @property
    def supports_numpy(self) -> bool:
        return self.fitted.supports_numpy

    @property
    def forward(self) -> Any:
        return self.fitted.forward

    def report_parameters(self) -> ParameterReport:
        return self.fitted.report_parameters()

    def widen(self, factors: Float[AnyArray, " gas"]) -> Self:
        return self._replace_fitted(self.fitted.widen(factors))

    def correct_drift(
        self, references: Samples, correct: DriftCorrection
    ) -> AbstractFittedCalibrator:
        return self._replace_fitted(self.fitted.correct_drift(references, correct))

    def estimate_observation(self, observation: Observation, level: Scalar) -> Estimate:
        return self.fitted.estimate_observation(observation, level)

    def estimate_mixture(
        self, c: Concentrations, conditions: Conditions, level: Scalar
    ) -> Estimate:
        return self.fitted.estimate_mixture(c, conditions, level)

    def _replace_fitted(self, fitted: AbstractFittedCalibrator) -> Self:
        return replace(self, fitted=fitted)


def _estimate_row(
    row: tuple[Array, Conditions],
    fitted: AbstractFittedCalibrator,
    level: Scalar,
    is_complete: bool = False,
) -> Estimate:
    response, conditions = row
    mean, replicates = (
        Replicates.from_readings(response) if response.ndim == 2 else (response, None)
    )
    observation = Observation(mean, conditions, replicates, is_complete)
    return fitted.estimate_observation(observation, level)


@jax.jit(static_argnums=0)
def _estimate_compiled(
    structure: Structure, arrays: list[Array], row: tuple[Array, Conditions], level: Scalar
) -> Estimate:
    return _estimate_row(row, structure.insert_arrays(arrays), level)
