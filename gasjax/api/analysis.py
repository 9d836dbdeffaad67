"""The methods of `Model` for detection limits, sensitivities and experimental design."""

from collections.abc import Mapping
from typing import Protocol

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from gasjax.analysis import information
from gasjax.analysis import limits as detection
from gasjax.calibrators.inversion import FittedInvert
from gasjax.core.estimate import Status
from gasjax.core.fitted import AbstractFittedCalibrator
from gasjax.errors import InputError, check_count, check_positive
from gasjax.io.names import describe_missing_column
from gasjax.runtime.precision import in_float64
from gasjax.storage.record import Record

MAX_MIXTURES = 100

type OperatingPoint = Mapping[str, float] | None


class AnalyzableModel(Protocol):
    """The attributes of `Model` that the functions of this module read."""

    @property
    def fitted(self) -> AbstractFittedCalibrator: ...
    @property
    def targets(self) -> tuple[str, ...]: ...
    @property
    def sensors(self) -> tuple[str, ...]: ...
    @property
    def conditions(self) -> tuple[str, ...]: ...
    @property
    def record(self) -> Record: ...


@in_float64
def limits(
    model: AnalyzableModel,
    alpha: float = 0.05,
    beta: float | None = None,
    k: float = 3.0,
    at: OperatingPoint = None,
) -> pd.DataFrame:
    """Compute the decision, detection and quantification limits for one reading (DIN 32645).

    Args:
        alpha: The probability of a false positive, in (0, 0.5).
        beta: The probability of a false negative, in (0, 0.5). By default, `alpha`.
        k: The inverse of the relative uncertainty at the quantification limit.
        at: Values of targets and conditions, by name. By default the other gases are 0 and the
            conditions are at mid-range.

    Returns:
        A row for each target, with `decision`, `detection` and `quantification` in the target's
        unit, and the `status` of a blank. A limit above the calibrated range, or far below it, is
        NaN.

    Raises:
        InputError: If an argument is out of range, `at` has an unknown name, or a custom calibrator
            does not implement `estimate_mixture`.
    """
    beta = alpha if beta is None else beta
    check_positive(alpha=alpha, beta=beta, k=k)
    if max(alpha, beta) >= 0.5:
        raise InputError(
            f"The error probabilities alpha={alpha} and beta={beta} must be below 0.5."
        )
    background, conditions = resolve_operating_point(
        model, dict.fromkeys(model.targets, 0.0) | dict(at or {})
    )
    ranges = model.record.ranges[: len(model.targets)]
    results = detection.compute_limits(model.fitted, background, ranges, conditions, alpha, beta, k)
    table = pd.DataFrame(results._asdict(), list(model.targets))
    return table.assign(status=[Status(int(code)).words for code in results.status])


@in_float64
def cross_sensitivities(
    model: AnalyzableModel, at: OperatingPoint = None, relative: bool = False
) -> pd.DataFrame:
    """Compute ∂ reading / ∂ concentration for each sensor and target.

    Args:
        at: Values of targets and conditions, by name. The others are at mid-range.
        relative: Multiply each slope by the target's calibrated range, and divide it by the
            standard deviation of the sensor's noise.

    Returns:
        A row for each sensor and a column for each target.

    Raises:
        InputError: If there is no forward model, or `at` has an unknown name.
    """
    c, conditions = resolve_operating_point(model, at)
    fitted = get_forward_fit(model)
    (slopes,), (noise,) = information.compute_sensitivities(fitted, c[None], conditions)
    scale = np.asarray(fitted.limits.span) / noise[:, None] if relative else 1.0
    return pd.DataFrame(scale * slopes[:, : len(c)], list(model.sensors), list(model.targets))


@in_float64
def best_errors(model: AnalyzableModel, points: int = 5, at: OperatingPoint = None) -> pd.DataFrame:
    """Compute the Cramér-Rao bound across each target's calibrated range.

    The bound is the minimum standard error of an unbiased estimate from one reading.

    Args:
        points: The number of evenly spaced concentrations of each target.
        at: Values of the other targets and of conditions, by name. By default, mid-range.

    Returns:
        The columns `target`, `concentration` and `error`, in the target's unit.

    Raises:
        InputError: If there is no forward model, `points` is below 1, or `at` has an unknown name.
    """
    check_count("points", points)
    c, conditions = resolve_operating_point(model, at)
    gas_indices = np.repeat(range(len(c)), points)
    lowest, highest = model.record.ranges[: len(c)].T
    levels = np.linspace(lowest, highest, points).T.ravel()
    mixtures = np.where(np.arange(len(c)) == gas_indices[:, None], levels[:, None], c)
    bounds = information.compute_cramer_rao_bounds(get_forward_fit(model), mixtures, conditions)
    errors = bounds[np.arange(len(gas_indices)), gas_indices]
    return pd.DataFrame(
        {"target": np.array(model.targets)[gas_indices], "concentration": levels, "error": errors}
    )


@in_float64
def best_sensors(model: AnalyzableModel, count: int, at: OperatingPoint = None) -> pd.DataFrame:
    """Select the subset of sensors with the lowest mean Cramér-Rao bound.

    Args:
        count: The number of sensors to keep, at least one for each unknown.
        at: Values of conditions, by name. By default, mid-range.

    Returns:
        The rows `kept` and `all`, with the list of `sensors` and, for each target, the RMS of the
        bound over the calibrated range.

    Raises:
        InputError: If there is no forward model, `count` is out of range, or `at` has an unknown
            name.
    """
    fitted, conditions = get_forward_fit(model), resolve_operating_point(model, at)[1]
    check_count("count", count, minimum=len(model.targets) + len(fitted.model.own_unknowns))
    if count > len(model.sensors):
        raise InputError(f"count={count} exceeds the number of sensors, {len(model.sensors)}.")
    results = [
        information.select_sensors(fitted, n, conditions) for n in (count, len(model.sensors))
    ]
    table = pd.DataFrame([errors for _, errors in results], ["kept", "all"], list(model.targets))
    sensors = [[model.sensors[i] for i in kept] for kept, _ in results]
    table.insert(0, "sensors", pd.Series(sensors, table.index), allow_duplicates=True)
    return table


@in_float64
def next_mixtures(model: AnalyzableModel, count: int, seed: int = 0) -> pd.DataFrame:
    """Design the calibration mixtures that add the most information to the fit (D-optimality).

    Args:
        count: The number of mixtures, from 1 to 100.
        seed: The seed of the random starting points.

    Returns:
        A row for each mixture, with its targets and conditions inside the calibrated range.

    Raises:
        InputError: If there is no forward model or no calibration, or `count` is out of range.
    """
    from gasjax.analysis import design  # optax is slow to import

    check_count("count", count)
    if count > MAX_MIXTURES:
        raise InputError(f"count={count} exceeds the maximum of {MAX_MIXTURES} mixtures.")
    if not model.record.row_count:
        raise InputError(
            "next_mixtures needs a calibrated model, and this one has no calibration rows."
        )
    points = np.asarray(design.design_mixtures(get_forward_fit(model), count, jax.random.key(seed)))
    names = [*model.targets, *model.conditions]
    table = pd.DataFrame(points, columns=[*model.targets, *sorted(model.conditions)])
    return table[names].sort_values(names, ignore_index=True)


def get_forward_fit(model: AnalyzableModel) -> FittedInvert:
    if (fitted := model.fitted.forward) is None:
        raise InputError(
            f"This needs a model of the response, and method={model.record.method!r} has none. "
            "Calibrate with a method such as linear, power-law or local-linear."
        )
    return fitted


def resolve_operating_point(
    model: AnalyzableModel, at: OperatingPoint
) -> tuple[Float[np.ndarray, " gas"], dict]:
    """The concentrations and the conditions: the values in `at`, and mid-range for the others."""
    values = dict(
        zip((*model.targets, *model.conditions), model.record.ranges.mean(axis=1), strict=True)
    )
    for name, value in (at or {}).items():
        if name not in values:
            raise InputError(describe_missing_column(name, list(values)))
        values[name] = np.float64(value)
    c = np.array([values.pop(name) for name in model.targets])
    return c, values
