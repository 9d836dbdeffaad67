"""Gas sensor array under dynamic gas mixtures (Fonollosa et al. 2015; UCI data set 322)."""

from typing import IO, Literal

import numpy as np
import pandas as pd

from gasjax.datasets.archives import OptionalPath, UciArchive, open_dataset
from gasjax.errors import check_choice

ARCHIVE = UciArchive(
    "322/gas+sensor+array+under+dynamic+gas+mixtures.zip",
    sha256="8b6323b801363e11343ba1a5a7718e76666b715e753b3a40dbdfd1838d953fe7",
)

SENSORS = tuple(f"s{number}" for number in range(1, 17))
# Seconds from a change of set point until the gas reaches the sensors.
DELAYS = {"CO": 17.82, "methane": 17.82, "ethylene": 26.73}
FAULTY_SENSOR = "s2"


def dynamic_mixtures(gas: Literal["CO", "methane"], path: OptionalPath = None) -> pd.DataFrame:
    """Load UCI 322: 12 hours of 16 sensors at 100 Hz, in mixtures of `gas` and ethylene.

    Args:
        gas: The recording, `"CO"` or `"methane"`.
        path: The text file, its directory, or UCI's zip archive. By default the archive is
            downloaded once into the user's cache, and verified by its SHA-256.

    Returns:
        The columns `time` (s), the set points of `gas` and `ethylene` (ppm), and `s1` … `s16`.
        Readings are conductances: 40000 / reading is the resistance in kΩ.

    Raises:
        InputError: The download fails, or the content is not this data set.
    """
    check_choice("gas", gas, ("CO", "methane"))
    with open_dataset(path, ARCHIVE, f"ethylene_{gas}.txt", f"the {gas} recording") as streams:
        return _parse_recording(next(iter(streams.values())), gas)


def _parse_recording(stream: IO[bytes], gas: str) -> pd.DataFrame:
    # The header has 4 names for 19 columns, so it only identifies the recording.
    if f"{gas} conc".lower().encode() not in stream.readline(1000).lower():
        raise ValueError(f"its header does not name {gas}")
    table = pd.read_csv(stream, sep=r"\s+", header=None, dtype=float)
    column_names = ["time", gas, "ethylene", *SENSORS]
    if table.shape[1] != len(column_names):
        raise ValueError(f"it has {table.shape[1]} columns, not {len(column_names)}")
    if (is_truncated := table.iloc[:, -1].isna()).any():
        raise ValueError(f"row {np.argmax(is_truncated) + 1} is truncated")
    return table.set_axis(column_names, axis=1)
