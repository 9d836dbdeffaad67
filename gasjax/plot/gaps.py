"""Detect gaps in the sampling of a time series."""

import numpy as np
import pandas as pd
from jaxtyping import Int

# A gap is an interval above median + max(MIN_EXCESS × median, MAD_FACTOR × MAD), for the rolling
# median and median absolute deviation of WINDOW_SIZE intervals. Rolling statistics follow a change
# of the sampling rate, and the MAD term tolerates irregular sampling.
WINDOW_SIZE = 23
MAD_FACTOR = 10
# Time stamps that are rounded to about the sampling interval double some intervals.
MIN_EXCESS = 1.5


def find_gaps(sorted_times: pd.Index) -> Int[np.ndarray, " gap"]:
    """The index of the first row after each gap. Labels that are not times or numbers have none."""
    if sorted_times.dtype.kind in "mM":
        intervals = sorted_times.to_series().diff().dt.total_seconds().to_numpy()
    elif sorted_times.dtype.kind in "fiu":
        intervals = np.diff(sorted_times.to_numpy(float, na_value=np.nan), prepend=np.nan)
    else:
        return np.zeros(0, int)
    rows = np.flatnonzero(intervals > 0)  # excludes repeated and missing times
    positive = pd.Series(intervals[rows])
    median = _compute_rolling_median(positive)
    deviation = _compute_rolling_median((positive - median).abs())
    return rows[positive > median + np.maximum(MIN_EXCESS * median, MAD_FACTOR * deviation)]


def _compute_rolling_median(values: pd.Series) -> pd.Series:
    return values.rolling(WINDOW_SIZE, min_periods=1, center=True).quantile(0.5, "lower")
