"""Map a function over items on threads that inherit the caller's JAX settings."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from gasjax.runtime.memory import INHERITED_LIMIT, get_host_memory
from gasjax.runtime.progress import reserve_step

_THREAD_LOCAL_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_device,
    jax.default_matmul_precision,
)
# The number of tasks that run beside each other at the levels above this one.
_OUTER_WORKERS = contextvars.ContextVar("outer_workers", default=1)


def map_parallel[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    max_workers: int,
    *,
    are_uneven: bool = False,
) -> list[Result]:
    """`[function(item) for item in items]`, with each item an equal step of the progress bar.

    A nested call divides `max_workers` by the outer workers, unless those were declared
    `are_uneven`: then a long task must be able to use the cores that the short ones have left.
    """
    inputs = list(items)
    steps = [reserve_step(1 / (len(inputs) - index)) for index in range(len(inputs))]
    worker_count = min(max_workers // _OUTER_WORKERS.get(), len(inputs))

    def run_step(index: int) -> Result:
        with steps[index]:
            return function(inputs[index])

    if worker_count <= 1:
        return [run_step(index) for index in range(len(inputs))]
    settings = [(setting, setting.value) for setting in _THREAD_LOCAL_SETTINGS]
    context = contextvars.copy_context()
    context.run(INHERITED_LIMIT.set, get_host_memory())
    context.run(_OUTER_WORKERS.set, _OUTER_WORKERS.get() * (1 if are_uneven else worker_count))

    def run_in_thread(index: int) -> Result:
        with contextlib.ExitStack() as stack:
            for setting, value in settings:
                stack.enter_context(setting(value))
            return context.copy().run(run_step, index)

    with ThreadPoolExecutor(worker_count) as pool:
        return list(pool.map(run_in_thread, range(len(inputs))))
