"""Read the manifest and the chunks of study format 1."""

import datetime
import pickle
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd

from gasjax.errors import InputError
from gasjax.studies.columns import normalize_column
from gasjax.studies.inputs import InputFiles
from gasjax.studies.manifest import create_identity_layout


def migrate_manifest(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has one layout, no record of input files and no fingerprints of single values."""
    layouts = [create_identity_layout(document["settings"])]
    return document | {"axes": None, "layouts": layouts, "inputs": InputFiles().to_json()}


def read_format_1_columns(archive: Any) -> dict[str, Any]:
    """Read the columns of an open NPZ archive. Text is stored as indices into `words<i>`."""
    columns: dict[str, Any] = {}
    for index, name in enumerate(archive["names"].tolist()):
        if f"words{index}" in archive:
            strings = pd.array(archive[f"words{index}"], dtype="str")
            columns[name] = strings.take(archive[f"column{index}"], allow_fill=True)
            continue
        with archive.zip.open(f"column{index}.npy") as stream:
            np.lib.format.read_magic(stream)
            *_, dtype = np.lib.format.read_array_header_1_0(stream)
            if dtype.hasobject:
                columns[name] = _read_pickled_times(name, stream)
            else:
                columns[name] = archive[f"column{index}"]
    return columns


def _read_pickled_times(name: str, stream: Any) -> Any:
    """Recover times with a time zone, which format 1 stored as a pickled array of Timestamps."""
    *_, values = _TimestampUnpickler(stream).load().state
    if not all(value is None or isinstance(value, pd.Timestamp) for value in values):
        raise InputError(
            f"The column {name!r} was stored as pickled objects, which gasjax does not load. "
            "Delete the study's directory, and run the study again."
        )
    return normalize_column(name, pd.Series(values, dtype=object)).array


class _PickledCall:
    """An inert record of a call in a pickle. Each global gets a subclass with its `name`."""

    name = ""
    arguments: tuple = ()
    state: Any = None

    def __init__(self, *arguments: Any):
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> "_PickledCall":
        """The result of `getattr(ZoneInfo, "_unpickle")` is called with the zone's key."""
        return _PickledCall(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _TimestampUnpickler(pickle.Unpickler):
    """Imports and calls nothing that the file names. It builds Timestamps from their numbers."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "_unpickle_timestamp":
            return lambda *arguments: _create_timestamp(*arguments)
        if name == "_nat_unpickle":
            return lambda *arguments: None
        return type(name, (_PickledCall,), {"name": f"{module}.{name}"})


def _create_timestamp(value: int, frequency: None, zone: Any, resolution: int) -> pd.Timestamp:
    unit = {7: "s", 8: "ms", 9: "us", 10: "ns"}[resolution]  # NumPy's NPY_DATETIMEUNIT
    time_zone: datetime.tzinfo = datetime.UTC  # the zone of other libraries is not recovered
    match zone:
        case _PickledCall(name="datetime.timezone", arguments=(offset, *_)):
            time_zone = datetime.timezone(datetime.timedelta(*offset.arguments))
        case _PickledCall(arguments=(_PickledCall(name="builtins.getattr"), str(key), *_)):
            time_zone = zoneinfo.ZoneInfo(key)
    instant: Any = np.int64(value).view(f"datetime64[{unit}]")
    return pd.DatetimeIndex([instant], tz=datetime.UTC).tz_convert(time_zone)[0]
