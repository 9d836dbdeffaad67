"""Convert the return values of a study's function to table rows."""

import collections
import math
from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from gasjax.errors import InputError
from gasjax.studies.columns import normalize_column
from gasjax.studies.grid import RunIndices


class _StaticText(eqx.Module):
    """An array of strings that passes through compiled code as part of the pytree structure."""

    shape: tuple[int, ...] = eqx.field(static=True)
    strings: tuple[str, ...] = eqx.field(static=True)


class RunRecord(eqx.Module):
    """Named values that broadcast together. Each element of the broadcast shape is a row."""

    names: tuple[str, ...] = eqx.field(static=True)
    values: list[Any]

    def to_table(self, runs: RunIndices) -> pd.DataFrame:
        """Build a table indexed by run, from arrays whose leading axis is `runs`."""
        arrays = dict(zip(self.names, map(_convert_to_numpy, self.values), strict=True))
        shapes = {name: array.shape[1:] for name, array in arrays.items()}
        try:
            shape = np.broadcast_shapes(*shapes.values())
        except ValueError:
            raise InputError(
                f"The values of one dict must broadcast together, but their shapes are {shapes}. "
                "Return a list of dicts, one for each shape."
            ) from None
        columns: dict[str, Any] = {}
        for (name, array), value in zip(arrays.items(), self.values, strict=True):
            aligned = np.expand_dims(array, tuple(range(1, len(shape) + 2 - array.ndim)))
            elements = np.broadcast_to(aligned, (len(runs), *shape)).ravel()
            columns[name] = value.take(elements) if isinstance(value, ExtensionArray) else elements
        return pd.DataFrame(columns, np.repeat(runs, math.prod(shape)))


def _convert_to_numpy(value: Any) -> np.ndarray:
    """Return an array with a leading run axis. For a pandas array it holds element indices."""
    if isinstance(value, _StaticText):
        return np.array(value.strings, object).reshape(1, *value.shape)
    return np.arange(len(value))[None] if isinstance(value, ExtensionArray) else value


def create_traced_records(result: Any) -> list[RunRecord]:
    """Convert the result of one traced run to a pytree of JAX arrays."""

    def convert_value(name: str, value: Any) -> Any:
        is_text = isinstance(value, np.ndarray) and value.dtype.kind in "UO"
        if is_text or any(isinstance(leaf, str) for leaf in jax.tree.leaves(value)):
            return _StaticText(np.shape(value), tuple(map(str, np.ravel(value))))
        try:
            return jnp.asarray(np.nan if value is None else value)
        except TypeError as error:
            raise InputError(
                f"The result {name!r} is a {type(value).__name__}, and a compiled study returns "
                "only numbers and text. Pass jit=False."
            ) from error

    return [
        RunRecord(tuple(record), [convert_value(name, value) for name, value in record.items()])
        for record in _iterate_records(result)
    ]


def create_host_records(result: Any) -> list[RunRecord]:
    """Convert the result of one uncompiled run. Values with a pandas dtype keep it."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, pd.Series | pd.Index) and not isinstance(value.dtype, np.dtype):
            value = value.array
        return value.copy() if isinstance(value, ExtensionArray) else np.asarray(value)[None]

    return [
        RunRecord(tuple(record), list(map(convert_value, record.values())))
        for record in _iterate_records(result)
    ]


def _iterate_records(result: Any) -> Iterator[dict[str, Any]]:
    for record in result if isinstance(result, list) else [result]:
        if isinstance(record, pd.DataFrame):
            record = record.reset_index(drop=not any(record.index.names))
        elif eqx.is_array_like(record):
            record = {"value": record}
        is_nested = isinstance(record, Mapping) and any(
            isinstance(value, Mapping | eqx.Module) for value in record.values()
        )
        if is_nested or not isinstance(record, Mapping | pd.DataFrame):
            raise InputError(
                "A study's function must return a dict of numbers, text or arrays, or a list of "
                f"such dicts; not {'a nested ' * is_nested}{type(record).__name__}."
            )
        values = {str(name): value for name, value in record.items()}
        if len(values) < len(record.keys()):
            ((name, _),) = collections.Counter(map(str, record)).most_common(1)
            raise InputError(f"The function returns two columns named {name!r}.")
        yield values


def concatenate_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate in run order, with dtypes that do not depend on the chunk boundaries."""
    if not tables:
        return pd.DataFrame(index=pd.Index([], int))
    table = pd.concat(_cast_missing_columns(tables)).sort_index(kind="stable")
    for name, column in table.items():
        table[name] = normalize_column(str(name), column).array
    return table


def _cast_missing_columns(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Give a column of only None or NaN the pandas dtype that it has in another table."""
    dtypes = {
        name: dtype
        for table in tables
        for name, dtype in table.dtypes.items()
        if not isinstance(dtype, np.dtype) and dtype != "str"
    }
    if not dtypes:
        return tables
    return [
        table.assign(
            **{
                str(name): pd.Series(index=table.index, dtype=dtype).array
                for name, dtype in dtypes.items()
                if name in table and table[name].dtype in (object, float)
                if table[name].isna().all()
            }
        )
        for table in tables
    ]
