"""Traverse the code and data that a value refers to, to hash them or to collect references."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import os
import pickle
import random
import site
import sys
import sysconfig
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

LIBRARY_DIRECTORIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
)
# Before Python 3.15 this is an empty tuple, of which nothing is an instance.
LAZY_IMPORT_TYPE: Any = getattr(types, "LazyImportType", ())
GENERATOR_TYPES = (
    random.Random,
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
)
PICKLE_PROTOCOL = 5


def compute_fingerprint(value: Any, resolve_imports: bool = True) -> str:
    """Hash `value` with the user code and globals that it names, but not installed libraries.

    Stored studies hold these hashes, so a change to the token stream stops them from resuming.
    Format 1 hashed a `lazy import` by its type alone, which `resolve_imports=False` reproduces.
    """
    digest = hashlib.sha256()
    for token in _Tokenizer(value, resolve_imports).tokenize(value):
        digest.update(token if isinstance(token, bytes) else f"{token!r};".encode())
    return digest.hexdigest()[:32]


class ExternalReferences(NamedTuple):
    """Strings and path objects that may name files, and stateful random number generators."""

    paths: set[str]
    generators: list[Any]


def find_references(root: Any, *values: Any) -> ExternalReferences:
    """Collect the references of `root` and `values`. The package of `root` is user code."""
    collector = _ReferenceCollector(root)
    for _ in collector.tokenize(root, *values):
        pass
    return collector.references


def resolve_lazy_imports(namespace: dict[str, Any], names: Collection[str]) -> None:
    """Execute the `lazy import` statements that bind `names`, as their first use would.

    An import that fails stays unresolved, because the function may never use it.
    """
    for name in names:
        if isinstance(namespace.get(name), LAZY_IMPORT_TYPE):
            with contextlib.suppress(ImportError):
                namespace[name] = namespace[name].resolve()
        if isinstance(namespace.get(name), types.ModuleType):
            _resolve_lazy_submodules(namespace[name], names)


def _resolve_lazy_submodules(module: types.ModuleType, names: Collection[str]) -> None:
    """After `lazy import a.b.c`, each of `b` and `c` is imported on its first attribute access."""
    prefix = f"{module.__name__}."
    for pending_name in list(getattr(sys, "lazy_modules", ())):
        if pending_name.startswith(prefix):
            parent = module
            with contextlib.suppress(ImportError, AttributeError):
                for name in pending_name.removeprefix(prefix).split("."):
                    if name not in names:
                        break
                    parent = getattr(parent, name)


def list_referenced_names(code: types.CodeType) -> list[str]:
    """List the global and attribute names in `code` and its nested functions, sorted."""
    names = {name for name in code.co_names if not name.startswith("__")}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names.update(list_referenced_names(constant))
    return sorted(names)


class _Tokenizer:
    """A depth-first traversal that reduces objects to a stream of scalars and bytes."""

    def __init__(self, root: Any, resolve_imports: bool = True):
        self._root_package = (getattr(root, "__module__", None) or "").partition(".")[0]
        self._resolve_imports = resolve_imports
        self._visited_definitions: dict[int, Any] = {}
        self._ancestor_ids: set[int] = set()

    def tokenize(self, *values: Any) -> Iterator[Any]:
        for value in values:
            if isinstance(value, str | bytes | int | float | complex | None):
                yield value
            elif id(value) not in self._ancestor_ids:  # a container may contain itself
                self._ancestor_ids.add(id(value))
                yield from self._tokenize_object(value)
                self._ancestor_ids.remove(id(value))

    def _is_user_module(self, module_name: str) -> bool:
        package = module_name.partition(".")[0]
        path = getattr(sys.modules.get(module_name), "__file__", None)
        is_outside_libraries = bool(path) and not str(path).startswith(LIBRARY_DIRECTORIES)
        return package != "gasjax" and (
            package in ("__main__", self._root_package) or is_outside_libraries
        )

    def _tokenize_object(self, value: Any) -> Iterator[Any]:
        yield type(value).__name__ if not isinstance(value, jax.Array) else "ndarray"
        match value:
            case _ if isinstance(value, LAZY_IMPORT_TYPE):
                pass
            case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                yield from self.tokenize(jax.random.key_data(value))
            case jax.Array() | np.ndarray() | np.generic():
                array = np.asarray(value)
                elements = array.tolist() if array.dtype == object else array.tobytes()
                yield from self.tokenize(array.dtype.str, array.shape, elements)
            case pd.DataFrame() | pd.Series() | pd.Index():
                row_hashes = pd.util.hash_pandas_object(value).to_numpy()
                yield from self.tokenize(row_hashes, [*map(str, getattr(value, "columns", ()))])
            case Mapping():
                yield from self.tokenize(*value.items())
            case list() | tuple():
                yield from self.tokenize(len(value), *value)
            case set() | frozenset():
                yield sorted(map(compute_fingerprint, value))
            case functools.partial():
                yield from self.tokenize(value.func, value.args, value.keywords)
            case types.MethodType():
                yield from self.tokenize(value.__func__, value.__self__)
            case property():
                yield from self.tokenize(value.fget)
            case types.CodeType():
                yield from self.tokenize(value.co_code, value.co_consts, value.co_names)
            case types.ModuleType():
                yield value.__name__
            case types.FunctionType() | type():
                yield value.__qualname__
                if id(value) not in self._visited_definitions:
                    self._visited_definitions[id(value)] = value  # keeps the id from being reused
                    if isinstance(value, type):
                        yield from self._tokenize_class(value)
                    else:
                        yield from self._tokenize_function(value)
            case _ if dataclasses.is_dataclass(value):
                fields = (getattr(value, field.name, None) for field in dataclasses.fields(value))
                yield from self.tokenize(type(value), *fields)
            case _ if hasattr(value, "__wrapped__"):
                yield from self.tokenize(value.__wrapped__)
            case _ if self._is_user_module(type(value).__module__) and hasattr(value, "__dict__"):
                yield from self.tokenize(type(value), vars(value))
            case _:
                # An object that cannot be pickled, such as a lock, is hashed by its type alone.
                with contextlib.suppress(Exception):
                    yield self._pickle_object(value)

    def _pickle_object(self, value: Any) -> bytes:
        return pickle.dumps(value, PICKLE_PROTOCOL)

    def _tokenize_function(self, function: types.FunctionType) -> Iterator[Any]:
        code = function.__code__
        is_user_code = self._is_user_module(function.__globals__.get("__name__", "__main__"))
        # The closure of a library's nested function, such as a decorator, may hold user code.
        if not is_user_code and "<" not in code.co_qualname:
            return
        closure_values = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the cell is not assigned yet
                closure_values.append(cell.cell_contents)
        yield from self.tokenize(
            code, closure_values, function.__defaults__, function.__kwdefaults__
        )
        if is_user_code:
            names = list_referenced_names(code)
            yield from self._tokenize_namespace(function.__globals__, names, set())

    def _tokenize_namespace(
        self, namespace: dict[str, Any], names: list[str], visited_modules: set[str]
    ) -> Iterator[Any]:
        if self._resolve_imports:
            resolve_lazy_imports(namespace, names)
        for value in (namespace[name] for name in names if name in namespace):
            yield from self.tokenize(value)
            if (
                isinstance(value, types.ModuleType)
                and value.__name__ not in visited_modules
                and self._is_user_module(value.__name__)
            ):
                visited_modules.add(value.__name__)
                yield from self._tokenize_namespace(vars(value), names, visited_modules)

    def _tokenize_class(self, cls: type) -> Iterator[Any]:
        if not self._is_user_module(cls.__module__):
            return
        for name, member in sorted(vars(cls).items()):
            if not name.startswith("__") or name in ("__init__", "__call__"):
                yield from self.tokenize(name, getattr(member, "__wrapped__", member))
        for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
            yield from self.tokenize(field.name, field.metadata)
        yield from self.tokenize(cls.__bases__)


class _ReferenceCollector(_Tokenizer):
    """The same traversal without the contents of arrays, which may be large or traced."""

    def __init__(self, root: Any):
        super().__init__(root)
        self.references = ExternalReferences(set(), [])

    def tokenize(self, *values: Any) -> Iterator[Any]:
        for value in values:
            if isinstance(value, os.PathLike):
                self.references.paths.add(os.fsdecode(value))
            elif isinstance(value, str):
                if "." in value or os.sep in value:  # a bare word is an identifier or a label
                    self.references.paths.add(value)
            elif isinstance(value, GENERATOR_TYPES):
                self.references.generators.append(value)
            elif not isinstance(value, jax.Array | np.ndarray | pd.DataFrame | pd.Series):
                yield from super().tokenize(value)

    def _pickle_object(self, value: Any) -> bytes:
        """Find generators inside library objects, such as a frozen SciPy distribution."""
        generators = self.references.generators

        class GeneratorCollector(pickle.Pickler):
            def reducer_override(self, member: Any) -> Any:
                if isinstance(member, GENERATOR_TYPES):
                    generators.append(member)
                    return object, ()
                return NotImplemented

        GeneratorCollector(io.BytesIO(), PICKLE_PROTOCOL).dump(value)
        return b""
