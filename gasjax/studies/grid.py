"""The runs of a study, numbered in the order of its table: by grid point, then by repeat."""

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from gasjax.errors import InputError, check_count

REPEAT = "repeat"
MAX_RUNS = 10**8

type RunIndices = Int[np.ndarray, " run"]


class GridAxis(NamedTuple):
    """One parameter of the grid. The values of a continuous axis share one compiled program."""

    labels: pd.Series
    values: list[Any]
    is_continuous: bool

    @classmethod
    def from_argument(cls, name: str, argument: Any) -> Self:
        if isinstance(argument, Mapping):
            labels, values = list(argument), list(argument.values())
        elif isinstance(argument, set | frozenset):
            raise InputError(f"grid[{name!r}] is a set, which has no order. Pass a list.")
        else:
            if isinstance(argument, np.ndarray | jax.Array):
                argument = argument.tolist()
            is_collection = isinstance(argument, Iterable) and not isinstance(argument, str)
            labels = values = list(argument) if is_collection else [argument]
        if not values:
            raise InputError(f"grid[{name!r}] has no values.")
        column = _create_label_column(name, labels)
        if column.duplicated().any():
            raise InputError(f"grid has {name} = {column[column.duplicated()].iloc[0]} twice.")
        return cls(column, values, are_continuous(values))


def are_continuous(values: list[Any]) -> bool:
    """Whether all `values` are real numbers and at least one is not an integer."""
    are_numbers = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    return are_numbers and not all(isinstance(value, Integral) for value in values)


def _create_label_column(name: str, labels: list[Any]) -> pd.Series:
    for label in jax.tree.leaves(labels, lambda node: not isinstance(node, list | tuple)):
        if not isinstance(label, Real | np.bool_ | str | os.PathLike | None):
            raise InputError(
                f"grid[{name!r}] has a {type(label).__name__}, which cannot label a row of the "
                "table. Pass a mapping from labels to values."
            )
    column = pd.Series(labels)
    is_numeric = column.dtype.kind in "biuf" and None not in labels
    return column if is_numeric else pd.Series([str(label) for label in labels], dtype="str")


class StudyGrid:
    """The Cartesian product of the axes and the repeats.

    A group is the runs that differ only in their repeat and in continuous parameters.
    """

    def __init__(self, parameters: Mapping[str, Any], repeats: int):
        check_count("repeats", repeats)
        self.axes = {name: GridAxis.from_argument(name, each) for name, each in parameters.items()}
        self.shape = (*(len(axis.values) for axis in self.axes.values()), int(repeats))
        self.run_count = math.prod(self.shape)
        if self.run_count > MAX_RUNS:
            raise InputError(
                f"A study takes up to {MAX_RUNS:,} runs; grid and repeats={repeats} give "
                f"{self.run_count:,}."
            )
        self._static_axes = [
            index for index, axis in enumerate(self.axes.values()) if not axis.is_continuous
        ]
        self.group_size = self.run_count // math.prod(self.shape[i] for i in self._static_axes)

    def list_groups(self) -> Int[np.ndarray, "group run"]:
        runs = np.arange(self.run_count).reshape(self.shape)
        grouped = np.moveaxis(runs, self._static_axes, range(len(self._static_axes)))
        return grouped.reshape(-1, self.group_size)

    def get_parameters(
        self, runs: RunIndices
    ) -> tuple[dict[str, Any], dict[str, Float[np.ndarray, " run"]], Int[np.ndarray, " run"]]:
        """Return the static parameters, continuous parameters and repeats of one group's runs."""
        *axis_indices, repeats = np.unravel_index(runs, self.shape)
        static, continuous = {}, {}
        for (name, axis), indices in zip(self.axes.items(), axis_indices, strict=True):
            if axis.is_continuous:
                continuous[name] = np.array(axis.values, float)[indices]
            else:
                static[name] = axis.values[indices[0]]
        return static, continuous, repeats

    def get_labels(self, runs: RunIndices) -> pd.DataFrame:
        *axis_indices, repeats = np.unravel_index(runs, self.shape)
        columns = {
            name: axis.labels.array[indices]
            for (name, axis), indices in zip(self.axes.items(), axis_indices, strict=True)
        }
        return pd.DataFrame(columns | {REPEAT: repeats}, runs)
