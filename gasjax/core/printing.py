"""Format a module as the constructor call that creates it."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np

MAX_PRINTED_ENTRIES = 8


def format_call(value: Any) -> str:
    """The call that creates `value`. Default arguments are omitted, except a law's parameters."""
    if isinstance(value, eqx.Module):
        arguments: list[str] = []
        for field in dataclasses.fields(value):
            argument = getattr(value, field.name)
            text, default = format_call(argument), _format_default(field)
            if default is None and isinstance(argument, eqx.Module) and not arguments:
                arguments.append(text)
            elif text != (default or "None") or "parameter" in field.metadata:
                arguments.append(f"{field.name}={text}")
        return f"{type(value).__name__}({', '.join(arguments)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {format_call(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(format_call, value))}]"
    if eqx.is_array(value):
        if isinstance(value, jax.core.Tracer) or value.size > MAX_PRINTED_ENTRIES:
            return f"<array of shape {value.shape}>"
        return format_call(np.asarray(value).tolist())
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _format_default(field: dataclasses.Field) -> str | None:
    """The formatted default of `field`, or None if the field is required."""
    if field.default_factory is not dataclasses.MISSING:
        return format_call(field.default_factory())
    return None if field.default is dataclasses.MISSING else format_call(field.default)
