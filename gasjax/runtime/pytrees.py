"""Flatten and convert pytrees once, since that can cost more than a small compiled call."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jaxtyping import PyTree


class Structure(NamedTuple):
    """All of a pytree but its arrays, which are None among the `leaves`."""

    tree: Any
    leaves: tuple[Any, ...]

    def insert_arrays(self, arrays: list[Any]) -> PyTree:
        rest = iter(arrays)
        return self.tree.unflatten([next(rest) if leaf is None else leaf for leaf in self.leaves])


class FlatTree(NamedTuple):
    """The arrays of a pytree, their abstract `types`, and the rest."""

    arrays: list[Any]
    types: tuple[Any, ...]
    structure: Structure


_CACHE: dict[tuple, Any] = {}


def flatten_arrays(value: PyTree | FlatTree, to_device: bool = True) -> FlatTree:
    if isinstance(value, FlatTree):
        return value
    leaves, tree = jax.tree.flatten(value)
    are_arrays = list(map(eqx.is_array, leaves))
    arrays = [leaf for leaf, is_array in zip(leaves, are_arrays, strict=True) if is_array]
    if to_device and not has_tracers(arrays):
        with jax.ensure_compile_time_eval():
            arrays = jax.device_put(arrays)
    rest = tuple(None if is_array else x for x, is_array in zip(leaves, are_arrays, strict=True))
    return FlatTree(arrays, tuple(map(jax.typeof, arrays)), Structure(tree, rest))


def flatten_cached(module: eqx.Module) -> FlatTree:
    """`flatten_arrays`, cached for the lifetime of a module whose arrays are not modified."""
    return _cache_for_module(flatten_arrays, module)


def to_numpy[T](tree: T) -> T:
    """The same pytree, with every JAX array or NumPy scalar as a NumPy array."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if eqx.is_array(leaf) else leaf, tree)


def to_numpy_cached[M: eqx.Module](module: M) -> M:
    return _cache_for_module(to_numpy, module)


def _cache_for_module(convert: Callable[[Any], Any], module: eqx.Module) -> Any:
    key = convert, id(module), jax.enable_x64.value, jax.default_device.value
    if key in _CACHE:
        return _CACHE[key]
    converted = convert(module)
    if not has_tracers(module):
        _CACHE[key] = converted
        weakref.finalize(module, _CACHE.pop, key, None)
    return converted


def has_tracers(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_tracing() -> bool:
    """Whether this runs inside any JAX transformation."""
    current = get_opaque_trace_state()
    with jax.core.eval_context():
        return current != get_opaque_trace_state()
