"""Segments of constant mixture, and their statistics (Wu and Guo, section 4)."""

import numpy as np
from jaxtyping import Bool, Float, Int


def find_segments(
    time: Float[np.ndarray, " row"], concentrations: Float[np.ndarray, "row gas"]
) -> tuple[Int[np.ndarray, " row"], Float[np.ndarray, " row"]]:
    """Each row's segment index, and the time since that segment began (NaN if c is unknown)."""
    is_start = np.append(True, (concentrations[1:] != concentrations[:-1]).any(axis=1))
    segment_indices = np.cumsum(is_start) - 1
    elapsed = time - time[is_start][segment_indices]
    return segment_indices, np.where(np.isfinite(concentrations).all(axis=1), elapsed, np.nan)


def compute_run_means(
    values: Float[np.ndarray, " row"], starts: Int[np.ndarray, " run"]
) -> Float[np.ndarray, " run"]:
    """The mean of the finite values from each index in `starts` to the next."""
    is_finite = np.isfinite(values)
    counts = np.add.reduceat(is_finite, starts, dtype=int)
    sums = np.add.reduceat(np.where(is_finite, values, 0.0), starts)
    return sums / np.where(counts, counts, np.nan)


def compute_baselines(
    readings: Float[np.ndarray, "row channel"],
    segment_indices: Int[np.ndarray, " row"],
    is_blank: Bool[np.ndarray, " row"],
) -> Float[np.ndarray, "row channel"]:
    """The mean reading of the last clean-air segment before each row's segment, or NaN.

    A blank is not its own baseline: its ratio would be exactly 1, which leaks the target.
    """
    blank_segments, starts = np.unique(segment_indices[is_blank], return_index=True)
    means = np.column_stack([compute_run_means(column, starts) for column in readings[is_blank].T])
    previous = np.searchsorted(blank_segments, segment_indices) - 1
    return np.where(previous[:, None] >= 0, means[previous], np.nan)


def compute_adjusted_r_squared(
    concentrations: Float[np.ndarray, "row gas"], reading: Float[np.ndarray, " row"]
) -> float:
    """The adjusted R² of y = b₀ + Σ (a u + b √u), where u is each gas scaled to [0, 1]."""
    is_complete = np.isfinite(reading) & np.isfinite(concentrations).all(axis=1)
    c, y = concentrations[is_complete], reading[is_complete]
    if len(y) < 2 * c.shape[1] + 3 or np.ptp(y) == 0:
        return 0.0
    u = (c - c.min(axis=0)) / np.maximum(np.ptp(c, axis=0), 1e-300)
    design = np.column_stack([np.ones(len(y)), u, np.sqrt(u)])
    coefficients, _, rank, _ = np.linalg.lstsq(design, y)
    return float(1 - np.sum((y - design @ coefficients) ** 2) / (len(y) - rank) / y.var(ddof=1))
