"""Prepare a recorded table for calibration."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float

from gasjax.errors import InputError, format_names
from gasjax.io.columns import extract_numbers, get_column, locate_cell, require_filled
from gasjax.io.names import Names, as_names
from gasjax.recordings import segments, set_points

READBACK_ADVICE = (
    "If a target is a measured readback, pass the commanded set point instead, or round the "
    "column to its nominal levels."
)


def prepare_recording(
    table: pd.DataFrame,
    time: str,
    targets: Names,
    sensors: Names,
    conditions: Names = (),
    *,
    settle: float,
    delays: Mapping[str, float] | None = None,
    window: float | None = None,
    relative: bool = False,
) -> pd.DataFrame:
    """Average the steady-state readings of each mixture in a continuous recording.

    A segment is a sequence of rows with the same set points. Set points that differ only by
    floating-point rounding count as equal. Durations are in the unit of `time`, or in seconds if
    that column holds datetimes or timedeltas.

    Args:
        table: The recording, in order of time.
        time: The name of the time column.
        targets: The names of the set-point columns.
        sensors: The names of the sensor columns.
        conditions: The names of further columns to average, such as a temperature.
        settle: The duration to discard after each change of mixture.
        delays: For each target, the time that its set point takes to reach the sensors.
        window: The duration of each average. By default a segment gives one row.
        relative: Divide each reading by that of the previous clean-air segment, which gives
            G / G₀ for conductances. Rows without such a segment get NaN.

    Returns:
        A row for each segment or window, with its first time, the set points, the mean of each
        sensor and condition, and the index of its `segment`.

    Raises:
        InputError: If a duration or a column is invalid, time decreases, a target fluctuates like
            a measured readback, no segment lasts `settle`, or `relative` finds no clean air.
    """
    targets, sensors, conditions = as_names(targets), as_names(sensors), as_names(conditions)
    delays = dict(delays or {})
    _check_durations(targets, settle, delays, window)
    if "segment" in (time, *targets, *sensors, *conditions):
        raise InputError("The result needs the column name 'segment'. Rename that column.")
    time_stamps = require_filled(get_column(table, time), "time")
    t = _parse_time(time_stamps)
    c = np.column_stack(
        [_extract_concentration(table, name, t, settle, delays.get(name, 0)) for name in targets]
    )

    segment_indices, elapsed = segments.find_segments(t, c)
    steady_rows = np.flatnonzero(elapsed - settle >= 0)
    if not len(steady_rows):
        raise InputError(_describe_short_segments(c, elapsed, settle))
    window_indices = (elapsed[steady_rows] - settle) // (window or np.inf)
    is_new_segment = np.diff(segment_indices[steady_rows], prepend=-1) != 0
    starts = np.flatnonzero(is_new_segment | (np.diff(window_indices, prepend=0) != 0))
    first_rows = steady_rows[starts]

    result = pd.DataFrame(c[first_rows], columns=list(targets))
    result.insert(0, time, time_stamps.iloc[first_rows].array)
    for name in (*sensors, *conditions):
        values = extract_numbers(table, [name])[steady_rows, 0]
        result[name] = segments.compute_run_means(values, starts)
    result["segment"] = np.unique(segment_indices[first_rows], return_inverse=True)[1]
    if relative:
        is_blank = (c[first_rows] == 0).all(axis=1)
        if not is_blank.any():
            raise InputError(
                "relative=True needs a baseline, and no steady segment is clean air "
                f"(0 in {format_names(targets)})."
            )
        result[list(sensors)] /= segments.compute_baselines(
            extract_numbers(result, sensors), segment_indices[first_rows], is_blank
        )
    return result


def faulty_sensors(
    table: pd.DataFrame,
    targets: Names,
    sensors: Names,
    least_explained: float = 0.3,
) -> list[str]:
    """List the sensors whose readings hardly depend on the concentrations.

    Each sensor is regressed on a linear and a square-root term for each target.

    Args:
        table: Steady-state rows. Pass training rows only.
        targets: The names of the concentration columns.
        sensors: The names of the sensor columns.
        least_explained: The minimum adjusted R² of a working sensor.

    Returns:
        The names of the sensors whose adjusted R² is below `least_explained`.

    Raises:
        InputError: If a column is missing or is not numeric.
    """
    c, sensors = extract_numbers(table, as_names(targets)), as_names(sensors)
    return [
        name
        for name, y in zip(sensors, extract_numbers(table, sensors).T, strict=True)
        if segments.compute_adjusted_r_squared(c, y) < least_explained
    ]


def _check_durations(
    targets: tuple[str, ...], settle: float, delays: dict[str, float], window: float | None
) -> None:
    if unknown := [name for name in delays if name not in targets]:
        raise InputError(f"delays has entries for {format_names(unknown)}, which are not targets.")
    durations = {"settle": settle} | {f"delays[{name!r}]": delays[name] for name in delays}
    for name, duration in durations.items():
        if not duration >= 0:
            raise InputError(f"{name}={duration} must be 0 or more.")
    if window is not None and not window > 0:
        raise InputError(f"window={window} must be above 0.")


def _parse_time(time_stamps: pd.Series) -> Float[np.ndarray, " row"]:
    if time_stamps.empty:
        raise InputError("The recording has no rows.")
    if time_stamps.dtype.kind in "mM":
        t = (time_stamps - time_stamps.iloc[0]).dt.total_seconds().to_numpy()
    else:
        t = extract_numbers(time_stamps.to_frame(), [str(time_stamps.name)])[:, 0]
    if (is_decreasing := np.diff(t, prepend=t[0]) < 0).any():
        location = locate_cell(time_stamps, is_decreasing)[0]
        raise InputError(f"{location}: time runs backwards. Sort the table.")
    return t


def _extract_concentration(
    table: pd.DataFrame, name: str, t: Float[np.ndarray, " row"], settle: float, delay: float
) -> Float[np.ndarray, " row"]:
    """The concentration of the target `name` at the sensors."""
    values = set_points.merge_rounding_errors(extract_numbers(table, [name])[:, 0])
    if (rows := set_points.find_noisy_rows(t, values, settle)) is not None:
        location = locate_cell(get_column(table, name), np.arange(len(t)) == rows.start)[0]
        raise InputError(
            f"{location}: the set point is noisy. It fluctuates between "
            f"{np.nanmin(values[rows]):.7g} and {np.nanmax(values[rows]):.7g} over "
            f"{rows.stop - rows.start} rows, and is never constant there for settle={settle:g}. "
            + READBACK_ADVICE
        )
    return set_points.apply_delay(t, values, delay) if delay else values


def _describe_short_segments(
    c: Float[np.ndarray, "row gas"], elapsed: Float[np.ndarray, " row"], settle: float
) -> str:
    is_known = np.isfinite(elapsed)
    if not is_known.any():
        return "No row has a known value of every target. Check the target columns and delays."
    known = c[is_known]
    change_count = np.count_nonzero((known[1:] != known[:-1]).any(axis=1))
    return (
        f"No mixture lasts as long as settle={settle:g}, so nothing is left. The targets change "
        f"{change_count} times in {len(known)} rows, and the longest segment lasts "
        f"{np.nanmax(elapsed):g}. {READBACK_ADVICE}"
    )
