"""Gas sensor array drift at different concentrations (Vergara et al. 2012; UCI data set 270)."""

import io
import re

import pandas as pd

from gasjax.datasets.archives import OptionalPath, UciArchive, open_dataset

ARCHIVE = UciArchive("270/gas+sensor+array+drift+dataset+at+different+concentrations.zip")
FEATURES = ("dR", "ratio", "rise0.001", "rise0.01", "rise0.1", "fall0.001", "fall0.01", "fall0.1")


def sensor_drift(path: OptionalPath = None) -> pd.DataFrame:
    """Load UCI 270: exposures of 16 sensors to one gas at a time, in batches over three years.

    Args:
        path: A batch file, a directory of them, or UCI's zip archive. By default the archive is
            downloaded once into the user's cache.

    Returns:
        The columns `batch`, `gas` (1 to 6), `ppm`, and `s1_dR` … `s16_fall0.1`. Each sensor has
        its change of resistance, that change as a ratio, and six features from exponential moving
        averages of its transients.

    Raises:
        InputError: The download fails, or the content is not this data set.
    """
    column_names = [
        "gas",
        "ppm",
        *(f"s{n}_{feature}" for n in range(1, 17) for feature in FEATURES),
    ]
    batches = {}
    with open_dataset(path, ARCHIVE, "batch*.dat", "the drift data") as streams:
        for name, stream in streams.items():
            values = io.BytesIO(re.sub(rb";| \d+:", b" ", stream.read()))
            table = pd.read_csv(values, sep=r"\s+", header=None, dtype=float)
            if table.shape[1] != len(column_names) or table.iloc[:, -1].isna().any():
                raise ValueError(f"{name} does not have {len(column_names)} values on every line")
            batches[int(re.sub(r"\D", "", name) or 0)] = table.set_axis(column_names, axis=1)
    combined = pd.concat(dict(sorted(batches.items())), names=["batch"]).astype({"gas": int})
    return combined.copy().reset_index("batch").reset_index(drop=True)
