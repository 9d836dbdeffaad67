"""Keep the float32 and float64 conversions of a NumPy constant apart.

JAX 0.11 and 0.12 cache the conversion of a NumPy array by its identity alone, for as long as any
trace holds it. An array that both a float64 law and the caller's float32 code use then has the
wrong type in one of them. Clearing JAX's caches would make the caller's functions compile again,
so the conversion is replaced by an equal one whose cache key includes the type.
"""

import functools
import weakref

import jax
import numpy as np
from jax._src import dtypes, literals

_CONVERSIONS: weakref.WeakValueDictionary[tuple[int, np.dtype], np.ndarray] = (
    weakref.WeakValueDictionary()
)


@functools.cache
def isolate_constant_precision() -> None:
    """Install the conversion, once, if this version of JAX shares it between precisions."""
    probe = np.zeros(1)
    with jax.enable_x64(False):
        single = dtypes.canonicalize_value(probe)
    with jax.enable_x64(True):
        if dtypes.canonicalize_value(probe).dtype == single.dtype:
            dtypes.register_canonicalize_value_handler(np.ndarray, _convert_array)


def _convert_array(array: np.ndarray) -> np.ndarray:
    array_type = jax.typeof(array)
    key = id(array), array_type.dtype
    if (converted := _CONVERSIONS.get(key)) is None:
        converted = literals.TypedNdArray(np.asarray(array, array_type.dtype), array_type)
        _CONVERSIONS[key] = converted
        weakref.finalize(converted, id, array)  # keeps `array` alive, and so its id unique
    return converted
