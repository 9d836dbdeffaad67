"""Any method as a scikit-learn regressor. It needs the extra `sklearn`."""

import dataclasses
import warnings
from numbers import Integral
from typing import Any, Self

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gasjax.api.conditions import check_temperatures
from gasjax.api.job import build_generic_method, prepare_job
from gasjax.api.options import resolve_method
from gasjax.api.predictions import build_prediction_frame
from gasjax.core.calibrator import AbstractCalibrator
from gasjax.core.estimate import Estimate, Status
from gasjax.errors import InputError, check_level
from gasjax.io.columns import extract_numbers
from gasjax.io.names import Names, as_names
from gasjax.laws.temperature import Temperature
from gasjax.runtime.precision import in_float64
from gasjax.runtime.pytrees import to_numpy
from gasjax.validation.cross_validation import check_fit_status, check_suitability

FEATURE_OPTIONS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
GROUP_COLUMN = "(group)"


class GasRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A regressor whose X holds the readings and the conditions, and y the concentrations.

    A calibrator's settings are parameters too, as in `method__regressor__C`.

    Args:
        method: A name in `gasjax.METHODS`, or a calibrator.
        conditions: The columns of X that are conditions, by name or by integer position.
        temperature: As for `gasjax.calibrate`.
        log: As for `gasjax.calibrate`.
        seed: The seed of random starts.
    """

    def __init__(
        self,
        method: str | AbstractCalibrator = "auto",
        conditions: Names = (),
        *,
        temperature: Temperature | None = None,
        log: bool | None = None,
        seed: int = 0,
    ):
        self.method = method
        self.conditions = conditions
        self.temperature = temperature
        self.log = log
        self.seed = seed

    @in_float64
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Calibrate.

        Args:
            X: The readings and conditions, of shape (row, column).
            y: The concentrations, of shape (row,) or (row, gas).
            groups: A label for each row. Any validation inside the method holds out whole groups.

        Returns:
            This regressor.

        Raises:
            InputError: If the data or a parameter cannot be used.
        """
        method = resolve_method(self.method, self.temperature)
        labels = as_names(getattr(y, "columns", [getattr(y, "name", None) or "y"]))
        x, y = validate_data(
            self, X, y, multi_output=True, y_numeric=True, ensure_min_samples=3, **FEATURE_OPTIONS
        )
        features, c = self._build_table(x), np.asarray(y, float).reshape(len(x), -1)
        if len(labels) != c.shape[1] or set(labels) & set(features.columns):
            labels = tuple(f"target {gas}" for gas in range(c.shape[1]))
        group_table = None if groups is None else pd.DataFrame({GROUP_COLUMN: np.asarray(groups)})
        job = prepare_job(
            pd.concat([features, pd.DataFrame(c, columns=list(labels)), group_table], axis=1),
            (labels, "*", self._resolve_conditions(list(features.columns))),
            None,
            None if groups is None else GROUP_COLUMN,
            build_generic_method(method.name),
        )
        calibrator, context = job.bind_method(method, self.log, self.seed)
        try:
            check_suitability(calibrator, job.samples, context)
        except InputError as refusal:  # scikit-learn expects a fit to the smallest of tables
            job.notes.append(str(refusal))
        for note in job.notes:
            warnings.warn(note, stacklevel=3)
        fitted = to_numpy(calibrator.fit(job.samples, key=context.key))
        check_fit_status(Status(int(fitted.status)) & Status.NON_FINITE, method.name)
        self.fitted_, self.flat_ = fitted, np.ndim(y) == 1
        self.targets_, self.sensors_, self.conditions_ = job.targets, job.sensors, job.conditions
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Estimate the concentrations.

        Args:
            X: The readings and conditions, with the columns of `fit`.
            return_std: Whether to also return the standard errors.

        Returns:
            The concentrations in the shape of y, or a pair of them and their standard errors.
        """
        estimate = self._estimate(X, 0.95)
        value, error = (x[:, 0] if self.flat_ else x for x in (estimate.value, estimate.error))
        return (value, error) if return_std else value

    def estimate(self, X: ArrayLike, level: float = 0.95) -> pd.DataFrame:
        """Estimate the concentrations with intervals.

        Args:
            X: The readings and conditions, with the columns of `fit`.
            level: The coverage probability of the intervals, in (0, 1).

        Returns:
            Each target with its interval, and a `status`, as from `Model.predict`.
        """
        check_level(level)
        estimate = self._estimate(X, level)
        index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(estimate.status))
        return build_prediction_frame([estimate], self.targets_, index)

    @in_float64
    def _estimate(self, X: ArrayLike, level: float) -> Estimate:
        check_is_fitted(self)
        table = self._build_table(validate_data(self, X, reset=False, **FEATURE_OPTIONS))
        inputs = extract_numbers(table, self.sensors_ + self.conditions_)
        responses, values = np.split(inputs, [len(self.sensors_)], axis=1)
        conditions = dict(zip(self.conditions_, values.T, strict=True))
        check_temperatures(self.fitted_, conditions, table, calibrating=False)
        return self.fitted_.estimate_many(responses, conditions, level)

    def _build_table(self, X: Float[np.ndarray, "row column"]) -> pd.DataFrame:
        names = getattr(self, "feature_names_in_", range(X.shape[1]))
        return pd.DataFrame(X, columns=list(as_names(names)), copy=False)

    def _resolve_conditions(self, columns: list[str]) -> list[str]:
        """As in scikit-learn's ColumnTransformer, an integer is a position, also in a DataFrame."""
        names = []
        given: Any = self.conditions
        for item in [given] if isinstance(given, str | Integral) else given:
            if isinstance(item, Integral) and not -len(columns) <= int(item) < len(columns):
                raise InputError(
                    f"conditions has the position {item}; X has {len(columns)} columns."
                )
            names.append(columns[int(item)] if isinstance(item, Integral) else str(item))
        return names

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | (_list_settings(self.method, "method") if deep else {})

    def set_params(self, **params: Any) -> Self:
        nested = [name for name in params if name.startswith("method__")]
        super().set_params(**{name: params[name] for name in params if name not in nested})
        for name in sorted(nested):  # a part is replaced before its own settings are
            spec = resolve_method(self.method).calibrator
            if name not in (choices := _list_settings(spec, "method")):
                raise InputError(
                    f"{name!r} is not a setting. The choices are {', '.join(choices)}."
                )
            self.method = _replace_setting(spec, name.split("__")[1:], params[name])
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _list_settings(spec: Any, path: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if isinstance(spec, eqx.Module):
        for field in dataclasses.fields(spec):
            name, value = f"{path}__{field.name}", getattr(spec, field.name)
            settings |= {name: value} | _list_settings(value, name)
    return settings


def _replace_setting(spec: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    value = _replace_setting(getattr(spec, name), rest, value) if rest else value
    return dataclasses.replace(spec, **{name: value})
