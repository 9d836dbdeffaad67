"""Plots of the readings that a forward model predicts."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from matplotlib.figure import Figure

from gasjax.api.analysis import OperatingPoint, get_forward_fit, resolve_operating_point
from gasjax.api.model import Model
from gasjax.calibrators.inversion import FittedInvert
from gasjax.errors import InputError
from gasjax.io.names import Names, as_names, find_column_indices
from gasjax.numerics.distributions import compute_t_quantile
from gasjax.plot.panels import create_panels, escape_mathtext
from gasjax.runtime.batching import batch_map
from gasjax.runtime.precision import in_float64

MAX_SENSORS = 16
POINT_COUNT = 41


def response_curves(model: Model, sensors: Names = (), at: OperatingPoint = None) -> Figure:
    """Plot each sensor's response over each target's calibrated range, with 95% prediction bands.

    Args:
        model: A model with a forward model.
        sensors: The names of the sensors to plot. By default, up to 16 evenly spaced ones.
        at: Values of the targets and conditions that are held constant. By default, mid-range.

    Returns:
        A figure with one panel for each sensor and one curve for each target.

    Raises:
        InputError: If `model` has no forward model, or `sensors` or `at` has an unknown name.
    """
    default_channels = np.unique(
        np.linspace(0, len(model.sensors) - 1, MAX_SENSORS).astype(int)
    ).tolist()
    channels = find_column_indices(list(model.sensors), as_names(sensors), str) or default_channels
    figure, all_axes = create_panels(
        len(channels), 4, 3 if len(channels) > 1 else 5.5, 2.4 if len(channels) > 1 else 4
    )
    has_one_target = len(model.targets) == 1
    for target, (lowest, highest) in zip(model.targets, model.record.ranges, strict=False):
        c = np.linspace(lowest, highest, POINT_COUNT)
        x = c if has_one_target else np.linspace(0, 100, POINT_COUNT)
        readings, half_widths = _predict_readings(model, {target: c}, at)
        for axes, channel in zip(all_axes, channels, strict=True):
            y, half_width = readings[:, channel], half_widths[:, channel]
            axes.plot(x, y)
            axes.fill_between(x, y - half_width, y + half_width, alpha=0.25, linewidth=0)
            axes.set_title(escape_mathtext(model.sensors[channel]), fontsize=10)
    figure.supxlabel(
        escape_mathtext(model.targets[0]) if has_one_target else "% of the calibrated range",
        fontsize=10,
    )
    if not has_one_target:
        figure.legend(
            all_axes[0].lines,
            map(escape_mathtext, model.targets),
            loc="outside upper center",
            ncols=6,
            frameon=False,
        )
    return figure


def response_surface(
    model: Model, sensor: str, over: Iterable[str] = (), at: OperatingPoint = None
) -> Figure:
    """Plot one sensor's response over two inputs, and the half-width of its 95% prediction band.

    Args:
        model: A model with a forward model.
        sensor: The name of the sensor.
        over: The names of two targets or conditions. By default, the first two.
        at: Values of the targets and conditions that are held constant. By default, mid-range.

    Returns:
        A figure with two contour plots.

    Raises:
        InputError: If `model` has no forward model, a name is unknown, or `over` does not have two
            names.
    """
    inputs = [*model.targets, *model.conditions]
    if len(over := as_names(over) or inputs[:2]) != 2:
        raise InputError(
            f"over={list(over)} must name two targets or conditions. Use response_curves for one."
        )
    (channel,) = find_column_indices(list(model.sensors), [sensor], str)
    lowest, highest = model.record.ranges[find_column_indices(inputs, over, str)].T
    x, y = np.meshgrid(*np.linspace(lowest, highest, POINT_COUNT).T)
    surfaces = _predict_readings(model, {over[0]: x.ravel(), over[1]: y.ravel()}, at)
    figure, all_axes = create_panels(2, 2, 5, 4)
    for axes, values, title in zip(
        all_axes, surfaces, (escape_mathtext(sensor), "half-width of its 95% band"), strict=True
    ):
        figure.colorbar(axes.contourf(x, y, values[:, channel].reshape(x.shape), levels=12))
        axes.set(title=title, xlabel=escape_mathtext(over[0]), ylabel=escape_mathtext(over[1]))
    return figure


@in_float64
def _predict_readings(
    model: Model, varied: dict[str, Float[np.ndarray, " point"]], at: OperatingPoint
) -> tuple[Float[np.ndarray, "point channel"], Float[np.ndarray, "point channel"]]:
    """The readings and the half-widths of their 95% bands, for the inputs in `varied`."""
    (c, conditions), fitted = resolve_operating_point(model, at), get_forward_fit(model)
    fixed = dict(zip(model.targets, c, strict=True)) | conditions
    point_count = len(next(iter(varied.values())))
    columns = {name: varied.get(name, np.full(point_count, value)) for name, value in fixed.items()}
    mixtures = np.column_stack([columns.pop(name) for name in model.targets])
    return batch_map(_predict_reading, (mixtures, columns), fitted, heavy=fitted.heavy)


def _predict_reading(point: tuple[Array, dict], fitted: FittedInvert) -> tuple[Array, Array]:
    concentrations, conditions = point
    c = jnp.append(concentrations, fitted.model.own_unknowns)
    response = fitted.model.response(c, conditions)
    variance = fitted.variance_function.evaluate(response) + fitted.model.leverage(c, conditions)
    quantile = compute_t_quantile(0.95, fitted.noise.dof)
    return response, quantile * fitted.noise.deviation * jnp.sqrt(variance)
