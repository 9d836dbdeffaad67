"""Detect NumPy and `random` draws during tracing, which JAX would compile in as constants."""

import contextlib
import contextvars
import pickle
import random
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from gasjax.errors import InputError

GLOBAL_RANDOM = "the random module's global generator"
# sys.monitoring reserves the other identifiers for debuggers, coverage, profilers and optimizers.
MONITORING_TOOL_IDS = (4, 3)
# An unseeded generator of NumPy or of the standard library gets its entropy through one of these.
ENTROPY_FUNCTIONS = (
    random.Random.seed,
    random.SystemRandom.getrandbits,
    random.SystemRandom.random,
)

_DETECTED_SOURCES = contextvars.ContextVar[set[str] | None]("detected_sources", default=None)
_MONITOR_LOCK = threading.Lock()


def trace_without_host_randomness[T](trace: Callable[[], T], generators: list[Any]) -> T:
    """Return `trace()`, or raise InputError if a second call would draw other random numbers.

    That is so if it advances a global generator or one of `generators`, or creates an unseeded
    one. A generator that it creates from a constant seed is deterministic, and is allowed.
    """
    with _detect_draws(generators) as sources:
        result = trace()
    if not sources:
        return result
    # First imports and other threads also use generators, so a second trace has to confirm it.
    jax.clear_caches()  # or a nested jit function would not be traced again
    with _detect_draws(generators) as sources, _record_random_calls() as random_calls:
        result = trace()
    if not random_calls:
        sources.discard(GLOBAL_RANDOM)
    if not sources:
        return result
    jax.clear_caches()
    raise InputError(
        f"The study's function draws from {' and '.join(sorted(sources))}. With jit=True that "
        "happens once, during compilation, so every repeat would get the same random numbers. "
        "Draw them from the key with jax.random, or pass jit=False."
    )


@contextlib.contextmanager
def _detect_draws(generators: list[Any]) -> Iterator[set[str]]:
    """Yield a set that holds, after the block, a description of each source of randomness."""
    _install_entropy_monitor()
    sources: set[str] = set()
    initial_states = _get_states(generators)
    token = _DETECTED_SOURCES.set(sources)
    try:
        yield sources
    finally:
        _DETECTED_SOURCES.reset(token)
    for initial, final in zip(initial_states, _get_states(generators), strict=True):
        if initial != final:
            sources.add(initial[0])


def _get_states(generators: list[Any]) -> list[tuple[str, Any]]:
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
    states = [
        (GLOBAL_RANDOM, random.getstate()),
        ("numpy.random's global generator", pickle.dumps(numpy_state)),
    ]
    for generator in generators:
        if not isinstance(generator, random.SystemRandom):  # it has no state
            library = "random" if isinstance(generator, random.Random) else "numpy.random"
            states.append((f"a {library}.{type(generator).__name__}", pickle.dumps(generator)))
    return states


@contextlib.contextmanager
def _record_random_calls() -> Iterator[list[str]]:
    """Record this thread's calls to `random`'s global generator. Dask's threads also use it."""
    calls: list[str] = []
    global_generator = vars(random)["seed"].__self__

    def record_call(frame: types.FrameType, event: str, function: Any) -> None:
        if event == "c_call" and getattr(function, "__self__", None) is global_generator:
            calls.append(function.__name__)
        elif frame.f_globals is vars(random) and frame.f_locals.get("self") is global_generator:
            calls.append(frame.f_code.co_name)  # every second `gauss` returns a cached value

    previous_profiler = sys.getprofile()
    sys.setprofile(record_call)
    try:
        yield calls
    finally:
        sys.setprofile(previous_profiler)


def _install_entropy_monitor() -> None:
    """Monitor only ENTROPY_FUNCTIONS, so that no other code runs slower."""
    monitoring = sys.monitoring
    with _MONITOR_LOCK:
        owners = [monitoring.get_tool(tool_id) for tool_id in MONITORING_TOOL_IDS]
        if __name__ in owners or None not in owners:
            return
        tool_id = MONITORING_TOOL_IDS[owners.index(None)]
        monitoring.use_tool_id(tool_id, __name__)
        monitoring.register_callback(tool_id, monitoring.events.PY_START, _record_entropy_use)
        for function in ENTROPY_FUNCTIONS:
            monitoring.set_local_events(tool_id, function.__code__, monitoring.events.PY_START)


def _record_entropy_use(code: types.CodeType, instruction_offset: int) -> None:
    sources = _DETECTED_SOURCES.get()
    # `a` is the seed parameter of `Random.seed`.
    if sources is not None and (code.co_name != "seed" or sys._getframe(1).f_locals["a"] is None):
        sources.add("an unseeded NumPy or random generator")
