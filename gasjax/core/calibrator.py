"""The protocol of calibrators: from samples to a fit."""

import abc
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from gasjax.core.cross_fitting import CrossFit, FitContext, estimate_trials, map_folds
from gasjax.core.fitted import AbstractFittedCalibrator
from gasjax.core.fitting import Key, call_fit_kernel, run_fit
from gasjax.core.module import HashableModule
from gasjax.core.printing import format_call
from gasjax.core.samples import Samples
from gasjax.errors import InputError
from gasjax.runtime.batching import map_rows
from gasjax.runtime.memory import check_memory, get_host_memory

# The copies of the table that a fit holds at its peak.
TABLE_COPIES = 6

type LogWrapper = Callable[["AbstractCalibrator"], "AbstractCalibrator"]


class AbstractCalibrator[Fitted: AbstractFittedCalibrator](HashableModule):
    """Settings for a calibration. Subclasses define `fit_samples` and `rows_needed`."""

    @abc.abstractmethod
    def fit_samples(self, samples: Samples, key: Key) -> Fitted:
        """Implement the fit as a pure function that JAX can trace. Call it through `fit`.

        Args:
            samples: The calibration data. A row of weight 0 must not affect the result.
            key: The seed of any random starts.

        Returns:
            The fitted calibrator.
        """

    @abc.abstractmethod
    def rows_needed(self, samples: Samples) -> int:
        """Count the rows that a fit needs.

        Args:
            samples: Samples with the gases, channels and conditions of the calibration.

        Returns:
            The fewest rows that determine a fit and its error.
        """

    def __repr__(self) -> str:
        return format_call(self)

    def fit(self, samples: Samples, *, key: PRNGKeyArray | None = None) -> Fitted:
        """Fit the calibrator. It works under `jit`, `vmap` and `grad`.

        Args:
            samples: The calibration data.
            key: The seed of any random starts. By default, `jax.random.key(0)`.

        Returns:
            The fitted calibrator. Its `status` flags any problem with the values.

        Raises:
            InputError: If the shape of `samples` is outside the method's limits, or the fit would
                need more memory than the process may use.
        """
        check_memory(self.estimate_memory(samples), get_host_memory())
        return run_fit(type(self).fit_samples, self, samples, key, self.supports_numpy)

    def fit_and_estimate(
        self, train: Samples, test: Samples, *, key: PRNGKeyArray | None = None
    ) -> Float[Array, "row gas"]:
        """Fit and predict. Under `jax.jit`, no work is spent on intervals.

        Args:
            train: The calibration data.
            test: The readings and conditions to estimate.
            key: The seed of any random starts.

        Returns:
            The concentrations for `test`, of shape (row, gas).
        """
        fitted = self.fit(train, key=key)
        readings = jax.tree.map(jnp.asarray, (test.responses, test.conditions))
        return map_rows(fitted.estimate, *readings, heavy=fitted.heavy).value

    @property
    def supports_numpy(self) -> bool:
        """Whether `fit_samples` also takes NumPy arrays, and compiles its own JAX steps."""
        return False

    # The table interface asks a calibrator the following, and never looks at its class.

    def describe(self) -> str:
        # The name in summaries and messages, such as Tuned(Regress(SVR)).
        return _describe_nesting(self)

    @property
    def has_equation(self) -> bool:
        # Whether it inverts a given equation in c, as opposed to a regressor.
        return False

    @property
    def has_fixed_channels(self) -> bool:
        # Whether it needs every named sensor, even a constant one.
        return False

    @property
    def log_scale(self) -> bool | None:
        # The calibrator's own default for the option `log`.
        return None

    def with_log_scale(self, log: bool, wrap: LogWrapper) -> "AbstractCalibrator":
        return wrap(self) if log else self

    def with_temperature(self, temperature: Any) -> Self | None:
        # None means that no part of the calibrator treats a condition as a temperature.
        return None

    def find_usable_rows(self, samples: Samples) -> Bool[np.ndarray, " row"]:
        return find_complete_rows(samples, direct=True) | find_complete_rows(samples, direct=False)

    def check_columns(
        self, targets: tuple[str, ...], sensors: tuple[str, ...], conditions: tuple[str, ...]
    ) -> None:
        pass

    def check_samples(self, samples: Samples, context: FitContext) -> None:
        # Raises InputError if the values of the usable rows do not suit the method.
        pass

    def estimate_memory(self, samples: Samples) -> int:
        # The bytes of one fit, from the shapes alone.
        cell_count = samples.concentrations.size + samples.responses.size
        return 1 + 8 * TABLE_COPIES * (cell_count + len(samples.conditions) * len(samples.weights))

    def cross_fit(self, samples: Samples, context: FitContext) -> CrossFit[Fitted]:
        fits = map_folds(
            lambda train: self.fit_fold(train, context.key), samples, self.estimate_memory(samples)
        )
        return self.combine_folds(fits, samples)

    def fit_fold(self, train: Samples, key: Key) -> Any:
        # What `combine_folds` needs of one fold. By default, that is the whole fit.
        return fit_calibrator(self, train, key)

    def combine_folds(self, fits: list[Any], samples: Samples) -> CrossFit[Fitted]:
        return CrossFit(fits[-1], estimate_trials(fits, samples), is_conformal=False)


class AbstractWrapper[Fitted: AbstractFittedCalibrator](AbstractCalibrator[Fitted]):
    """A calibrator that delegates to `calibrator` whatever it does not override."""

    calibrator: eqx.AbstractVar[AbstractCalibrator]

    def __check_init__(self) -> None:
        if not isinstance(self.calibrator, AbstractCalibrator):
            raise InputError(
                f"{type(self).__name__} takes a calibrator, such as Regress(regressor) or "
                f"Invert(law), not {type(self.calibrator).__name__}."
            )

    def rows_needed(self, samples: Samples) -> int:
        return self.calibrator.rows_needed(samples)

    @property
    def supports_numpy(self) -> bool:
        return True

    @property
    def has_equation(self) -> bool:
        return self.calibrator.has_equation

    @property
    def has_fixed_channels(self) -> bool:
        return self.calibrator.has_fixed_channels

    def with_temperature(self, temperature: Any) -> Self | None:
        inner = self.calibrator.with_temperature(temperature)
        return None if inner is None else replace(self, calibrator=inner)

    def find_usable_rows(self, samples: Samples) -> Bool[np.ndarray, " row"]:
        return self.calibrator.find_usable_rows(samples)

    def check_columns(
        self, targets: tuple[str, ...], sensors: tuple[str, ...], conditions: tuple[str, ...]
    ) -> None:
        self.calibrator.check_columns(targets, sensors, conditions)

    def check_samples(self, samples: Samples, context: FitContext) -> None:
        self.calibrator.check_samples(samples, context)

    def estimate_memory(self, samples: Samples) -> int:
        return self.calibrator.estimate_memory(samples)


def _describe_nesting(spec: object) -> str:
    parts = (getattr(spec, name, None) for name in ("calibrator", "model", "regressor"))
    inner = next(filter(None, parts), None)
    return type(spec).__name__ + (f"({_describe_nesting(inner)})" if inner else "")


def fit_calibrator[Fitted: AbstractFittedCalibrator](
    calibrator: AbstractCalibrator[Fitted], samples: Samples, key: Key
) -> Fitted:
    """The fit inside another step: in NumPy where possible, and otherwise padded and compiled."""
    if calibrator.supports_numpy:
        return calibrator.fit_samples(samples, key)
    return call_fit_kernel(type(calibrator).fit_samples, calibrator, samples, key, ())


def find_complete_rows(samples: Samples, direct: bool) -> Bool[np.ndarray, " row"]:
    """The rows with all inputs and any output. The readings are the inputs if `direct`."""
    c, y = np.isfinite(samples.concentrations), np.isfinite(samples.responses)
    inputs, outputs = (y, c) if direct else (c, y)
    is_complete = inputs.all(axis=1) & outputs.any(axis=1)
    for column in samples.conditions.values():
        is_complete &= np.isfinite(column)
    return is_complete
