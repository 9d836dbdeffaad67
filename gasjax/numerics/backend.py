"""The array namespace, the precision and the platform that a computation uses.

Statistics and closed-form fits are written once against `xp = get_namespace(...)`. NumPy then runs
them without compiling, and JAX still traces them under `jit`, `vmap` and `grad`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy or JAX array. Their union would need a cast at nearly every operation.
AnyArray = Any
# The module `numpy` or `jax.numpy`.
type Namespace = Any

_FLOAT32_DIGIT_FRACTION = np.finfo(np.float32).nmant / np.finfo(np.float64).nmant


def get_namespace(*arrays: Any) -> Namespace:
    """`jax.numpy` if any of `arrays` is a JAX array or tracer, and otherwise `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def stop_gradient(array: AnyArray) -> AnyArray:
    return jax.lax.stop_gradient(array) if isinstance(array, jax.Array) else array


def is_float64() -> bool:
    return jax.enable_x64.value


def scale_tolerance(tolerance: float) -> float:
    """A float64 rounding tolerance or, in float32, one that uses the same fraction of digits."""
    return tolerance if is_float64() else tolerance**_FLOAT32_DIGIT_FRACTION


def get_tiny() -> float:
    """A negligible positive number whose logarithm and reciprocal are finite."""
    return 1e-300 if is_float64() else 1e-30


def get_platform() -> str:
    """The platform that JAX now compiles for, which `jax.default_device` can change."""
    device: Any = jax.default_device.value
    return jax.default_backend() if device is None else getattr(device, "platform", device)


def is_cpu() -> bool:
    return get_platform() == "cpu"
