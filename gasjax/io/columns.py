"""Named columns of a DataFrame as checked arrays."""

import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api import types

from gasjax.errors import InputError, format_names
from gasjax.io.names import (
    Name,
    Names,
    as_names,
    expand_selectors,
    find_column_indices,
    normalize_name,
    parse_number,
)

type Table = pd.DataFrame | pd.Series | np.ndarray | Mapping


def resolve_roles(
    table: pd.DataFrame,
    targets: Names,
    sensors: Names,
    conditions: Names,
    others: Iterable[Name | None] = (),
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Expand the targets, sensors and conditions. Sensors come last, so `*` means all others."""
    labels, taken = _get_labels(table), [str(name) for name in others if name is not None]
    targets, sensors, conditions = as_names(targets), as_names(sensors), as_names(conditions)
    targets = expand_selectors(targets, labels, (*taken, *sensors, *conditions))
    conditions = expand_selectors(conditions, labels, (*taken, *sensors, *targets))
    return targets, expand_selectors(sensors, labels, (*taken, *targets, *conditions)), conditions


def locate_cell(cells: pd.Series, mask: np.ndarray | pd.Series) -> tuple[str, object]:
    """Return the column and row of the first cell in the mask `mask`, and its value."""
    first = int(np.argmax(np.asarray(mask)))
    unit = "line" if cells.index.name == "line" else "row"
    return f"Column {str(cells.name)!r}, {unit} {cells.index[first]}", cells.iloc[first]


def get_column(table: Table, name: Name) -> pd.Series:
    table = as_table(table)
    return table.iloc[:, _find_indices(table, [str(name)])[0]]


def extract_numbers(table: Table, names: Sequence[str]) -> Float[np.ndarray, "row column"]:
    """Return the columns as floats, with NaN for empty cells. Text raises an InputError."""
    table = as_table(table)
    selected = table.iloc[:, _find_indices(table, names)]
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in set(selected.dtypes)):
        return selected.to_numpy(float)  # one conversion, for spectra with many columns
    return np.column_stack([_convert_to_floats(cells) for _, cells in selected.items()])


def as_table(table: Table, names: Sequence[str] = ()) -> pd.DataFrame:
    """Convert to a DataFrame. An array's columns are numbered, or else are `names` in order."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, pd.Series):
        return table.to_frame() if str(table.name) in names else table.to_frame().T.infer_objects()
    if isinstance(table, str | os.PathLike) or not isinstance(table, Iterable):
        raise InputError(
            f"Expected a DataFrame or an array, not {type(table).__name__}. gasjax.read_table "
            "reads a file."
        )
    try:
        if isinstance(table, Mapping):
            return pd.DataFrame(table if any(map(np.ndim, table.values())) else [table])
        is_single_row = (
            np.ndim(table) == 1 and len(names) > 1 and np.asarray(table).dtype.kind in "fiu"
        )
        cells = np.asanyarray(table)
        frame = pd.DataFrame(cells[None] if is_single_row else cells)
    except ValueError as error:
        raise InputError(f"The table is not made of rows and columns. {error}") from None
    if cells.dtype.names or set(names) <= set(_get_labels(frame)):
        return frame
    if frame.shape[1] != len(names):
        raise InputError(
            f"The array needs the columns {format_names(names)}, and has {frame.shape[1]}."
        )
    if all(map(str.isdecimal, names)) and list(names) != sorted(names, key=int):
        raise InputError(
            f"The model reads the columns {format_names(names)}, and which of these "
            f"{len(names)} they are is ambiguous. Give the array the same columns as in the "
            "calibration."
        )
    return frame.set_axis(list(names), axis=1)


def _get_labels(table: pd.DataFrame) -> list[str]:
    return [str(label) for label in table.columns.tolist()]


def _find_indices(table: pd.DataFrame, names: Sequence[str]) -> list[int]:
    return find_column_indices(
        _get_labels(table), names, lambda n: n if parse_number(n) is None else normalize_name(n)
    )


def _convert_to_floats(cells: pd.Series) -> Float[np.ndarray, " row"]:
    if cells.dtype.kind in "mMc":
        raise InputError(f"Column {str(cells.name)!r} holds {cells.dtype} values, not numbers.")
    if not types.is_numeric_dtype(cells):
        text = cells.astype("str").str.strip()
        values = pd.to_numeric(text, errors="coerce")
        is_text = values.isna() & cells.notna() & (text != "")
        if is_text.any():
            raise InputError(describe_text_cell(cells, is_text))
        cells = values
    return cells.to_numpy(dtype=float, na_value=np.nan)


def describe_text_cell(cells: pd.Series, mask: pd.Series) -> str:
    location, cell = locate_cell(cells, mask)
    return (
        f"{location}: {str(cell)[:40]!r} is text, not a number. Correct it or, if it marks a "
        "missing value, declare it (missing=[...] in read_table, or --missing)."
    )


def require_filled(cells: pd.Series, role: str) -> pd.Series:
    if cells.isna().any():
        raise InputError(
            f"{locate_cell(cells, cells.isna())[0]} is empty, and every row needs its {role}."
        )
    return cells
