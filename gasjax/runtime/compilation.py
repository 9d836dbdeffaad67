"""Compile a function once: for this process, and for later ones through the disk cache.

A program is found by its signature, which needs no tracing, or else by its lowered form. The
second serves users' own laws, and tables that differ only in their column names.
"""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from gasjax.numerics.backend import is_cpu
from gasjax.runtime import cache_keys, disk_cache
from gasjax.runtime.devices import get_devices
from gasjax.runtime.hardware import get_device_memory, limit_blas_threads
from gasjax.runtime.memory import check_memory, release_free_memory
from gasjax.runtime.pytrees import Structure, flatten_arrays, has_tracers

MAX_CACHED_PROGRAMS = 256
# LLVM's expensive passes add a fifth to the compile time, and do not speed these programs up.
OPTIMIZED_OPTIONS: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True}
UNOPTIMIZED_OPTIONS = OPTIMIZED_OPTIONS | {"xla_backend_optimization_level": 0}


class MachineCode(NamedTuple):
    """A compiled function of lists of arrays, and the bytes that one call takes on a device."""

    call: Callable[..., list[jax.Array]]
    memory_bytes: int
    uses_lapack: bool


class Executable(NamedTuple):
    code: MachineCode
    output_tree: Any

    def run(self, *arguments: Any) -> list[np.ndarray]:
        """The leaves of the result."""
        with limit_blas_threads() if self.code.uses_lapack else contextlib.nullcontext():
            return [np.asarray(leaf) for leaf in self.code.call(*arguments)]


class _Memo:
    """An LRU cache in which concurrent requests for one key wait for a single computation."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots = collections.OrderedDict[Hashable, tuple[threading.Lock, list[Any]]]()

    def get[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            lock, values = self._slots.setdefault(key, (threading.Lock(), []))
            self._slots.move_to_end(key)
            if len(self._slots) > MAX_CACHED_PROGRAMS:
                self._slots.popitem(last=False)
        with lock:
            if not values:
                values.append(compute())
        return values[0]

    def clear(self) -> None:
        with self._lock:
            self._slots.clear()


_BY_SIGNATURE, _BY_PROGRAM = _Memo(), _Memo()


def clear_programs() -> None:
    """Release the programs of this process. The disk cache keeps them."""
    _BY_SIGNATURE.clear()
    _BY_PROGRAM.clear()


def call_compiled(function: Callable[..., PyTree], *arguments: PyTree, optimize: bool) -> PyTree:
    """`function(*arguments)` as one compiled program with NumPy results, or traced if they are."""
    if has_tracers(arguments):
        return function(*arguments)
    arrays, types, structure = flatten_arrays(arguments, to_device=False)
    executable = compile_function(_call_function, (function, structure), (types,), optimize)
    check_memory(executable.code.memory_bytes, get_device_memory())
    return executable.output_tree.unflatten(executable.run(tuple(arrays)))


def _call_function(function: Callable[..., PyTree], structure: Structure, arrays: list) -> PyTree:
    return function(*structure.insert_arrays(arrays))


def compile_function(
    function: Callable[..., PyTree],
    static_arguments: tuple,
    argument_types: tuple,
    optimize: bool,
    shardings: Sequence[Any] | None = None,
) -> Executable:
    """Compile `function(*static_arguments, *arguments)`. Both tuples must be hashable.

    Without `optimize`, a CPU compiles about twice as fast and runs two to five times as slowly.
    """
    devices = get_devices() if shardings else get_devices()[:1]
    options = (OPTIMIZED_OPTIONS if optimize else UNOPTIMIZED_OPTIONS) if is_cpu() else {}
    signature = function, static_arguments, argument_types, bool(shardings)

    def find_executable() -> Executable:
        environment = cache_keys.describe_environment(devices, options)
        # A sharded program is tied to its mesh, and is not stored.
        alias = None if shardings else cache_keys.compute_signature_key(signature, environment)
        if alias and (entry := disk_cache.read_entry(alias)):
            with contextlib.suppress(KeyError):  # the program itself was evicted
                code = _BY_PROGRAM.get(entry[0], lambda: _load_code(entry[0], devices))
                return Executable(code, jax.tree.structure(entry[1]))
        bound = functools.partial(function, *static_arguments)
        lowered, output_tree = _lower_function(bound, argument_types, shardings)
        key = None if shardings else cache_keys.compute_program_key(lowered, environment)
        if key is None:
            return Executable(_compile_code(lowered, options, None), output_tree)

        def load_or_compile() -> MachineCode:
            with contextlib.suppress(KeyError):
                return _load_code(key, devices)
            return _compile_code(lowered, options, key)

        code = _BY_PROGRAM.get(key, load_or_compile)
        if alias:
            # The structure of an Equinox module does not survive pickling, but an instance does.
            template = output_tree.unflatten([0] * output_tree.num_leaves)
            disk_cache.write_entry(alias, (key, template))
        return Executable(code, output_tree)

    settings = jax.enable_x64.value, jax.default_matmul_precision.value
    return _BY_SIGNATURE.get((signature, settings, devices[0], len(options)), find_executable)


def _lower_function(
    function: Callable[..., PyTree], argument_types: tuple, shardings: Sequence[Any] | None
) -> tuple[Any, Any]:
    """The results are a flat list, so that no field or column name enters the program."""
    output_trees = []

    def run_program(*arguments: Any) -> list[jax.Array]:
        leaves, tree = jax.tree.flatten(function(*arguments))
        output_trees.append(tree)
        return leaves

    # If unused arguments were dropped, equal programs could read different ones.
    options: dict[str, Any] = {"in_shardings": shardings} if shardings else {}
    jitted = jax.jit(run_program, keep_unused=True, **options)
    return jitted.lower(*argument_types), output_trees[0]


def _compile_code(lowered: Any, options: dict[str, Any], key: str | None) -> MachineCode:
    from jax.experimental.serialize_executable import serialize

    compiled = lowered.compile(options)
    release_free_memory()
    usage = compiled.memory_analysis()
    memory_bytes = 1 + (usage.temp_size_in_bytes + usage.output_size_in_bytes if usage else 0)
    code = MachineCode(compiled, memory_bytes, "lapack_" in lowered.as_text())
    if key:
        with contextlib.suppress(Exception):  # not every backend can serialize every program
            disk_cache.write_entry(key, (serialize(compiled), *code[1:]))
    return code


def _load_code(key: str, devices: list[Any]) -> MachineCode:
    """Raises KeyError if the disk cache has no usable entry."""
    from jax.experimental.serialize_executable import deserialize_and_load

    try:
        serialized, memory_bytes, uses_lapack = disk_cache.read_entry(key)
        if uses_lapack:
            _initialize_lapack()
        payload, input_tree, output_tree = serialized
        call = deserialize_and_load(payload, input_tree, output_tree, devices[0].client, devices)
    except Exception as error:
        raise KeyError(key) from error
    return MachineCode(call, memory_bytes, uses_lapack)


@functools.cache
def _initialize_lapack() -> None:
    """JAX binds LAPACK while it lowers a call to it, which a stored program has skipped."""
    jax.jit(jax.lax.linalg.cholesky_p.bind).lower(jax.ShapeDtypeStruct((2, 2), jnp.float32))
