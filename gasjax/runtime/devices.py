"""Which device compiled code runs on."""

import contextlib
from typing import Any

import jax

from gasjax.errors import InputError
from gasjax.numerics.backend import get_platform

# Below this many table cells, compiling for an accelerator takes longer than running on a CPU.
MIN_ACCELERATOR_CELLS = 2**19

# A platform name, or a `jax.Device`.
type DeviceOption = str | Any | None


def select_device(device: DeviceOption, cell_count: int) -> DeviceOption:
    """The requested device or, without one, the CPU for small work. None is JAX's default."""
    if device is None:
        platforms = jax.config.values["jax_platforms"]
        has_cpu = not platforms or "cpu" in platforms
        is_small = cell_count < MIN_ACCELERATOR_CELLS
        return "cpu" if is_small and has_cpu and jax.default_device.value is None else None
    if isinstance(device, jax.Device):
        return device
    try:
        return jax.local_devices(backend=str(device))[0]
    except RuntimeError:
        raise InputError(
            f'device={device!r} is not available. Give "cpu", a jax.Device, or "gpu" on a machine '
            "where the extra `cuda` is installed."
        ) from None


def use_device(device: DeviceOption, cell_count: int) -> contextlib.AbstractContextManager:
    """Run a `with` block on the result of `select_device`."""
    selected = select_device(device, cell_count)
    return contextlib.nullcontext() if selected is None else jax.default_device(selected)


def get_devices() -> list[Any]:
    """The devices that a batch may use: the default device if one is set, or all of its kind."""
    if isinstance(device := jax.default_device.value, jax.Device):
        return [device]
    return jax.local_devices(backend=get_platform())
