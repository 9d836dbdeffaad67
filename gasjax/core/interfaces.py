"""The protocols of forward models and regressors."""

import abc
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from gasjax.core.fitting import Key, call_fit_kernel, run_fit
from gasjax.core.module import HashableModule
from gasjax.core.printing import format_call
from gasjax.core.samples import Rows
from gasjax.numerics.arrays import Conditions, replace_zeros, stack_inputs
from gasjax.numerics.backend import AnyArray


class Reported(NamedTuple):
    """A fitted quantity for the summary. `per` names, or lists, what a second axis runs over."""

    value: Shaped[AnyArray, "output ..."]
    error: Float[AnyArray, "output ..."] | None = None
    per: str | tuple[str, ...] | None = None


class AbstractForwardModel(HashableModule):
    """A map from concentrations and conditions to all channels. Subclasses define `response`."""

    @abc.abstractmethod
    def response(self, c: Float[Array, " unknown"], conditions: Conditions) -> Array:
        """Compute the noise-free reading.

        Args:
            c: The concentrations, then any `own_unknowns`.
            conditions: The value of each condition.

        Returns:
            The reading, of shape (channel,).
        """

    @property
    def own_unknowns(self) -> Float[AnyArray, " own"]:
        """Starting values of nuisance parameters that are solved for each reading, as a baseline.

        `response` finds them in `c`, after the concentrations.
        """
        return np.zeros(0)

    @property
    def heavy(self) -> bool:
        """Whether one response keeps a core busy. Readings are then solved singly."""
        return False

    @property
    def straight(self) -> bool:
        """Whether the response is exactly linear in the unknowns, so that one step solves it."""
        return False

    @property
    def supports_numpy(self) -> bool:
        """Whether the model is `straight` and its methods also take rows of NumPy arrays."""
        return False

    def channels(self, gases: int, conditions: tuple[str, ...]) -> int:
        """Count the channels.

        Args:
            gases: The number of gases.
            conditions: The names of the conditions.

        Returns:
            The length of a response.
        """
        c, values = np.ones(gases + len(self.own_unknowns)), dict.fromkeys(conditions, 1.0)
        return len(jax.eval_shape(lambda c, values: self.response(c, values), c, values))

    def check_columns(
        self, targets: tuple[str, ...], sensors: tuple[str, ...], conditions: tuple[str, ...]
    ) -> None:
        """Check that a table's columns fit this model. By default, any do.

        Args:
            targets: The names of the concentration columns.
            sensors: The names of the reading columns.
            conditions: The names of the condition columns.

        Raises:
            InputError: If they do not.
        """

    def leverage(self, c: Float[Array, " unknown"], conditions: Conditions) -> Array:
        """Compute the variance of `response` that comes from fitting. By default, 0.

        Args:
            c: The concentrations, then any `own_unknowns`.
            conditions: The value of each condition.

        Returns:
            The variance in units of each channel's noise variance, of shape (channel,).
        """
        return jnp.zeros_like(self.response(c, conditions))

    def fit_covariance(
        self, c: Float[Array, "point unknown"], conditions: dict[str, Float[Array, " point"]]
    ) -> Float[Array, "channel point point"]:
        """Compute the covariance of the fit between points, whose diagonal is `leverage`.

        By default, the correlation is a Gaussian that decays over half of the points' range.

        Args:
            c: The unknowns at each point.
            conditions: The values of each condition at the points.

        Returns:
            The covariances, of shape (channel, point, point).
        """
        roots = jnp.sqrt(jax.vmap(self.leverage)(c, conditions)).T
        x = stack_inputs(c, conditions)
        x /= jax.lax.stop_gradient(replace_zeros(jnp.ptp(x, axis=0, keepdims=True)))
        correlation = jnp.exp(-8 * jnp.sum((x[:, None] - x[None]) ** 2, axis=-1))
        return roots[:, :, None] * correlation[None] * roots[:, None]

    def linearize(
        self, c: Float[Array, " unknown"], conditions: Conditions
    ) -> tuple[Float[Array, " channel"], list[Float[Array, " channel"]]]:
        """Compute the response and the slopes that an inversion follows. By default, by autodiff.

        Args:
            c: The concentrations, then any `own_unknowns`.
            conditions: The value of each condition.

        Returns:
            The response, and a list with its derivative in each unknown.
        """
        response, derivative = jax.linearize(lambda c: self.response(c, conditions), c)
        return response, [derivative(axis) for axis in np.eye(len(c))]

    def report_parameters(self, noise: Float[AnyArray, " channel"]) -> dict[str, Reported]:
        """List the parameters for the summary.

        Args:
            noise: The standard deviation of each channel's noise.

        Returns:
            Each parameter by name, with a row for each channel.
        """
        return {}


class AbstractFittedRegressor(HashableModule):
    """A fitted map from `x` to `y`.

    If the class sets `supports_numpy`, then `predict` and `doubt` also take rows of NumPy arrays.
    """

    supports_numpy: ClassVar[bool] = False

    @abc.abstractmethod
    def predict(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        """Predict one row.

        Args:
            x: The inputs, of shape (input,).

        Returns:
            The outputs, of shape (output,).
        """

    @abc.abstractmethod
    def leverage(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        """Compute the variance of `predict` that comes from fitting.

        Args:
            x: The inputs, of shape (input,).

        Returns:
            The variance in units of each output's noise variance.
        """

    @abc.abstractmethod
    def report_parameters(self) -> dict[str, Reported]:
        """List what the fit selected, for the summary.

        Returns:
            Each quantity by name, with a row for each output.
        """

    @property
    def status(self) -> Int[AnyArray, ""]:
        """The `Status` flags of a fit whose solver did not converge."""
        return np.int32(0)

    def doubt(self, x: Float[Array, " input"]) -> Float[Array, " output"] | float:
        """Compute the predictive variance in excess of that at the training rows. By default, 0.

        Args:
            x: The inputs, of shape (input,).

        Returns:
            The excess variance of each output.
        """
        return 0.0

    def tangent(
        self, x: Float[Array, " input"], step: Float[Array, " input"]
    ) -> Float[Array, " output"]:
        """Extrapolate linearly.

        Args:
            x: The point at which `predict` is linearized.
            step: The offset from `x`.

        Returns:
            The value of the tangent plane at `x + step`.
        """
        return jnp.add(*jax.jvp(self.predict, (x,), (step,)))

    def local_slope(self, x: Float[Array, " input"]) -> Float[Array, "input output"]:
        """Estimate the slope. By default, it is the derivative of `predict`.

        Args:
            x: The inputs, of shape (input,).

        Returns:
            The slopes, of shape (input, output).
        """
        return jax.jacfwd(self.predict)(x).T

    def for_inversion(self, local_slope: bool = False) -> "AbstractFittedRegressor":
        """Convert to the form that is fastest to call many times inside the training range.

        Args:
            local_slope: Whether the result must support `local_slope`.

        Returns:
            An equivalent regressor; by default, this one.
        """
        return self


class AbstractRegressor(HashableModule):
    """Settings for a map from `x` to `y`, which may run in either direction of a calibration.

    Subclasses define `fit_rows` and `rows_needed`. If the class sets `supports_numpy`, `fit_rows`
    gets NumPy arrays outside JAX transformations, and nothing is compiled.
    """

    supports_numpy: ClassVar[bool] = False

    def __repr__(self) -> str:
        return format_call(self)

    @property
    def levels_needed(self) -> int:
        """The least number of distinct values of `y`. With fewer, a fit may learn them as steps."""
        return 2

    @property
    def row_thresholds(self) -> tuple[int, ...]:
        """The row counts above which `fit_rows` changes its algorithm. Padding crosses none."""
        return ()

    @property
    def working_columns(self) -> int:
        """The float64 values that a fit holds for each row, beyond copies of the table."""
        return 0

    def for_screening(self) -> Self:
        # A cheaper variant, whose held-out errors still rank the candidates of a search.
        return self

    @abc.abstractmethod
    def fit_rows(self, rows: Rows, key: PRNGKeyArray) -> AbstractFittedRegressor:
        """Implement the fit as a pure function that JAX can trace. Call it through `fit`.

        Args:
            rows: The training data. A row of weight 0 must not affect the result.
            key: The seed of any random starts.

        Returns:
            The fitted regressor.
        """

    @abc.abstractmethod
    def rows_needed(self, inputs: int) -> int:
        """Count the rows that a fit needs.

        Args:
            inputs: The number of inputs.

        Returns:
            The fewest rows that determine a fit and its error.
        """

    def fit(self, rows: Rows, *, key: PRNGKeyArray | None = None) -> AbstractFittedRegressor:
        """Fit the regressor.

        Args:
            rows: The training data.
            key: The seed of any random starts. By default, `jax.random.key(0)`.

        Returns:
            The fitted regressor.

        Raises:
            InputError: If the shape of `rows` is outside the regressor's limits.
        """
        return run_fit(type(self).fit_rows, self, rows, key, self.supports_numpy)


def fit_regressor(regressor: AbstractRegressor, rows: Rows, key: Key) -> AbstractFittedRegressor:
    """The fit inside a calibrator: in NumPy where possible, and otherwise padded and compiled."""
    if regressor.supports_numpy:
        return regressor.fit_rows(rows, key)
    return call_fit_kernel(type(regressor).fit_rows, regressor, rows, key, regressor.row_thresholds)
