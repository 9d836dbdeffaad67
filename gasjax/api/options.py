"""The names that `method` accepts, and the options that change a method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gasjax.calibrators.log_scale import LogScale
from gasjax.core.calibrator import AbstractCalibrator
from gasjax.errors import InputError, check_choice
from gasjax.laws.temperature import Temperature, is_temperature
from gasjax.selection.auto import Auto
from gasjax.selection.methods import NAMED_METHODS

METHODS: dict[str, Callable[[], AbstractCalibrator]] = NAMED_METHODS | {"auto": Auto}
# These methods are put on a log scale if the targets span decades.
LOG_SCALE_METHODS = ("svr", "auto")


class Method(NamedTuple):
    calibrator: AbstractCalibrator
    name: str


def resolve_method(
    method: str | AbstractCalibrator, temperature: Temperature | None = None, strict: bool = True
) -> Method:
    """The calibrator with its temperature. If `strict`, one that has none refuses the option."""
    if isinstance(method, str):
        check_choice("method", method, tuple(METHODS))
        calibrator, name = METHODS[method](), method
    elif isinstance(method, AbstractCalibrator):
        calibrator, name = method, method.describe()
    else:
        raise InputError(
            "method must be a name or a calibrator, such as Invert(law) or Regress(regressor), "
            f"not {type(method).__name__}."
        )
    if temperature is None:
        return Method(calibrator, name)
    if not is_temperature(temperature):
        raise InputError(
            f'temperature must be like gasjax.Temperature("T", "kelvin"), not {temperature!r}.'
        )
    if (configured := calibrator.with_temperature(temperature)) is None and strict:
        raise InputError(
            f"{name} treats all conditions alike, in any unit. Leave out the temperature option."
        )
    return Method(configured or calibrator, name)


def apply_log_option(
    method: Method, log: bool | None, concentrations: Float[np.ndarray, "row gas"]
) -> AbstractCalibrator:
    """The calibrator, with or without a log scale."""
    log = method.calibrator.log_scale if log is None else log
    if log is None and method.name in LOG_SCALE_METHODS and np.nanmin(concentrations) > 0:
        # Low standards would vanish in an absolute ε or error. Evenly spaced ones have
        # quartiles in the ratio 3, and a mean equal to their median.
        lower, median, upper = np.nanquantile(concentrations, [0.25, 0.5, 0.75], axis=0)
        is_skewed = np.nanmean(concentrations, axis=0) >= 2 * median
        log = bool(np.all((upper >= 5 * lower) & is_skewed))
    return method.calibrator if log is None else method.calibrator.with_log_scale(log, LogScale)
