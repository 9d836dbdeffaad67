"""Pad tables to a few row counts, so that one compiled program serves many tables."""

from collections.abc import Iterable

import jax
import numpy as np
from jaxtyping import PyTree

SMALL_SIZES = (32, 64, 96, 128, 160, 200, 256, 320, 384, 512)
# Larger tables are rounded up to this many sizes for each doubling: more where time matters more.
SIZES_PER_OCTAVE, LARGE_SIZES_PER_OCTAVE, MIN_LARGE_ROWS = 4, 8, 8192


def get_padded_size(row_count: int, thresholds: Iterable[int] = ()) -> int:
    """The next padding size. It crosses none of the `thresholds` that select an algorithm."""
    size = next((size for size in SMALL_SIZES if size >= row_count), 0)
    if not size:
        per_octave = SIZES_PER_OCTAVE if row_count <= MIN_LARGE_ROWS else LARGE_SIZES_PER_OCTAVE
        step = 2 ** ((row_count - 1).bit_length() - 1) // per_octave
        size = -(-row_count // step) * step
    return min([size, *(threshold for threshold in thresholds if threshold >= row_count)])


def pad_rows(tree: PyTree, size: int) -> PyTree:
    """Repeat the last row of each NumPy array up to `size` rows. The caller sets their weights."""

    def pad_array(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array, np.repeat(array[-1:], size - len(array), axis=0)])

    return jax.tree.map(pad_array, tree)
