"""Compute chunks of a study's runs in the current process."""

import contextlib
import functools
import platform
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import pandas as pd

from gasjax.errors import InputError
from gasjax.numerics.backend import is_cpu
from gasjax.runtime import hardware
from gasjax.runtime.batching import plan_heavy_batches
from gasjax.runtime.precision import precision
from gasjax.runtime.program import Program
from gasjax.runtime.pytrees import flatten_arrays
from gasjax.studies import records
from gasjax.studies.fingerprint import compute_fingerprint, find_references
from gasjax.studies.grid import REPEAT, RunIndices
from gasjax.studies.inputs import InputFiles, InputRecorder
from gasjax.studies.randomness import trace_without_host_randomness
from gasjax.studies.task import StudyTask
from gasjax.version import __version__

# A CPU computes runs sequentially. This many runs in each call amortize the dispatch overhead.
CPU_RUNS_PER_CALL = 64
MAX_TRACE_STATES = 256


class StudyChunk(NamedTuple):
    """Finished runs. `table` is indexed by run, and `batch_width` runs are computed in parallel."""

    runs: RunIndices
    table: pd.DataFrame
    elapsed_seconds: float
    batch_width: int
    environment: dict[str, Any]
    inputs: InputFiles


class _TraceState:
    """The files that were read while tracing a function, whose contents are now constants.

    It is a static argument, hashed by identity, so a new instance forces a new compilation.
    """

    def __init__(self) -> None:
        self.inputs = InputFiles()


_TRACE_STATES: dict[str, _TraceState] = {}
_TRACE_STATES_LOCK = threading.Lock()


def _get_trace_state(fingerprint: str) -> _TraceState:
    """Return the state for this code and static data, or a new one if an input file changed."""
    with _TRACE_STATES_LOCK:
        state = _TRACE_STATES.pop(fingerprint, None)
        if state and state.inputs.find_changed_path():
            jax.clear_caches()  # a nested jit function may have read the file
            state = None
        if len(_TRACE_STATES) >= MAX_TRACE_STATES:
            del _TRACE_STATES[next(iter(_TRACE_STATES))]
        return _TRACE_STATES.setdefault(fingerprint, state or _TraceState())


class ChunkRunner:
    """Runs one task. Any number of threads may call it, and they share one memory budget."""

    def __init__(self, task: StudyTask):
        self.task, self.is_cancelled = task, False
        self._programs: dict[tuple, tuple[Program, _TraceState]] = {}
        self._compilation_locks: dict[tuple, threading.Lock] = {}
        self._memory_budget = self._free_memory = task.memory or hardware.get_memory_budget()
        self._memory_released = threading.Condition()
        self._hash_cache: dict[tuple, str | None] = {}

    def run_chunk(self, runs: RunIndices) -> StudyChunk:
        """Compute `runs`, which must belong to one group of the grid."""
        with hardware.limit_blas_threads():
            if self.task.jit:
                program, trace_state = self._get_program(runs)
                start_time, batch_width = time.perf_counter(), program.plan.width
                tables, inputs = self._run_compiled(program, runs), trace_state.inputs
            else:
                start_time, batch_width = time.perf_counter(), 1
                with precision(self.task.precision):
                    tables, inputs = self._run_uncompiled(runs)
        results = records.concatenate_tables(tables)
        labels = self.task.grid.get_labels(results.index.to_numpy())
        if duplicates := [name for name in results if name in labels]:
            raise InputError(
                f"The function returns {duplicates[0]!r}, a column that the table has already."
            )
        table = pd.concat([labels, results], axis=1)
        elapsed_seconds = time.perf_counter() - start_time
        return StudyChunk(runs, table, elapsed_seconds, batch_width, _get_environment(), inputs)

    def _get_program(self, runs: RunIndices) -> tuple[Program, _TraceState]:
        static, continuous, repeats = self.task.grid.get_parameters(runs[:1])
        group_key = tuple(map(id, static.values()))
        with self._compilation_locks.setdefault(group_key, threading.Lock()):
            if group_key not in self._programs:
                with precision(self.task.precision):
                    self._programs[group_key] = self._compile_group(static, (continuous, repeats))
        return self._programs[group_key]

    def _compile_group(self, static: dict[str, Any], items: tuple) -> tuple[Program, _TraceState]:
        task, steps = self.task, CPU_RUNS_PER_CALL if is_cpu() else 1
        plan = plan_heavy_batches(task.grid.group_size)._replace(steps=steps, threads=1)
        # A mutated function or object keeps its identity, so the cache key needs its fingerprint.
        objects = eqx.filter((task.fixed, static), eqx.is_array, inverse=True)
        trace_state = _get_trace_state(task.function_fingerprint + compute_fingerprint(objects))
        target = task.function, task.takes_repeat, trace_state
        arguments = target, np.uint32(task.seed), self._device_fixed, static
        try:
            return Program(_trace_run, items, arguments, plan, self._memory_budget), trace_state
        except jax.errors.JAXTypeError as error:
            raise InputError(
                "The study's function cannot be compiled: it needs the concrete value of its key, "
                "of repeat or of a float in grid. Write it in jax.numpy, or pass jit=False."
            ) from error

    @functools.cached_property
    def _device_fixed(self) -> Any:
        """The fixed arguments, transferred to the device once for all groups."""
        return flatten_arrays(self.task.fixed)

    @functools.cached_property
    def _referenced_paths(self) -> set[str]:
        return find_references(self.task.function, self.task.fixed).paths

    def _run_compiled(self, program: Program, runs: RunIndices) -> list[pd.DataFrame]:
        columns = jax.tree.leaves(self.task.grid.get_parameters(runs)[1:])
        stride, outputs = program.plan.width * program.plan.steps, []
        with self._reserve_memory(min(program.memory_bytes, self._memory_budget)):
            for start in range(0, len(runs), stride):
                self._raise_if_cancelled()
                leaves, tree = program([column[start : start + stride] for column in columns])
                outputs.append(leaves)
        stacked_records = tree.unflatten(map(np.concatenate, zip(*outputs, strict=True)))
        return [record.to_table(runs) for record in stacked_records]

    def _run_uncompiled(self, runs: RunIndices) -> tuple[list[pd.DataFrame], InputFiles]:
        task, recorder = self.task, InputRecorder(self._hash_cache)
        static, continuous, repeats = task.grid.get_parameters(runs)
        paths = self._referenced_paths | find_references(static).paths
        tables = []
        for index, repeat in enumerate(repeats.tolist()):
            self._raise_if_cancelled()
            run = runs[index : index + 1]
            scalars = {name: values[index].item() for name, values in continuous.items()}
            arguments = task.fixed | static | scalars
            try:
                with recorder.record_call():
                    result = _call_function(
                        task.function, task.takes_repeat, task.seed, repeat, arguments
                    )
            except Exception as error:
                (labels,) = task.grid.get_labels(run).to_dict("records")
                error.add_note(f"Raised in the run {labels}.")
                raise
            tables += [record.to_table(run) for record in records.create_host_records(result)]
        return tables, recorder.collect_inputs(paths)

    def _raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise InterruptedError

    @contextlib.contextmanager
    def _reserve_memory(self, byte_count: int) -> Iterator[None]:
        with self._memory_released:
            self._memory_released.wait_for(lambda: self._free_memory >= byte_count)
            self._free_memory -= byte_count
        try:
            yield
        finally:
            with self._memory_released:
                self._free_memory += byte_count
                self._memory_released.notify_all()


def _trace_run(
    item: tuple[dict, jax.Array], target: tuple, seed: jax.Array, fixed: dict, static: dict
) -> list[records.RunRecord]:
    (continuous, repeat), (function, takes_repeat, trace_state) = item, target
    arguments = fixed | static | continuous
    references, recorder = find_references(function, arguments), InputRecorder({})

    def trace() -> Any:
        with recorder.record_call():
            return _call_function(function, takes_repeat, seed, repeat, arguments)

    result = trace_without_host_randomness(trace, references.generators)
    inputs = recorder.collect_inputs(references.paths)
    with _TRACE_STATES_LOCK:  # replaced and never mutated, since finished chunks refer to it
        inputs.merge(trace_state.inputs)
        trace_state.inputs = inputs
    return records.create_traced_records(result)


def _call_function(
    function: Callable, takes_repeat: bool, seed: Any, repeat: Any, arguments: dict
) -> Any:
    # The PRNG implementation is explicit, so that JAX's configuration cannot change the draws.
    with jax.threefry_partitionable(True):
        key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), repeat)
        return function(key, **arguments, **({REPEAT: repeat} if takes_repeat else {}))


@functools.cache
def _get_environment() -> dict[str, Any]:
    return {
        "gasjax": __version__,
        "jax": jax.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.local_device_count(),
        "machine": platform.machine(),
    }
