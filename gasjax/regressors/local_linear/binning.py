"""Reduce a large table to a fixed number of weighted bins."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gasjax.numerics.arrays import replace_zeros


def assign_bins(
    x: Float[Array, "row input"], active: Bool[Array, " row"], bin_count: int
) -> Int[Array, " row"]:
    """Assign each row to a bin, by bisecting the unit cube along each axis in turn.

    Empty cells use no bins, and distinct values of x are not merged while bins remain. With at
    most `bin_count` active rows, each has its own bin.
    """
    row_count, input_count = x.shape
    word_bits = jnp.iinfo(jnp.result_type(int)).bits
    depth = min((word_bits - 2) // input_count, word_bits // 2 - 2)
    cells = jnp.clip(x * 2**depth, 0, 2**depth - 1).astype(int)
    source_bits = np.arange(depth)[None]
    code_bits = source_bits * input_count + np.arange(input_count)[:, None]
    code = jnp.sum(((cells[..., None] >> source_bits[None]) & 1) << code_bits[None], axis=(1, 2))
    order = jnp.argsort(jnp.where(active, code, 2 ** (word_bits - 1) - 1))
    code = code[order]
    # In Morton (Z-curve) order, the highest differing bit of two neighbours gives the size of the
    # cells that separate them, and the largest cells are split first. Ties prefer positions that
    # are multiples of a high power of 2, which splits a run of duplicates evenly.
    position = jnp.arange(1, row_count)
    split_level = 64 - jax.lax.clz(code[1:] ^ code[:-1])
    priority = split_level * 64 + 64 - jax.lax.clz(position & -position)
    priority = jnp.where(active[order][1:], priority, -1)
    _, split_indices = jax.lax.top_k(priority.astype(jnp.float32), bin_count - 1)
    sorted_bins = jnp.cumsum(jnp.zeros(row_count, int).at[split_indices + 1].set(1))
    return jnp.zeros(row_count, int).at[order].set(sorted_bins)


def compute_bin_means(
    values: Float[Array, "row column"],
    weights: Float[Array, " row"],
    bin_indices: Array,
    bin_count: int,
) -> tuple[Float[Array, "bin column"], Float[Array, " bin"]]:
    """The weighted mean of each bin, and its total weight."""
    total_weights = jax.ops.segment_sum(weights, bin_indices, bin_count)
    sums = jax.ops.segment_sum(values * weights[:, None], bin_indices, bin_count)
    return sums / replace_zeros(total_weights)[:, None], total_weights
