"""Air quality (De Vito et al. 2008; UCI data set 360)."""

import pandas as pd

from gasjax.datasets.archives import OptionalPath, UciArchive, open_dataset

ARCHIVE = UciArchive("360/air+quality.zip")
AIR_SENSORS = ("PT08.S1(CO)", "PT08.S2(NMHC)", "PT08.S3(NOx)", "PT08.S4(NO2)", "PT08.S5(O3)")


def air_quality(path: OptionalPath = None) -> pd.DataFrame:
    """Load UCI 360: 9,357 hourly rows of five metal-oxide sensors and reference analysers.

    Args:
        path: The CSV file, its directory, or UCI's zip archive. By default the archive is
            downloaded once into the user's cache.

    Returns:
        The columns `time`, `AIR_SENSORS`, `T`, `RH`, `AH`, and references such as `CO(GT)`. CO is
        in mg/m³, NOx in ppb, and the other references in µg/m³. Missing values are NaN.

    Raises:
        InputError: The download fails, or the content is not this data set.
    """
    with open_dataset(path, ARCHIVE, "AirQualityUCI.csv", "the air-quality table") as streams:
        table = pd.read_csv(
            next(iter(streams.values())), sep=";", decimal=",", na_values=["-200", "-200,0"]
        )
        table = table.dropna(how="all").dropna(axis=1, how="all")
        if missing := [name for name in ("Date", "Time", *AIR_SENSORS) if name not in table]:
            raise ValueError(f"it has no column {missing[0]}")
        times = pd.to_datetime(table.pop("Date") + table.pop("Time"), format="%d/%m/%Y%H.%M.%S")
        return pd.concat([times.rename("time"), table.astype(float)], axis=1)
