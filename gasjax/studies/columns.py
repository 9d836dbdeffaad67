"""The dtypes of a study's result columns, and their encoding as NumPy arrays without pickle."""

import datetime
import zoneinfo
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gasjax.errors import InputError

# The nullable array type for each NumPy dtype kind.
MASKED_TYPE_BY_KIND: dict[str, Any] = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}
MASKED_ARRAY_TYPES = tuple(MASKED_TYPE_BY_KIND.values())
STORABLE_EXTENSION_DTYPES = (pd.StringDtype, pd.PeriodDtype, pd.IntervalDtype)


def normalize_column(name: str, column: pd.Series) -> pd.Series:
    """Convert `column` to a dtype that `encode_column` stores exactly, or raise InputError."""
    dtype = column.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        time_zone = _normalize_time_zone(dtype.tz)
        return column if time_zone is dtype.tz else column.dt.tz_convert(time_zone)
    if isinstance(dtype, pd.CategoricalDtype):
        categories = normalize_column(name, pd.Series(dtype.categories))
        return column.cat.rename_categories(pd.Index(categories))
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return column
    if isinstance(dtype, STORABLE_EXTENSION_DTYPES) or isinstance(column.array, MASKED_ARRAY_TYPES):
        return column
    return _infer_dtype(name, column.astype(object))


def _infer_dtype(name: str, column: pd.Series) -> pd.Series:
    value_types = set(map(type, column.dropna()))

    def has_only(expected_type: Any) -> bool:
        return all(issubclass(value_type, expected_type) for value_type in value_types)

    if value_types and has_only(str):
        return column.astype("str")
    if has_only(int | float | np.integer | np.floating | np.bool_):
        return column.where(column.notna(), np.nan).astype(float)
    if has_only(datetime.datetime):
        time_zones = {_normalize_time_zone(value.tzinfo) for value in column.dropna()}
        if None in time_zones and len(time_zones) > 1:
            raise InputError(f"The column {name!r} mixes times with and without a time zone.")
        times = pd.to_datetime(column.where(column.notna(), None), utc=None not in time_zones)
        is_single_zone = len(time_zones) == 1 and None not in time_zones
        return times.dt.tz_convert(time_zones.pop()) if is_single_zone else times
    if has_only(datetime.timedelta) or has_only(pd.Period) or has_only(pd.Interval):
        values = pd.array(column.where(column.notna(), None).tolist())
        if not isinstance(values, pd.arrays.NumpyExtensionArray):  # as it is for mixed frequencies
            return pd.Series(values, column.index)
    type_names = ", ".join(sorted(value_type.__name__ for value_type in value_types))
    raise InputError(
        f"The column {name!r} must hold times, numbers or text, one kind only; it holds: "
        f"{type_names}."
    )


def _normalize_time_zone(time_zone: datetime.tzinfo | None) -> datetime.tzinfo | None:
    """Keep an IANA zone or a fixed offset. Any other zone has no portable name and becomes UTC."""
    if time_zone is None or (isinstance(time_zone, zoneinfo.ZoneInfo) and time_zone.key):
        return time_zone
    offset = time_zone.utcoffset(None)
    return datetime.timezone(offset) if offset else datetime.UTC


def encode_column(values: Any, key: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Add a normalized Series or Index to `arrays` under `key`, and return its JSON schema."""
    dtype, array = values.dtype, values.array
    if isinstance(dtype, pd.StringDtype):
        arrays[key], strings = pd.factorize(array)
        arrays[f"{key}.strings"] = np.array(strings.tolist(), str)
        return {"encoding": "text", "dtype": str(dtype)}
    if isinstance(dtype, pd.CategoricalDtype):
        arrays[key] = array.codes
        categories = encode_column(dtype.categories, f"{key}.categories", arrays)
        return {"encoding": "categorical", "categories": categories, "ordered": bool(dtype.ordered)}
    if isinstance(dtype, pd.DatetimeTZDtype):
        arrays[key] = array.tz_convert(None).to_numpy()
        if isinstance(dtype.tz, zoneinfo.ZoneInfo):
            return {"encoding": "zoned", "zone": dtype.tz.key}
        return {"encoding": "offset", "seconds": array.tz.utcoffset(None).total_seconds()}
    if isinstance(dtype, pd.PeriodDtype):
        arrays[key] = array.asi8
        return {"encoding": "period", "dtype": str(dtype)}
    if isinstance(dtype, pd.IntervalDtype):
        left, right = (
            encode_column(normalize_column(key, pd.Series(bounds)), f"{key}.{side}", arrays)
            for side, bounds in (("left", array.left), ("right", array.right))
        )
        return {"encoding": "interval", "left": left, "right": right, "closed": array.closed}
    if isinstance(array, MASKED_ARRAY_TYPES):
        arrays[key] = array.to_numpy(dtype.numpy_dtype, na_value=0)
        arrays[f"{key}.mask"] = np.asarray(array.isna())
        return {"encoding": "masked"}
    arrays[key] = values.to_numpy()
    return {"encoding": "plain"}


def decode_column(schema: dict[str, Any], key: str, arrays: Mapping[str, np.ndarray]) -> Any:
    """Invert `encode_column`, and return a NumPy or pandas array."""
    match schema["encoding"]:
        case "plain":
            return arrays[key]
        case "text":
            dtype = {"str": pd.StringDtype(na_value=np.nan), "string": pd.StringDtype()}
            strings = pd.array(arrays[f"{key}.strings"], dtype=dtype[schema["dtype"]])
            return strings.take(arrays[key], allow_fill=True)
        case "categorical":
            categories = decode_column(schema["categories"], f"{key}.categories", arrays)
            return pd.Categorical.from_codes(arrays[key], pd.Index(categories), schema["ordered"])
        case "zoned":
            return _convert_from_utc(arrays[key], zoneinfo.ZoneInfo(schema["zone"]))
        case "offset":
            offset = datetime.timedelta(seconds=schema["seconds"])
            return _convert_from_utc(arrays[key], datetime.timezone(offset))
        case "period":
            return pd.arrays.PeriodArray(arrays[key], dtype=schema["dtype"])
        case "interval":
            left, right = (
                decode_column(schema[side], f"{key}.{side}", arrays) for side in ("left", "right")
            )
            return pd.arrays.IntervalArray.from_arrays(left, right, schema["closed"])
        case "masked":
            values = arrays[key]
            return MASKED_TYPE_BY_KIND[values.dtype.kind](values, arrays[f"{key}.mask"])
    raise ValueError(f"Unknown column encoding={schema['encoding']!r}.")


def _convert_from_utc(times: np.ndarray, time_zone: datetime.tzinfo) -> Any:
    return pd.DatetimeIndex(times).tz_localize(datetime.UTC).tz_convert(time_zone).array
