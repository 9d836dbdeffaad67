"""Sentinel values, such as −999, that loggers write in place of a missing reading."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from gasjax.io.columns import locate_cell

MINIMA = (-99, -99.9, -127, -200, -999, -999.9, -999.99, -9999, -9999.9, -32768, -99999, -999999)
MAXIMA = (9999, 9999.9, 99999, 999999, 65535, 9.9e37, 9.91e37)
MIN_DISTINCT_VALUES = 10


def find_sentinel(values: Float[np.ndarray, " row"]) -> float | None:
    """Return the minimum or maximum of `values` if it is a common sentinel and is isolated."""
    for extreme, sentinels in ((np.fmin, MINIMA), (np.fmax, MAXIMA)):
        if (
            len(values)
            and (sentinel := extreme.reduce(values)) in sentinels
            and _is_isolated(sentinel, values)
        ):
            return sentinel
    return None


def describe_sentinel(cells: pd.Series, values: Float[np.ndarray, " row"], sentinel: float) -> str:
    location, _ = locate_cell(cells, values == sentinel)
    return f"{location}: {sentinel:g} looks like a mark for a missing value."


def _is_isolated(sentinel: float, values: np.ndarray) -> bool:
    """Return whether `sentinel` is 4 times any other value, or past a gap 3 times any other."""
    ratios = np.unique(values[np.isfinite(values)] / sentinel)
    gaps = np.diff(ratios)
    if len(gaps) >= MIN_DISTINCT_VALUES and gaps[-1] > 3 * gaps[:-1].max():
        return True
    return bool(np.all(ratios[:-1] <= 0.25))
