"""Reference-free drift detection, and the selection of reference rows for recalibration."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from gasjax.core.samples import Samples
from gasjax.errors import InputError, check_count
from gasjax.io.columns import get_column, require_filled
from gasjax.storage.record import MISFIT_QUANTILE

# Bounds on the binomial test's null probability that a row is unusual. The lower bound is above
# 1 − MISFIT_QUANTILE because consecutive rows are correlated, which the test does not model.
MIN_NULL_PROBABILITY = 0.25
MAX_NULL_PROBABILITY = 0.6
SIGNIFICANCE_LEVEL = 1e-3


def detect_drift(
    misfit: Float[np.ndarray, " row"],
    reference_misfit: Float[np.ndarray, "3"],
    table: pd.DataFrame,
    window: int | str | None,
) -> pd.DataFrame:
    """Test each window for an excess of rows whose misfit is above the calibration's quantile.

    `reference_misfit` is that of `Record`. In the result, `misfit` is the ratio of the window's
    median to the calibration's, and `unusual` is the fraction of rows above the quantile.
    """
    from scipy.stats import binom

    median, quantile, reference_count = reference_misfit
    if np.isnan(median) or (len(misfit) and np.isnan(misfit).all()):
        raise InputError(
            "A reading can show drift only if it has more sensors than gases. Check this model "
            "against a reference."
        )
    if isinstance(window, str):
        labels = require_filled(get_column(table, window), "window").to_numpy()
    else:
        window_size = max(len(table), 1) if window is None else window
        check_count("window", window_size)
        labels = table.index[np.arange(len(table)) // window_size * window_size].to_numpy()
    rows = pd.DataFrame({"misfit": misfit / median, "unusual": misfit > quantile})
    result = rows.groupby(labels, sort=False).agg(
        rows=("misfit", "count"), misfit=("misfit", "median"), unusual=("unusual", "sum")
    )
    standard_error = np.sqrt(MISFIT_QUANTILE * (1 - MISFIT_QUANTILE) / reference_count)
    null_probability = np.clip(
        1 - MISFIT_QUANTILE + 3 * standard_error, MIN_NULL_PROBABILITY, MAX_NULL_PROBABILITY
    )
    p_values = binom.sf(result["unusual"] - 1, result["rows"], null_probability)
    result["drifted"] = p_values < SIGNIFICANCE_LEVEL
    result["unusual"] /= result["rows"]
    return result.rename_axis(window if isinstance(window, str) else "from row")


def select_references(
    c: Float[np.ndarray, "row gas"],
    y: Float[np.ndarray, "row channel"],
    conditions: dict[str, Float[np.ndarray, " row"]],
    targets: tuple[str, ...],
    gain: bool,
) -> Samples:
    """The rows that have a known concentration, a reading and all conditions."""
    is_usable = np.isfinite(c).any(axis=1) & np.isfinite(y).any(axis=1)
    is_usable &= np.isfinite(np.stack([np.zeros(len(c)), *conditions.values()])).all(axis=0)
    for name, column in zip(targets, c[is_usable].T, strict=True):
        known = column[np.isfinite(column)]
        if not len(known):
            raise InputError(f"No reference row has both a reading and a value of {name!r}.")
        if gain and (len(known) < 3 or not np.ptp(known)):
            raise InputError(
                f"gain=True needs 3 or more reference rows with different values of {name!r}. "
                f"There are {len(known)}, with {len(np.unique(known))} distinct values."
            )
    return Samples(c, y, conditions).take(is_usable)
