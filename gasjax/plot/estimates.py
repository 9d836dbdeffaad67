"""Plots of estimates against reference values and against time."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gasjax.errors import InputError
from gasjax.io.columns import extract_numbers
from gasjax.io.names import Names, as_names
from gasjax.plot.gaps import find_gaps
from gasjax.plot.panels import create_panels, escape_mathtext


def parity(truth: pd.DataFrame, predictions: pd.DataFrame, targets: Names) -> Figure:
    """Plot estimates and their intervals against the known concentrations.

    Args:
        truth: The known concentrations, with the rows of `predictions` in the same order.
        predictions: The result of `Model.predict`, or a summary's `held_out`.
        targets: The names of the targets to plot.

    Returns:
        A figure with one panel for each target.

    Raises:
        InputError: If a column is missing, there are no rows, or the tables differ in length.
    """
    _check_row_counts(predictions, truth=truth)
    figure, all_axes = create_panels(len(targets := as_names(targets)), 3, 4.5, 4.5)
    for axes, name in zip(all_axes, targets, strict=True):
        known, label = extract_numbers(truth, [name])[:, 0], escape_mathtext(name)
        _draw_points(axes, known, _extract_estimates(predictions, name), _find_flagged(predictions))
        minimum = pd.Series(known).min()
        axes.axline((minimum, minimum), slope=1, color="0.3", linewidth=0.8)
        axes.set(xlabel=f"known {label}", ylabel=f"estimated {label}")
    return figure


def residuals(truth: pd.DataFrame, predictions: pd.DataFrame, targets: Names) -> Figure:
    """Plot the errors, estimate − known, against the concentration and against the row number.

    Args:
        truth: The known concentrations, with the rows of `predictions` in the same order.
        predictions: The result of `Model.predict`, or a summary's `held_out`.
        targets: The names of the targets to plot.

    Returns:
        A figure with two panels for each target.

    Raises:
        InputError: If a column is missing, there are no rows, or the tables differ in length.
    """
    _check_row_counts(predictions, truth=truth)
    figure, all_axes = create_panels(2 * len(targets := as_names(targets)), 2, 5, 3)
    for left_axes, right_axes, name in zip(all_axes[::2], all_axes[1::2], targets, strict=True):
        known, label = extract_numbers(truth, [name])[:, 0], escape_mathtext(name)
        errors = _extract_estimates(predictions, name) - known
        for axes, x, x_label in (
            (left_axes, known, f"known {label}"),
            (right_axes, np.arange(len(known)), "order of the rows"),
        ):
            _draw_points(axes, x, errors, _find_flagged(predictions))
            axes.axhline(0, color="0.3", linewidth=0.8)
            axes.set(xlabel=x_label, ylabel=f"error in {label}")
    return figure


def time_series(
    predictions: pd.DataFrame,
    targets: Names,
    time: pd.Series | None = None,
    truth: pd.DataFrame | None = None,
) -> Figure:
    """Plot estimates against time, with their intervals as a band.

    Lines and bands are interrupted at missing values and at gaps in time. A gap is an interval
    above 2.5 times the local median interval; irregular sampling raises that threshold. A value
    without a neighbour is drawn as a point.

    Args:
        predictions: The result of `Model.predict`.
        targets: The names of the targets to plot.
        time: The time of each row. By default, the index of `predictions`.
        truth: Known concentrations to add, with the rows of `predictions` in the same order.

    Returns:
        A figure with one panel for each target.

    Raises:
        InputError: If a column is missing, there are no rows, or the arguments differ in length.
    """
    _check_row_counts(predictions, time=time, truth=truth)
    figure, all_axes = create_panels(len(targets := as_names(targets)), 1, 10, 3)
    times = predictions.index if time is None else pd.Index(time)
    order = np.argsort(times, kind="stable")
    # matplotlib interrupts a line at NaN, so each gap gets a separator row with NaN values.
    gaps = find_gaps(times[order])
    rows = np.insert(order, gaps, order[gaps])
    is_separator = np.insert(np.zeros(len(order), bool), gaps, True)
    x, is_flagged = times[rows], _find_flagged(predictions)[rows] & ~is_separator
    for axes, name in zip(all_axes, targets, strict=True):
        estimates = _extract_estimates(predictions, name)[:, rows]
        value, low, high = np.where(is_separator, np.nan, estimates)
        axes.fill_between(x, low, high, color="C0", alpha=0.25, linewidth=0, label="interval")
        if (is_isolated := _find_isolated(value)).any():
            axes.vlines(x[is_isolated], low[is_isolated], high[is_isolated], "C0", alpha=0.25)
        _draw_line(axes, x, value, color="C0", width=1, label="estimate")
        if truth is not None:
            known = np.where(is_separator, np.nan, extract_numbers(truth, [name])[rows, 0])
            _draw_line(axes, x, known, color="0.2", width=0.8, label="known")
        if is_flagged.any():
            axes.plot(x[is_flagged], value[is_flagged], "xC3", markersize=4, label="flagged")
        axes.set(xlabel=escape_mathtext(times.name or ""), ylabel=escape_mathtext(name))
        _add_legend(axes)
    return figure


def _check_row_counts(predictions: pd.DataFrame, **others: pd.DataFrame | pd.Series | None) -> None:
    if not len(predictions):
        raise InputError(
            "predictions has no rows. The summary of a loaded model has held-out rows only if the "
            "model was saved with include_rows=True."
        )
    for name, other in others.items():
        if other is not None and len(other) != len(predictions):
            raise InputError(
                f"{name} has {len(other)} rows, but predictions has {len(predictions)}."
            )


def _extract_estimates(predictions: pd.DataFrame, name: str) -> Float[np.ndarray, "3 row"]:
    return extract_numbers(predictions, [name, f"{name}_low", f"{name}_high"]).T


def _find_flagged(predictions: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    return (predictions["status"] != "ok").to_numpy()


def _find_isolated(values: Float[np.ndarray, " row"]) -> Bool[np.ndarray, " row"]:
    """The finite values without a finite neighbour, which a line would not show."""
    is_finite = np.pad(np.isfinite(values), 1)
    return is_finite[1:-1] & ~is_finite[:-2] & ~is_finite[2:]


def _draw_line(
    axes: Axes, x: pd.Index, y: Float[np.ndarray, " row"], color: str, width: float, label: str
) -> None:
    is_isolated = _find_isolated(y)
    marker = "." if is_isolated.any() else ""
    axes.plot(
        x, y, color=color, linewidth=width, label=label, marker=marker, markevery=is_isolated, ms=4
    )


def _draw_points(
    axes: Axes,
    x: Float[np.ndarray, " row"],
    estimates: Float[np.ndarray, "3 row"],
    is_flagged: Bool[np.ndarray, " row"],
) -> None:
    value, low, high = estimates
    axes.vlines(x, low, high, color="C0", alpha=0.25, linewidth=1, label="interval")
    axes.plot(x[~is_flagged], value[~is_flagged], ".", color="C0", markersize=4, label="estimate")
    if is_flagged.any():
        axes.plot(x[is_flagged], value[is_flagged], "x", color="C3", label="flagged")
    _add_legend(axes)


def _add_legend(axes: Axes) -> None:
    axes.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
