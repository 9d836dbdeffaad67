"""Estimates as a DataFrame, and replicates as padded arrays."""

import functools
from collections.abc import Callable, Iterable

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from pandas.api.extensions import ExtensionArray

from gasjax.core.estimate import Estimate, Status


def get_output_columns(targets: tuple[str, ...]) -> list[str]:
    return [f"{name}{suffix}" for name in targets for suffix in ("", "_low", "_high")] + ["status"]


def build_prediction_frame(
    parts: Iterable[Estimate], targets: tuple[str, ...], index: pd.Index
) -> pd.DataFrame:
    """From the estimates of consecutive chunks of rows, none of which is retained."""
    *names, status_name = get_output_columns(targets)
    values, codes = np.empty((len(targets), 3, len(index))), np.empty(len(index), np.int32)
    start = 0
    for part in parts:
        rows, start = slice(start, start + len(part.status)), start + len(part.status)
        codes[rows] = part.status
        for offset, numbers in enumerate((part.value, part.low, part.high)):
            values[:, offset, rows] = np.transpose(numbers)
    columns = dict(zip(names, values.reshape(len(names), len(index)), strict=True))
    return pd.DataFrame(columns | {status_name: _get_status_words().take(codes)}, index, copy=False)


@functools.cache
def _get_status_words() -> ExtensionArray:
    return pd.array([Status(code).words for code in range(2 * max(Status))], dtype="str")


def estimate_replicates(
    estimate: Callable[[Float[np.ndarray, "sample replicate input"]], Estimate],
    inputs: Float[np.ndarray, "row input"],
    sample: Int[np.ndarray, " row"],
) -> Estimate:
    """The estimate of each row's sample. Samples are padded to a few sizes, as each compiles."""
    if not len(sample):
        return estimate(inputs)
    replicate = pd.Series(sample).groupby(sample).cumcount().to_numpy()
    sizes = 8 ** np.ceil(np.log2(np.maximum(np.bincount(sample), 2)) / 3).astype(int)[sample]
    parts, rows = [], []
    for size in np.unique(sizes):
        rows.append(members := np.flatnonzero(sizes == size))
        slot = np.unique(sample[members], return_inverse=True)[1]
        padded = np.full((slot.max() + 1, size, inputs.shape[1]), np.nan)
        padded[slot, replicate[members]] = inputs[members]
        parts.append(jax.tree.map(lambda column, slot=slot: column[slot], estimate(padded)))
    order = np.argsort(np.concatenate(rows))
    return jax.tree.map(lambda *columns: np.concatenate(columns)[order], *parts)
