"""A function of one item, compiled for batches of items on every local device."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from gasjax.runtime.compilation import Executable, compile_function
from gasjax.runtime.devices import get_devices
from gasjax.runtime.hardware import get_device_memory
from gasjax.runtime.memory import check_memory
from gasjax.runtime.pytrees import FlatTree, Structure, flatten_arrays

# How the columns, the step count and the shared arrays are split over devices.
_PARTITIONS = PartitionSpec(None, "device"), PartitionSpec(), PartitionSpec()


class Plan(NamedTuple):
    """A call runs up to `steps` batches of `batch` items on each of `devices`.

    `threads` calls run concurrently. `optimize` is as for `compile_function`.
    """

    batch: int
    steps: int
    threads: int
    devices: int
    optimize: bool = True

    @property
    def width(self) -> int:
        """The number of items in one step."""
        return self.batch * self.devices


class Program:
    """`function(item, *shared)`, under a `plan` that has shrunk to fit `memory` on each device.

    `memory_bytes` is what one call takes there, according to the compiler.
    """

    def __init__(
        self,
        function: Callable[..., PyTree],
        items: PyTree[np.ndarray],
        shared: Sequence[PyTree],
        plan: Plan,
        memory: int,
    ):
        # Arrays for one call are passed as they are, and those for many are transferred once.
        is_one_call = len(jax.tree.leaves(items)[0]) <= plan.width * plan.steps
        arguments = [flatten_arrays(tree, to_device=not is_one_call) for tree in shared]
        while True:
            self._executable = _compile_batches(function, items, arguments, plan)
            self.memory_bytes = self._executable.code.memory_bytes
            fraction = memory / (self.memory_bytes * plan.threads)
            if fraction >= 1 or plan.batch * plan.steps == 1:
                break
            plan = plan._replace(batch=max(1, int(plan.batch * fraction)), steps=1)
        if self.memory_bytes > memory:
            check_memory(self.memory_bytes, get_device_memory())
        self.plan = plan._replace(threads=max(1, min(plan.threads, memory // self.memory_bytes)))
        self._x64 = jax.enable_x64.value
        self._constants = tuple(tuple(argument.arrays) for argument in arguments)
        if plan.devices > 1:
            replicated = NamedSharding(_build_mesh(plan.devices), PartitionSpec())
            self._constants = jax.device_put(self._constants, replicated)

    def __call__(self, columns: list[np.ndarray]) -> tuple[list[np.ndarray], Any]:
        """The leaves and the structure of the results, for the leaves of one call's items."""
        count, width = len(columns[0]), self.plan.width
        padded = tuple(_pad_column(column, self.plan) for column in columns)
        with jax.enable_x64(self._x64):  # threads do not inherit the caller's scope
            leaves = self._executable.run(padded, np.int32(-(-count // width)), self._constants)
        size = self.plan.steps * width
        results = [leaf.reshape(size, *leaf.shape[2:])[:count] for leaf in leaves]
        return results, self._executable.output_tree


def _compile_batches(
    function: Callable[..., PyTree], items: PyTree, shared: list[FlatTree], plan: Plan
) -> Executable:
    columns, item_tree = jax.tree.flatten(items)
    column_types = tuple(
        jax.core.ShapedArray(
            (plan.steps, plan.width, *column.shape[1:]), jax.dtypes.canonicalize_dtype(column.dtype)
        )
        for column in columns
    )
    types = column_types, jax.typeof(np.int32(0)), tuple(tree.types for tree in shared)
    static = function, item_tree, tuple(tree.structure for tree in shared), plan._replace(threads=1)
    if plan.devices == 1:
        return compile_function(_run_batches, static, types, plan.optimize)
    shardings = tuple(NamedSharding(_build_mesh(plan.devices), part) for part in _PARTITIONS)
    return compile_function(_run_sharded, static, types, plan.optimize, shardings)


def _run_sharded(function: Any, item_tree: Any, structures: Any, plan: Plan, *arrays: Any) -> Any:
    return jax.shard_map(
        lambda *shards: _run_batches(function, item_tree, structures, plan, *shards),
        mesh=_build_mesh(plan.devices),
        in_specs=_PARTITIONS,
        out_specs=_PARTITIONS[0],
        check_vma=False,
    )(*arrays)


def _run_batches(
    function: Callable[..., PyTree],
    item_tree: Any,
    structures: tuple[Structure, ...],
    plan: Plan,
    columns: tuple[jax.Array, ...],
    step_count: jax.Array,
    constants: tuple,
) -> PyTree:
    shared = [s.insert_arrays(arrays) for s, arrays in zip(structures, constants, strict=True)]

    def run_item(item: list[jax.Array]) -> PyTree:
        return function(item_tree.unflatten(item), *shared)

    def run_batch(batch: list[jax.Array]) -> PyTree:
        if plan.batch > 1:
            return jax.vmap(run_item)(batch)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], run_item([c[0] for c in batch]))

    first_batch = [column[0] for column in columns]
    if plan.steps == 1:
        return jax.tree.map(lambda leaf: leaf[None], run_batch(first_batch))
    traced_once = jax.jit(run_batch)  # for both the shapes and the loop

    def run_step(index: jax.Array, output: PyTree) -> PyTree:
        return jax.tree.map(
            lambda stack, new: jax.lax.dynamic_update_index_in_dim(stack, new, index, 0),
            output,
            traced_once([column[index] for column in columns]),
        )

    shapes = traced_once.eval_shape(first_batch)
    empty = jax.tree.map(lambda like: jnp.zeros((plan.steps, *like.shape), like.dtype), shapes)
    return jax.lax.fori_loop(np.int32(0), step_count, run_step, empty)


def _build_mesh(device_count: int) -> Mesh:
    return Mesh(np.array(get_devices()[:device_count]), ("device",))


def _pad_column(column: np.ndarray, plan: Plan) -> np.ndarray:
    """Fill the last batch with copies of a real item, which is known to be safe to compute."""
    shape = (plan.steps, plan.width, *column.shape[1:])
    if len(column) < (size := math.prod(shape[:2])):
        padded = np.zeros((size, *shape[2:]), column.dtype)
        padded[: len(column)] = column
        if len(column):
            padded[len(column) : len(column) + plan.width] = column[-1]
        column = padded
    return column.reshape(shape)
