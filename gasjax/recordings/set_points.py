"""Set-point columns: rounding errors, noise and transport delays."""

import numpy as np
from jaxtyping import Float

# Logs are often stored in float32, so values that agree to its precision are one level.
RELATIVE_TOLERANCE = 4 * float(np.finfo(np.float32).eps)
# As a fraction of the largest magnitude. It covers cancellation, as in 0.1 + 0.2 − 0.3.
ZERO_TOLERANCE = 1e-12
# Noise is a sequence of steps below this fraction of the largest magnitude, with several reversals.
MAX_NOISE_STEP = 0.05
MIN_NOISE_REVERSALS = 4
# This many consecutive steps in one direction are a ramp.
MIN_RAMP_STEPS = 10


def merge_rounding_errors(set_point: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
    """Replace values that differ only by rounding with the first of them, and non-finite with NaN.

    Levels are merged over the whole column, so that repeats of a mixture compare equal.
    """
    is_finite = np.isfinite(set_point)
    merged, values = np.full(len(set_point), np.nan), set_point[is_finite]
    if not len(values):
        return merged
    values = np.where(np.abs(values) <= ZERO_TOLERANCE * np.abs(values).max(), 0.0, values)
    levels, first_rows, level_indices = np.unique(values, return_index=True, return_inverse=True)
    tolerances = RELATIVE_TOLERANCE * np.abs(levels)
    is_cluster_start = np.diff(levels, prepend=-np.inf) > tolerances
    starts, cluster_indices = np.flatnonzero(is_cluster_start), np.cumsum(is_cluster_start) - 1
    # A wider cluster is a slow ramp, whose steps are each within the tolerance.
    is_one_level = np.maximum.reduceat(levels, starts) - levels[starts] <= tolerances[starts]
    first_values = values[np.minimum.reduceat(first_rows, starts)]
    levels = np.where(is_one_level[cluster_indices], first_values[cluster_indices], levels)
    merged[is_finite] = levels[level_indices]
    return merged


def find_noisy_rows(
    time: Float[np.ndarray, " row"], set_point: Float[np.ndarray, " row"], settle: float
) -> slice | None:
    """The first rows over which noise keeps `set_point` from being constant for `settle`.

    These rows last at least `settle`, so they would give a sample without the noise. Ramps and
    short steps between distinct levels are not noise.
    """
    rows = np.flatnonzero(np.isfinite(set_point))
    if not len(rows):
        return None
    time, values = time[rows], set_point[rows]
    # A run is a sequence of equal values, and steps[i] leads into run i.
    run_starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    run_ends = np.append(run_starts[1:], len(values)) - 1
    steps = np.diff(values[run_starts], prepend=np.nan)
    is_short = time[run_ends] - time[run_starts] < settle
    is_noise_step = np.abs(steps) <= MAX_NOISE_STEP * np.abs(values).max()
    is_noise_step[1:] &= is_short[1:] & is_short[:-1]
    is_reversal = np.diff(np.sign(steps), prepend=np.nan) != 0
    monotonic_indices = np.cumsum(is_reversal)
    is_noise_step &= np.bincount(monotonic_indices)[monotonic_indices] < MIN_RAMP_STEPS
    is_reversal[1:] &= is_noise_step[:-1]
    is_reversal &= is_noise_step

    first_runs = np.flatnonzero(~is_noise_step)
    starts, ends = run_starts[first_runs], np.maximum.reduceat(run_ends, first_runs)
    reversal_counts = np.add.reduceat(is_reversal, first_runs, dtype=int)
    is_noisy = (reversal_counts >= MIN_NOISE_REVERSALS) & (time[ends] - time[starts] >= settle)
    if not is_noisy.any():
        return None
    index = np.argmax(is_noisy)
    return slice(rows[starts[index]], rows[ends[index]] + 1)


def apply_delay(
    time: Float[np.ndarray, " row"], set_point: Float[np.ndarray, " row"], delay: float
) -> Float[np.ndarray, " row"]:
    """The concentration at the sensors, c(t) = set_point(t − delay), or NaN where unknown."""
    # The factor absorbs rounding errors that put t − delay just below a time stamp.
    indices = np.searchsorted(time, time - delay * (1 - 1e-9), side="right") - 1
    return np.where(indices >= 0, set_point[indices], np.nan)
