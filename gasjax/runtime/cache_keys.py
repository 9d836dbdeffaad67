"""Keys under which a compiled program is stored."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jaxlib.xla_client
import numpy as np

_PACKAGE = "gasjax"
# Their code is traced into programs.
_TRACED_LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpy")
_PRIMITIVES = (str, bytes, bool, int, float, types.NoneType)
_FOREIGN_ARRAY_TYPES = (np.dtype, jax.ShapeDtypeStruct, jax.core.ShapedArray)


class _UserCodeError(Exception):
    """A value's behaviour is not determined by the source of gasjax."""


def compute_signature_key(signature: Any, environment: str) -> str | None:
    """A key that needs no tracing, or None if `signature` holds code from outside gasjax."""
    with contextlib.suppress(_UserCodeError):
        return _compute_hash(_hash_sources(), environment, *_describe_value(signature))
    return None


def compute_program_key(lowered: Any, environment: str) -> str | None:
    """A key from the lowered program and its constants, or None if it calls back into Python."""
    text, constants = lowered.as_text(), getattr(lowered._lowering, "const_args", ())
    if "callback" in text:
        return None
    data = (np.asarray(array).tobytes() for array in constants)
    return _compute_hash(environment, str(lowered.in_tree), text, *data)


def describe_environment(devices: list[Any], options: dict[str, Any]) -> str:
    """All that affects the machine code beyond the program: hardware, versions and settings."""
    settings = {
        name: value
        for name, value in jax.config.values.items()
        if "cache" not in name and "log" not in name and name != "jax_default_device"
    }
    hardware = jaxlib.xla_client.get_topology_for_devices(devices).fingerprint()
    compiler = jax.__version__, jaxlib.__version__, devices[0].client.platform_version
    identifiers = [(device.id, device.device_kind) for device in devices]
    return repr((hardware, identifiers, compiler, options, os.environ.get("XLA_FLAGS"), settings))


@functools.cache
def _hash_sources() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    specs = filter(None, map(importlib.util.find_spec, _TRACED_LIBRARIES))
    # Reinstalling a library rewrites its files, and reading its version would import it.
    installations = [(spec.origin, Path(str(spec.origin)).stat().st_mtime_ns) for spec in specs]
    return _compute_hash(sys.version, repr(installations), *map(Path.read_bytes, sources))


def _describe_value(value: Any) -> Iterator[str]:
    if type(value) in _PRIMITIVES or isinstance(value, _FOREIGN_ARRAY_TYPES):
        yield repr(value)
    elif isinstance(value, type | types.FunctionType):
        is_known = value.__module__.partition(".")[0] in (_PACKAGE, "builtins")
        if not is_known or "<" in value.__qualname__:  # a closure can hold anything
            raise _UserCodeError
        yield f"{value.__module__}.{value.__qualname__}"
    elif isinstance(value, jax.tree_util.PyTreeDef):
        yield from _describe_value((value.node_data(), value.children()))
    elif isinstance(value, tuple | list):
        yield f"{type(value).__name__}[{len(value)}]"
        for item in value:
            yield from _describe_value(item)
    elif type(value).__module__.startswith("equinox.") and not getattr(value, "__dict__", None):
        yield type(value).__name__  # Equinox's marker for an absent attribute
    else:
        raise _UserCodeError


def _compute_hash(*parts: str | bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="backslashreplace") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()
