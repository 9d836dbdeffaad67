"""Reasons to refuse a table, each with its message."""

import collections

import numpy as np
import pandas as pd
from jaxtyping import Float

from gasjax.api.predictions import get_output_columns
from gasjax.errors import InputError, format_names
from gasjax.io.columns import get_column, locate_cell
from gasjax.io.sentinels import describe_sentinel, find_sentinel

# Squares and their sums stay finite.
MAX_MAGNITUDE = 1e100

type Cells = Float[np.ndarray, "row column"]


def check_roles(
    targets: tuple[str, ...], sensors: tuple[str, ...], conditions: tuple[str, ...]
) -> None:
    if not targets or not sensors:
        raise InputError(
            f"Name at least one target and one sensor, not targets={list(targets)} and "
            f"sensors={list(sensors)}."
        )
    for name, count in collections.Counter((*targets, *sensors, *conditions)).items():
        if count > 1:
            raise InputError(
                f"Column {name!r} is named twice among targets, sensors and conditions."
            )
    for name, count in collections.Counter(get_output_columns(targets)).items():
        if count > 1:
            raise InputError(f"The predictions need the column name {name!r}. Rename that target.")


def check_values(cells: Cells, names: tuple[str, ...], table: pd.DataFrame) -> None:
    """Refuse infinite values, empty columns and undeclared missing-value markers."""
    for name, column in zip(names, cells.T, strict=True):
        if (is_too_large := abs(column) > MAX_MAGNITUDE).any():
            location, cell = locate_cell(get_column(table, name), is_too_large)
            is_infinite = np.isinf(column[is_too_large][0])
            size = "infinite" if is_infinite else f"{cell}, past the limit {MAX_MAGNITUDE}"
            raise InputError(f"{location} is {size}. Correct it, or leave the cell empty.")
        if len(column) and np.isnan(column).all():
            raise InputError(f"Column {name!r} is empty.")
        if table.attrs.get("missing") != [] and (marker := find_sentinel(column)) is not None:
            raise InputError(
                f"{describe_sentinel(get_column(table, name), column, marker)} Empty those cells, "
                f"as with table.replace({marker:g}, np.nan), or keep them with "
                'table.attrs["missing"] = [].'
            )


def check_column_counts(cells: Cells, names: tuple[str, ...], min_rows: int, method: str) -> None:
    for name, count in zip(names, np.isfinite(cells).sum(axis=0), strict=True):
        if count < min_rows:
            raise InputError(
                f"Too few rows in column {name!r}: {method} needs {min_rows}, and it has {count}."
            )


def check_variation(role: str, cells: Cells, names: tuple[str, ...]) -> None:
    for name, column in zip(names, cells.T, strict=True):
        if (lowest := np.nanmin(column)) == np.nanmax(column):
            raise InputError(
                f"{role} {name!r} is constant ({lowest:g}) in the usable rows, so its effect "
                "cannot be learned."
            )


def check_sensor_count(sensor_count: int, gas_count: int, constant_sensors: list[str]) -> None:
    if sensor_count < gas_count:
        detail = f" These never change, and do not count: {format_names(constant_sensors)}."
        raise InputError(
            f"There are fewer sensors ({sensor_count}) than gases ({gas_count}), so a reading "
            f"cannot tell the gases apart.{detail if constant_sensors else ''}"
        )
