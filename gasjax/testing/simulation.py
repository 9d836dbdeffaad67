"""The checks of a law that calibrate simulated sensors.

Each returns its result as text, or raises `InputError`.
"""

import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
import pandas as pd

from gasjax.api.calibration import calibrate
from gasjax.api.model import Model, load
from gasjax.calibrators.invert import Invert
from gasjax.core.parameters import get_declarations
from gasjax.errors import InputError
from gasjax.laws.law import AbstractLaw
from gasjax.testing.evaluation import LawEvaluation, map_points

# The standard deviation of the noise, relative to that of the sensor's readings.
RELATIVE_NOISE = 1e-6
# A simulated parameter is the law's value, multiplied or divided by up to this factor.
MAX_PERTURBATION_FACTOR = 1.6
# Tolerances, relative to a parameter's value, to the standard deviation of a sensor's readings,
# and to the range of a target.
PARAMETER_TOLERANCE = 0.05
CURVE_TOLERANCE = 0.01
CONCENTRATION_TOLERANCE = 0.01


class SimulatedCalibration(NamedTuple):
    """The true law of each sensor, their noise-free readings, and the model of the noisy ones."""

    true_laws: list[AbstractLaw]
    table: pd.DataFrame
    model: Model


def simulate_calibration(
    evaluation: LawEvaluation, law: AbstractLaw, rng: np.random.Generator
) -> SimulatedCalibration:
    """Fit `law` to 2 × gas_count − 1 simulated sensors.

    One gas gets one sensor, since a second sensor could hide that the response is not monotonic.
    """
    sensor_count = 2 * len(evaluation.targets) - 1
    true_laws = [_perturb_parameters(evaluation.law, rng) for _ in range(sensor_count)]
    readings = {
        f"sensor {index}": map_points(evaluation.compute_response, true_law, evaluation.points)
        for index, true_law in enumerate(true_laws)
    }
    if not np.isfinite([*readings.values()]).all():
        raise InputError(
            "It is not finite after its parameters change by a factor of about "
            f"{MAX_PERTURBATION_FACTOR:g}. Declare their bounds with lower= and upper=."
        )
    input_names = [*evaluation.targets, *evaluation.conditions]
    table = pd.DataFrame(evaluation.points, columns=input_names).assign(**readings)
    noisy_readings = {
        name: y + rng.normal(0, RELATIVE_NOISE * y.std(), len(y)) for name, y in readings.items()
    }
    with warnings.catch_warnings(action="ignore"):
        model = calibrate(
            table.assign(**noisy_readings),
            evaluation.targets,
            list(readings),
            evaluation.conditions,
            method=Invert(law),
        )
    return SimulatedCalibration(true_laws, table, model)


def _perturb_parameters(law: AbstractLaw, rng: np.random.Generator) -> AbstractLaw:
    """Scale each free parameter at random, by at most half its distance to a bound."""
    declarations = get_declarations(law)
    perturbed: dict = {}
    for name, value in law.get_free_parameters().items():
        declaration = declarations[name]
        # Vectors vary more: gases are identifiable only if the sensors' sensitivities differ.
        max_factor = MAX_PERTURBATION_FACTOR ** (1 if declaration.per is None else 2)
        lower, upper = ((value + bound) / 2 for bound in (declaration.lower, declaration.upper))
        factor = max_factor ** rng.uniform(-1, 1, value.shape)
        perturbed[name] = np.clip(value * factor, lower, upper)
    return law.with_parameters(perturbed)


def check_recovery(evaluation: LawEvaluation, calibration: SimulatedCalibration) -> str:
    """The fit recovers the curve and, unless a `penalty` biases them, the parameters."""
    fitted, is_penalized = calibration.model.fitted.forward, len(evaluation.law.penalty()) > 0
    deviations = calibration.table[list(calibration.model.sensors)].std().to_numpy()
    misfit = np.max(fitted.noise.deviation / deviations)
    if misfit > (tolerance := CURVE_TOLERANCE if is_penalized else 10 * RELATIVE_NOISE):
        raise InputError(
            f"The fit does not recover the simulated curve: its relative residual is {misfit:.1e}, "
            f"above {tolerance:.0e}. Define guesses, increase restarts, or declare bounds that "
            "keep the equation finite."
        )
    if is_penalized:
        return f"the curve within {misfit:.0e} of its standard deviation"
    report, errors = fitted.model.report_parameters(fitted.noise.deviation), {}
    for name, derivatives in evaluation.parameter_derivatives.items():
        if not derivatives.size:
            continue
        if not derivatives.any():
            raise InputError(
                f"The parameter {name!r} has no effect on the response at these values. Use it in "
                "the equation, or fix it."
            )
        true_values = np.stack([getattr(law, name) for law in calibration.true_laws])
        # The error of a parameter near 0 is relative to a value that changes the reading by 0.1%.
        scale = np.maximum(abs(true_values), 1e-3 * deviations.max() / abs(derivatives).max())
        absolute_errors = np.maximum(abs(report[name].value - true_values), report[name].error)
        errors[name] = np.max(absolute_errors / scale)
    if unidentified := [name for name, error in errors.items() if not error < PARAMETER_TOLERANCE]:
        raise InputError(
            f"The fit recovers the curve, but not the values of {unidentified}. If they are "
            "redundant, fix or merge them. If two solutions fit equally well, declare bounds. "
            "Otherwise, widen the ranges."
        )
    return f"parameters within {max(errors.values(), default=0):.0e} of their values"


def check_round_trip(evaluation: LawEvaluation, calibration: SimulatedCalibration) -> str:
    """The model predicts the true concentrations from the noise-free readings."""
    targets = list(evaluation.targets)
    expected = calibration.table[targets].to_numpy()
    predicted = calibration.model.predict(calibration.table)[targets].to_numpy()
    errors = np.nan_to_num(abs(predicted - expected) / evaluation.spans, nan=np.inf)
    row, gas = np.unravel_index(np.argmax(errors), errors.shape)
    if errors[row, gas] > CONCENTRATION_TOLERANCE:
        slopes = evaluation.gas_derivatives[:, gas]
        cause = "is not monotonic" if slopes.min() < 0 < slopes.max() else "is too flat there"
        raise InputError(
            f"{targets[gas]} = {expected[row, gas]:g} is predicted as {predicted[row, gas]:g}, "
            f"because the response {cause}. Narrow the range, or change the equation."
        )
    return f"concentrations within {errors.max():.0e} of their range"


def check_saving(evaluation: LawEvaluation, calibration: SimulatedCalibration) -> str:
    """The model can be saved and loaded. `load` verifies its predictions."""
    user_types = _find_user_types(evaluation.law)
    with tempfile.TemporaryDirectory() as directory:
        calibration.model.save(path := Path(directory, "model.gasjax"))
        load(path, types=user_types)
    return f"loads with types=[{', '.join(cls.__name__ for cls in user_types)}]"


def _find_user_types(law: AbstractLaw) -> list[type]:
    """The classes of `law` and of its submodules that gasjax does not define."""
    children = jax.tree.leaves(law, lambda node: isinstance(node, eqx.Module) and node is not law)
    classes = dict.fromkeys(type(node) for node in (law, *children) if isinstance(node, eqx.Module))
    return [cls for cls in classes if not cls.__module__.startswith("gasjax.")]
