"""Loops, branches and updates that run in Python for NumPy, and as `jax.lax` operations for JAX."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from gasjax.numerics.backend import AnyArray, Namespace, get_namespace, is_cpu

# Batches of problems and of rows are limited to this many array elements, to stay in the cache.
MAX_BATCH_ELEMENTS = 2**20
MAX_CHUNK_ELEMENTS = 2**17
ACCELERATOR_BATCH_SIZE = 64
CHUNK_ROWS = 512
# Up to this many multiply-adds, masking rows is cheaper than selecting them.
MAX_MASKED_COST = 500_000


def get_tree_namespace(*trees: PyTree) -> Namespace:
    """`get_namespace` of all leaves."""
    return get_namespace(*jax.tree.leaves(trees))


def stack_trees(trees: list[PyTree], xp: Namespace = np) -> PyTree:
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *trees)


def index_tree(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def map_items(xp: Namespace, function: Callable[[PyTree], PyTree], items: PyTree) -> PyTree:
    """`jax.lax.map`."""
    if xp is not np:
        return jax.lax.map(function, items)
    count = len(jax.tree.leaves(items)[0])
    return stack_trees([function(index_tree(items, index)) for index in range(count)])


def _concatenate_trees(trees: list[PyTree]) -> PyTree:
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def map_batches(
    xp: Namespace, function: Callable[..., PyTree], *columns: AnyArray, item_size: int
) -> PyTree:
    """`jax.vmap(function)(*columns)`, for a function that also broadcasts over a leading axis.

    NumPy passes it batches, sized by the `item_size` array elements that one item needs. JAX
    passes it single items, without the leading axis.
    """
    count = len(columns[0])
    if xp is np:
        size = max(MAX_BATCH_ELEMENTS // item_size, 1)
        return _concatenate_trees(
            [function(*(c[i : i + size] for c in columns)) for i in range(0, count, size)]
        )
    if count == 1:
        return index_tree(function(*(xp.asarray(column)[0] for column in columns)), None)
    batch_size = None if is_cpu() else min(count, ACCELERATOR_BATCH_SIZE)
    items = tuple(map(xp.asarray, columns))
    return jax.lax.map(lambda item: function(*item), items, batch_size=batch_size)


def map_groups(
    xp: Namespace, function: Callable[..., PyTree], keys: AnyArray, *columns: AnyArray
) -> PyTree:
    """`function(key, *columns of the items with that key)`, with the results in item order.

    Shapes under JAX cannot depend on the keys, so each item is a group of its own there.
    """
    if xp is not np:

        def call_singly(key: AnyArray, *item: AnyArray) -> PyTree:
            return index_tree(function(key, *index_tree(item, None)), 0)

        return map_batches(xp, call_singly, keys, *columns, item_size=1)
    groups: dict[bytes, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key.tobytes(), []).append(index)
    results = [
        function(keys[group[0]].copy(), *(column[group] for column in columns))
        for group in groups.values()
    ]
    if len(results) == 1:
        return results[0]
    order = np.argsort(np.concatenate(list(groups.values())))
    return index_tree(_concatenate_trees(results), order)


def map_row_chunks(
    xp: Namespace,
    function: Callable[[AnyArray], AnyArray],
    x: Float[AnyArray, "*row input"],
    row_size: int,
) -> Float[AnyArray, "*row output"]:
    """`function(x)` in chunks of rows, for a function that needs `row_size` elements a row."""
    size = max(MAX_CHUNK_ELEMENTS // row_size, 1)
    if math.prod(x.shape[:-1]) <= size:
        return function(x)
    rows = x.reshape(-1, x.shape[-1])
    if xp is np:
        results = np.concatenate([function(rows[i : i + size]) for i in range(0, len(rows), size)])
    else:
        results = jax.lax.map(function, rows, batch_size=size)
    return results.reshape(*x.shape[:-1], -1)


def sum_row_chunks(
    xp: Namespace, function: Callable[[Any, AnyArray], AnyArray], weights: Float[AnyArray, " row"]
) -> AnyArray:
    """Σ `function(row_indices, weights[row_indices])`, for a function linear in the weights.

    NumPy takes the rows in chunks, and skips those of weight 0.
    """
    if xp is not np:
        return function(slice(None), weights)
    active = np.flatnonzero(weights)
    chunks = (active[i : i + CHUNK_ROWS] for i in range(0, max(len(active), 1), CHUNK_ROWS))
    return functools.reduce(np.add, (function(chunk, weights[chunk]) for chunk in chunks))


def sum_rows_by_label(
    xp: Namespace,
    function: Callable[[Any, Any, AnyArray], Float[AnyArray, "label ..."]],
    labels: Int[AnyArray, " row"],
    label_count: int,
    weights: Float[AnyArray, " row"],
    row_cost: int,
) -> Float[AnyArray, "label ..."]:
    """`sum_row_chunks` over the rows of each label, at `row_cost` multiply-adds a row.

    `function(label_indices, row_indices, weights)` gets weights of shape (label, row).
    """
    row_count = len(weights)
    is_member = np.arange(label_count)[:, None] == xp.asarray(labels)[None]
    if row_count * row_cost <= MAX_MASKED_COST or (xp is not np and row_count <= 2 * CHUNK_ROWS):
        return function(slice(None), slice(None), is_member * weights[None])

    def sum_label(label: Any, rows: Any, chunk_weights: AnyArray) -> AnyArray:
        return function(xp.asarray(label)[None], rows, chunk_weights[None])[0]

    if xp is np:
        sums = [
            sum_row_chunks(np, functools.partial(sum_label, label), weights * is_member[label])
            for label in range(label_count)
        ]
        return np.stack(sums)

    # In label order, most chunks hold one label, and skip the others. Index −1 is padding.
    chunk_count = -(-row_count // CHUNK_ROWS)
    ranks = xp.sum(is_member * xp.cumsum(is_member).reshape(is_member.shape), axis=0) - 1
    order = xp.full(row_count + -row_count % chunk_count, -1).at[ranks].set(np.arange(row_count))
    chunks = order.reshape(chunk_count, -1)
    sum_chunk = jax.jit(sum_label)
    zeros = xp.zeros_like(sum_chunk.eval_shape(0, chunks[0], weights[chunks[0]]))

    def add_chunk(totals: AnyArray, chunk: AnyArray) -> tuple[AnyArray, None]:
        def sum_if_present(label: AnyArray) -> AnyArray:
            masked = xp.where(is_member[label, chunk] & (chunk >= 0), weights[chunk], 0.0)
            return jax.lax.cond(
                masked.any(), lambda: sum_chunk(label, chunk, masked), lambda: zeros
            )

        return totals + jax.lax.map(sum_if_present, xp.arange(label_count)), None

    return jax.lax.scan(add_chunk, xp.zeros((label_count, *zeros.shape)), chunks)[0]


def scan_steps[State](
    xp: Namespace, step: Callable[[State, Any], tuple[State, PyTree]], state: State, count: int
) -> tuple[State, PyTree]:
    """`jax.lax.scan` of `step(state, index)` over `range(count)`."""
    if xp is not np:
        return jax.lax.scan(step, state, xp.arange(count))
    outputs = []
    for index in range(count):
        state, output = step(state, index)
        outputs.append(output)
    return state, stack_trees(outputs)


def loop_while[State](
    xp: Namespace, condition: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    """`jax.lax.while_loop`."""
    if xp is not np:
        return jax.lax.while_loop(condition, step, state)
    while condition(state):
        state = step(state)
    return state


def set_items(xp: Namespace, array: AnyArray, index: Any, values: Any) -> AnyArray:
    """`array.at[index].set(values)`. A NumPy array is overwritten, so do not use it again."""
    if xp is not np:
        return xp.asarray(array).at[index].set(values)
    array[index] = values
    return array
