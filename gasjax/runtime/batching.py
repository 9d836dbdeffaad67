"""One driver that maps a function over many problems, inside a memory budget."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from gasjax.errors import InputError
from gasjax.numerics.backend import is_cpu
from gasjax.runtime import hardware
from gasjax.runtime.devices import get_devices
from gasjax.runtime.program import Plan, Program
from gasjax.runtime.pytrees import has_tracers
from gasjax.runtime.threads import map_parallel

# CPU_BATCH_SIZE bounds the cache footprint and the wait for the slowest lane of a loop, and
# CPU_STEP_COUNT batches in one call amortize its overhead.
CPU_BATCH_SIZE, CPU_STEP_COUNT = 128, 16
# An accelerator needs large batches. It has few sizes, so that a new length rarely compiles.
ACCELERATOR_BATCH_SIZES = (256, 4096, 65536)
ACCELERATOR_FIT_COUNT = 64
# For fewer light items than this, optimizing the code takes longer than running it.
MIN_OPTIMIZED_ROWS = 1000
UNOPTIMIZED_BATCH_SIZE = 16


def batch_map(
    function: Callable[..., PyTree],
    items: PyTree,
    *shared: PyTree,
    heavy: bool = False,
    memory: int | None = None,
) -> PyTree:
    """Map a JAX function over many items, on all cores or local accelerators.

    The result is that of `jax.vmap`, but the work runs in batches of one compiled size and in
    bounded memory. Call it outside `jax.jit`.

    Args:
        function: Called as `function(item, *shared)`.
        items: A pytree of arrays, which are split along their first axis.
        *shared: Pytrees that every call gets whole.
        heavy: Whether one item keeps a core busy, as a fit does. A CPU then runs one at a time.
        memory: The working memory on each device, in bytes. By default it is half of the memory
            limit, and at most 1 GiB for each core of a CPU.

    Returns:
        The stacked results, as NumPy arrays.

    Raises:
        InputError: If the arrays differ in length, or one item needs more than the device's memory.
    """
    items = jax.tree.map(np.asarray, items)
    count = _count_items(items)
    plan = plan_heavy_batches(count) if heavy else plan_light_batches(count)
    return run_plan(function, items, shared, plan, memory)


def run_plan(
    function: Callable[..., PyTree],
    items: PyTree[np.ndarray],
    shared: tuple[PyTree, ...],
    plan: Plan,
    memory: int | None = None,
) -> PyTree:
    """`batch_map` under a given plan."""
    program = Program(function, items, shared, plan, memory or hardware.get_memory_budget())
    plan, columns = program.plan, jax.tree.leaves(items)
    count, stride = len(columns[0]), plan.width * plan.steps
    results: list[np.ndarray] = []
    allocating = threading.Lock()

    def run_call(start: int) -> Any:
        leaves, tree = program([column[start : start + stride] for column in columns])
        with allocating:
            if not results:
                results.extend(np.empty((count, *leaf.shape[1:]), leaf.dtype) for leaf in leaves)
        for result, leaf in zip(results, leaves, strict=True):
            result[start : start + stride] = leaf
        return tree

    trees = map_parallel(run_call, range(0, max(count, 1), stride), plan.threads)
    return trees[0].unflatten(results)


def _count_items(items: PyTree) -> int:
    lengths = {len(column) for column in jax.tree.leaves(items)}
    if len(lengths) != 1:
        raise InputError(f"The items must have one length, not {sorted(lengths)}.")
    return lengths.pop()


def plan_heavy_batches(count: int) -> Plan:
    """The batch size does not depend on the number of cores or devices, so nor does rounding."""
    batch = 1 if is_cpu() else min(max(count, 1), ACCELERATOR_BATCH_SIZES[0])
    devices = min(len(get_devices()), -(-max(count, 1) // batch))
    return Plan(batch, 1, hardware.count_workers(), devices)


def plan_light_batches(count: int) -> Plan:
    is_short = count < MIN_OPTIMIZED_ROWS
    devices = 1 if is_short else len(get_devices())
    if not is_cpu():
        sufficient = (size for size in ACCELERATOR_BATCH_SIZES if size * devices >= count)
        return Plan(next(sufficient, ACCELERATOR_BATCH_SIZES[-1]), 1, 1, devices)
    batch = UNOPTIMIZED_BATCH_SIZE if is_short else CPU_BATCH_SIZE
    return Plan(batch, CPU_STEP_COUNT, hardware.count_workers(), devices, optimize=not is_short)


def apply_to_rows(
    function: Callable[..., PyTree],
    rows: PyTree,
    *shared: PyTree,
    heavy: bool = False,
    planned_rows: int | None = None,
) -> PyTree:
    """`batch_map` for concrete arrays, and `map_rows` for tracers.

    Calls that give the same `planned_rows` share one program, whatever their lengths.
    """
    if has_tracers((rows, shared)):
        return map_rows(lambda row: function(row, *shared), rows, heavy=heavy)
    count = _count_items(rows) if planned_rows is None else planned_rows
    plan = plan_heavy_batches(count) if heavy else plan_light_batches(count)
    return run_plan(function, rows, shared, plan)


def map_rows(function: Callable[..., PyTree], *columns: PyTree, heavy: bool = False) -> PyTree:
    """`jax.vmap` in batches of bounded memory, for use inside compiled code.

    Args:
        function: Called with one row of each of the `columns`.
        *columns: Pytrees of arrays with one length.
        heavy: Whether one row keeps a core busy. A CPU then runs one at a time.

    Returns:
        The stacked results.
    """
    if heavy:
        return map_fits(lambda row: function(*row), columns)
    batch_size = CPU_BATCH_SIZE if is_cpu() else ACCELERATOR_BATCH_SIZES[1]
    return _map_in_batches(lambda row: function(*row), columns, batch_size)


def map_fits(fit: Callable[[PyTree], PyTree], items: PyTree) -> PyTree:
    """`jax.vmap(fit)(items)` for whole fits, for use inside compiled code.

    A CPU runs one at a time, so that each stays in its cache and none waits for the slowest.
    """
    if is_cpu():
        return jax.lax.map(fit, items)
    return _map_in_batches(fit, items, ACCELERATOR_FIT_COUNT)


def _map_in_batches(function: Callable[[PyTree], PyTree], items: PyTree, max_size: int) -> PyTree:
    count = len(jax.tree.leaves(items)[0])
    batch_count = -(-count // max_size)
    # Pad with the last item, where `lax.map` would compile a second copy for the remainder.
    padded_count = batch_count * -(-count // batch_count)
    rows = np.minimum(np.arange(padded_count), count - 1).reshape(batch_count, -1)
    results = jax.lax.map(jax.vmap(function), jax.tree.map(lambda column: column[rows], items))
    return jax.tree.map(lambda leaf: leaf.reshape(rows.size, *leaf.shape[2:])[:count], results)
