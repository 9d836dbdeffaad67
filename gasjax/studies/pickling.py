"""Pickle a task with the functions, Equinox classes and lazy imports of a notebook or script."""

import dataclasses
import io
import types
from collections.abc import Callable
from typing import Any, NoReturn

import cloudpickle
import equinox as eqx

from gasjax.studies.fingerprint import LAZY_IMPORT_TYPE, list_referenced_names, resolve_lazy_imports


def pickle_task(task: Any) -> bytes:
    stream = io.BytesIO()
    _TaskPickler(stream).dump(task)
    return stream.getvalue()


class _TaskPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        if isinstance(value, LAZY_IMPORT_TYPE):
            return _FailedImport, (repr(value),)
        if isinstance(value, types.FunctionType):
            resolve_lazy_imports(value.__globals__, list_referenced_names(value.__code__))
        reduction = super().reducer_override(value)
        is_equinox_class = isinstance(value, type) and issubclass(value, eqx.Module)
        if reduction is NotImplemented or not is_equinox_class:
            return reduction
        # cloudpickle creates an empty class and sets its attributes later, but Equinox registers
        # the pytree when the class is created, so the fields must exist by then.
        create_class, arguments, *state = reduction
        metadata = {field.name: dict(field.metadata) for field in dataclasses.fields(value)}
        return _create_class_with_fields, (create_class, arguments, metadata), *state


class _FailedImport:
    """Replaces a lazy import that failed on the client. Like it, this raises only when used."""

    def __init__(self, description: str):
        self._description = description

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ImportError(f"The study's function uses {self._description}, which the client lacks.")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # introspection, such as hasattr(value, "__wrapped__")
            raise AttributeError(name)
        self()


def _create_class_with_fields(
    create_class: Callable[..., type], arguments: tuple, field_metadata: dict[str, dict]
) -> type:
    metaclass, class_name, bases, namespace, *other_arguments = arguments
    fields = {
        name: dataclasses.field(kw_only=True, metadata=metadata)
        for name, metadata in field_metadata.items()
    }
    annotations = {"__annotations__": dict.fromkeys(fields, Any)}
    namespace = namespace | fields | annotations
    return create_class(metaclass, class_name, bases, namespace, *other_arguments)
