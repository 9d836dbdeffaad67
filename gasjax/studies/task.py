"""The definition of a study: its function, grid and options."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from gasjax.errors import InputError
from gasjax.runtime.precision import Precision
from gasjax.studies.fingerprint import compute_fingerprint
from gasjax.studies.grid import REPEAT, StudyGrid


class StudyTask(NamedTuple):
    """Everything that a worker needs. `takes_repeat` says whether `function` has that parameter."""

    function: Callable[..., Any]
    function_fingerprint: str
    takes_repeat: bool
    grid: StudyGrid
    fixed: dict[str, Any]
    seed: int
    precision: Precision
    jit: bool
    memory: int | None

    @classmethod
    def create(
        cls, function: Callable, grid: StudyGrid, fixed: Mapping[str, Any], **options: Any
    ) -> Self:
        """Validate the arguments against `function`. `options` are the remaining fields."""
        names = [*grid.axes, *fixed]
        if duplicates := [name for name in names if [*names, REPEAT].count(name) > 1]:
            raise InputError(f"{duplicates[0]!r} is named twice among grid, fixed and {REPEAT!r}.")
        try:
            signature = inspect.signature(function)
            takes_repeat = REPEAT in signature.parameters
            signature.bind("key", **dict.fromkeys(names + [REPEAT] * takes_repeat))
        except TypeError as error:
            call = ", ".join(["key", *(f"{name}=..." for name in names)])
            raise InputError(f"A study calls function({call}): {error}.") from None
        fingerprint = compute_fingerprint(function)
        task = cls(function, fingerprint, takes_repeat, grid, dict(fixed), **options)
        arguments = function, task.fixed, [axis.values for axis in grid.axes.values()]
        for leaf in jax.tree.leaves(arguments) if task.jit else ():
            if not isinstance(leaf, Hashable | np.ndarray | jax.Array):
                raise InputError(
                    f"A compiled study cannot take a {type(leaf).__name__} in grid or fixed. Pass "
                    "arrays, or pass jit=False."
                )
        return task

    def describe_settings(self) -> dict[str, Any]:
        """Return the JSON form of the arguments that determine the results."""
        return {
            "function": getattr(self.function, "__qualname__", type(self.function).__name__),
            "code": self.function_fingerprint,
            "seed": int(self.seed),
            "repeats": self.grid.shape[-1],
            "precision": self.precision,
            "jit": self.jit,
            "grid": [
                {
                    "name": name,
                    "labels": axis.labels.tolist(),
                    "values": compute_fingerprint(axis.values),
                }
                for name, axis in self.grid.axes.items()
            ],
            "fixed": {name: _describe_value(value) for name, value in self.fixed.items()},
        }


def _describe_value(value: Any) -> Any:
    if isinstance(value, int | float | str | None):
        return value
    return {"type": type(value).__name__, "values": compute_fingerprint(value)}
