"""A network's least-squares problem, summed over chunks of rows to avoid a full Jacobian."""

import abc
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gasjax.numerics.arrays import replace_zeros
from gasjax.numerics.backend import is_cpu
from gasjax.numerics.sampling import shuffle_evenly

# Jacobian entries per chunk. The CPU limit bounds the cache footprint, and the larger limit for
# accelerators reduces the number of kernel launches.
CPU_CHUNK_ENTRIES = 2**17
ACCELERATOR_CHUNK_ENTRIES = 2**21
MIN_CHUNK_ROWS = 512
MIN_PRUNED_PRODUCTS = 2**20
# A longer table is trained on a subsample first, and then needs only a few steps on all rows.
MAX_UNSTAGED_ROWS, SUBSAMPLE_ROWS = 16_384, 4096


class AbstractNetwork(eqx.Module):
    """A network architecture. `sizes` are its layer sizes, from the inputs to the outputs."""

    sizes: eqx.AbstractVar[tuple[int, ...]]

    @property
    @abc.abstractmethod
    def weight_count(self) -> int:
        """The length of the weight vector."""

    @abc.abstractmethod
    def compute_outputs(
        self, weights: Array, x: Float[Array, "input row"]
    ) -> Float[Array, "output row"]:
        """The forward pass."""

    @abc.abstractmethod
    def linearize(
        self, weights: Array, x: Float[Array, "input row"]
    ) -> tuple[Float[Array, "output row"], list[Float[Array, "output weight_of_block row"]]]:
        """The outputs, and their Jacobian with respect to consecutive blocks of the weights."""

    @abc.abstractmethod
    def assign_priors(self, priors: str) -> Int[np.ndarray, " weight"]:
        """The index of each weight's prior, for a `priors` option of `Bayesian`."""

    def prune_units(self, width: int) -> tuple["AbstractNetwork", Int[np.ndarray, " kept_weight"]]:
        """The subnetwork with `width` units per hidden layer, and the indices of its weights."""
        return self, np.arange(self.weight_count)


class NetworkProblem(eqx.Module):
    """The `Problem` of fitting a network to weighted rows.

    Rows lie along the last axis, which XLA vectorizes, and padding rows have weight 0. Only the
    first `width` units of each hidden layer are active. `widths` lists the values it can take.
    """

    network: AbstractNetwork
    x: Float[Array, "chunk input row"]
    y: Float[Array, "chunk output row"]
    training_weights: Float[Array, "chunk output row"]
    holdout_weights: Float[Array, "chunk output row"]
    width: Int[Array, ""] | int = 0
    widths: tuple[int, ...] = eqx.field(static=True, default=())
    stage_count: int = eqx.field(static=True, default=1)
    chunk_limit: Int[Array, ""] | None = None

    @classmethod
    def from_rows(
        cls,
        network: AbstractNetwork,
        x: Float[Array, "row input"],
        y: Float[Array, "row output"],
        training_weights: Float[Array, "row output"],
        holdout_weights: Float[Array, "row output"],
        width: Int[Array, ""] | int = 0,
        widths: tuple[int, ...] = (),
        uses_stages: bool = False,
    ) -> Self:
        """Pad the rows, and split them into chunks of equal size."""
        row_count = len(x)
        entry_limit = CPU_CHUNK_ENTRIES if is_cpu() else ACCELERATOR_CHUNK_ENTRIES
        chunk_rows = max(entry_limit // network.weight_count // network.sizes[-1], MIN_CHUNK_ROWS)
        is_staged = uses_stages and row_count > MAX_UNSTAGED_ROWS
        chunk_count = -(
            -row_count // (min(chunk_rows, SUBSAMPLE_ROWS) if is_staged else chunk_rows)
        )
        # In a low-discrepancy order, the leading chunks represent the whole table.
        order = shuffle_evenly(row_count) if is_staged else slice(None)

        def split_rows(array: Array) -> Array:
            padded = jnp.pad(array[order], ((0, -row_count % chunk_count), (0, 0)))
            return padded.reshape(chunk_count, -1, array.shape[1]).mT

        x, y, training_weights, holdout_weights = map(
            split_rows, (x, y, training_weights, holdout_weights)
        )
        return cls(network, x, y, training_weights, holdout_weights, width, widths, 1 + is_staged)

    def select_stage(self, stage: Int[Array, ""]) -> Self:
        """The subsample's weights are scaled up, so that α and β carry over to all rows."""
        chunk_count, _, chunk_rows = self.x.shape
        limit = jnp.where(stage == 0, -(-SUBSAMPLE_ROWS // chunk_rows), chunk_count)
        weights = self.training_weights * (jnp.arange(chunk_count) < limit)[:, None, None]
        scale = self.residual_counts / replace_zeros(jnp.sum(weights, axis=(0, 2)))
        return replace(self, training_weights=weights * scale[:, None], chunk_limit=limit)

    @property
    def residual_counts(self) -> Float[Array, " output"]:
        return jnp.sum(self.training_weights, axis=(0, 2))

    def assign_priors(self, priors: str) -> Int[np.ndarray, " weight"]:
        return self.network.assign_priors(priors)

    def sum_squares(self, weights: Array, held_out: bool = False) -> Float[Array, " output"]:
        def sum_chunk_squares(x: Array, y: Array, row_weights: Array) -> Array:
            return jnp.sum(
                row_weights * (self.network.compute_outputs(weights, x) - y) ** 2, axis=1
            )

        row_weights = self.holdout_weights if held_out else self.training_weights
        return _sum_over_chunks(sum_chunk_squares, self.x, self.y, row_weights)

    def compute_grams(self, weights: Array) -> Float[Array, "output weight+1 weight+1"]:
        # Pruning inactive units compiles a branch for each width, which is worthwhile only if the
        # Gram matrix dominates a step. Under an accelerator's `vmap`, all branches would run.
        is_small = self.y.size * len(weights) ** 2 < MIN_PRUNED_PRODUCTS
        if len(self.widths) < 2 or is_small or not is_cpu():
            return self._accumulate_grams(self.network, weights)

        def compute_pruned_grams(width: int) -> Array:
            pruned, weight_indices = self.network.prune_units(width)
            indices, size = np.append(0, weight_indices + 1), len(weights) + 1
            grams = jnp.zeros((self.network.sizes[-1], size, size))
            return grams.at[:, indices[:, None], indices[None]].set(
                self._accumulate_grams(pruned, weights[weight_indices])
            )

        branches = [functools.partial(compute_pruned_grams, width) for width in self.widths]
        return jax.lax.switch(jnp.argmax(np.array(self.widths) == self.width), branches)

    def _accumulate_grams(self, network: AbstractNetwork, weights: Array) -> Array:
        def compute_chunk_grams(x: Array, y: Array, row_weights: Array) -> Array:
            predicted, jacobian_blocks = network.linearize(weights, x)
            root_weights = jnp.sqrt(row_weights)[:, None]
            blocks = (predicted - y)[:, None], *jacobian_blocks
            columns = jnp.concatenate([root_weights * block for block in blocks], axis=1)
            return (columns[0] @ columns[0].T)[None] if len(y) == 1 else columns @ columns.mT

        return _sum_over_chunks(
            compute_chunk_grams, self.x, self.y, self.training_weights, limit=self.chunk_limit
        )


def _sum_over_chunks(
    function: Callable[..., Array], *arrays: Array, limit: Array | None = None
) -> Array:
    """Σᵢ function(a[i] for each of the `arrays`), over i < `limit`."""
    first_chunk = [array[0] for array in arrays]
    if len(arrays[0]) == 1:
        return function(*first_chunk)
    function = jax.jit(function)
    zero = jnp.zeros_like(function.eval_shape(*first_chunk))

    def add_chunk(index: Array, total: Array) -> Array:
        return total + function(*(array[index] for array in arrays))

    return jax.lax.fori_loop(0, len(arrays[0]) if limit is None else limit, add_chunk, zero)
