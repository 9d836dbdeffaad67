"""Choose folds for a table: by groups, else by time, else from its own structure."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from gasjax.core.folds import Folds
from gasjax.core.samples import Samples
from gasjax.errors import format_names
from gasjax.io.columns import require_filled
from gasjax.io.dates import rank_times

MIN_RECORDING_MIXTURES = 30
# Rows with equal mixtures and conditions are ordered by this many channels.
SORT_KEY_CHANNELS = 4


def choose_folds(
    samples: Samples, times: Sequence[pd.Series], groups: pd.Series | None
) -> tuple[Int[np.ndarray, " row"], Folds, str]:
    """An order for the rows, their folds in that order, and a description of those.

    Only a recording keeps its order. Other rows are sorted, so that no fit depends on theirs.
    """
    c = np.nan_to_num(samples.concentrations, nan=0.0)
    conditions = [samples.conditions[name] for name in sorted(samples.conditions)]
    keys = [*c.T, *conditions, *samples.responses.T[:SORT_KEY_CHANNELS]]
    if groups is not None:
        labels, order = (
            pd.factorize(require_filled(groups, "group"), sort=True)[0],
            _sort_rows(keys),
        )
        description = f"whole groups of {str(groups.name)!r} held out"
        return order, Folds.by_groups(labels[order]), description
    if times:
        ranks = rank_times(times[0] if len(times) == 1 else pd.concat(times, axis=1))
        order, names = _sort_rows([ranks, *keys]), [str(column.name) for column in times]
        return order, Folds.by_time(ranks[order]), f"forward in {format_names(names)}"
    run_starts = np.flatnonzero(np.append(True, np.diff(c, axis=0).any(axis=1)))
    if _is_recording(samples, run_starts):
        by_run = Folds.by_time(run_starts)
        labels = np.repeat(by_run.labels, np.diff(run_starts, append=len(c)))
        description = "forward in the order of the rows, which look like a recording"
        return np.arange(len(c)), replace(by_run, labels=labels), description
    order = _sort_rows(keys)
    return order, Folds.by_mixture(c[order]), "repeats of a mixture held out together"


def _sort_rows(keys: list) -> Int[np.ndarray, " row"]:
    """The lexicographic order. Without ties, the first key suffices and is much faster."""
    order = np.argsort(keys[0], kind="stable")
    return order if np.diff(keys[0][order]).all() else np.lexsort(keys[::-1])


def _is_recording(samples: Samples, run_starts: Int[np.ndarray, " run"]) -> bool:
    """Whether the mixtures or the residuals are autocorrelated, in a table that is not sorted.

    `run_starts` are the rows at which the mixture changes.
    """
    if len(run_starts) < MIN_RECORDING_MIXTURES:
        return False
    mixtures = np.nan_to_num(samples.concentrations[run_starts], nan=0.0)
    steps = np.diff(mixtures, axis=0)
    monotonicity = np.maximum((steps >= 0).mean(axis=0), (steps <= 0).mean(axis=0))
    # A grid is sorted piecewise: it runs through the same levels at each condition.
    is_grid = monotonicity.min() >= 0.75 and len(np.unique(mixtures, axis=0)) <= len(mixtures) / 2
    if monotonicity.max() == 1 or is_grid:
        return False
    if np.any(_compute_von_neumann_ratio(mixtures) < 1):
        return True
    conditions = [column[run_starts] for column in samples.conditions.values()]
    if any(np.all(np.diff(column) >= 0) or np.all(np.diff(column) <= 0) for column in conditions):
        return False
    inputs = np.column_stack([mixtures, *conditions])
    residuals = _compute_cubic_residuals(inputs, samples.responses[run_starts])
    if len(residuals) < MIN_RECORDING_MIXTURES:
        return False
    # Ranks keep a few failed exposures from deciding.
    ranks = np.empty(residuals.T.shape)
    np.put_along_axis(ranks, residuals.T.argsort(axis=1), np.arange(len(residuals))[None], axis=1)
    threshold = min(1.5, 2 - 6 / np.sqrt(len(residuals)))
    return bool(np.median(_compute_von_neumann_ratio(ranks.T)) < threshold)


def _compute_von_neumann_ratio(
    values: Float[np.ndarray, "row column"],
) -> Float[np.ndarray, " column"]:
    """The mean square successive difference over the variance: 2 ± 2 / √n for independent rows."""
    return (np.mean(np.diff(values, axis=0) ** 2, axis=0) + 2e-300) / (values.var(axis=0) + 1e-300)


def _compute_cubic_residuals(
    inputs: Float[np.ndarray, "row input"], y: Float[np.ndarray, "row channel"]
) -> Float[np.ndarray, "complete_row channel"]:
    """The residuals of a cubic in each input plus their products, for the rows without gaps."""
    x = (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-300)
    first, second = np.triu_indices(x.shape[1])
    design = np.column_stack([np.ones(len(x)), x, x[:, first] * x[:, second], x * x * x])
    is_complete = np.isfinite(y).all(axis=1)
    design, y = design[is_complete], y[is_complete]
    return y - design @ np.linalg.lstsq(design, y)[0]
