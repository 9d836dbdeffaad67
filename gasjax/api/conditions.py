"""The roles that laws give to conditions, and temperatures that are in the wrong unit."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from gasjax.errors import InputError
from gasjax.io.columns import get_column, locate_cell
from gasjax.laws.law import AbstractLaw
from gasjax.laws.temperature import UNITS, Temperature, find_temperatures


def describe_assumptions(model: Any, condition_names: tuple[str, ...]) -> Iterator[str]:
    """What the laws in `model` take the conditions to be, as sentences."""
    for name, temperature in _find_temperature_columns(model, condition_names):
        yield f"{name!r} was taken as the temperature, in {temperature.unit}."
    for law in _find_laws(model, condition_names):
        yield from law.assumptions


def check_temperatures(
    model: Any,
    conditions: Mapping[str, Float[np.ndarray, " row"]],
    table: pd.DataFrame,
    calibrating: bool,
) -> None:
    """In a calibration every temperature must be plausible, and in a prediction most of them.

    `conditions` holds the columns of `table`, which serves only to locate a cell for the message.
    """
    for name, temperature in _find_temperature_columns(model, tuple(conditions)):
        values = conditions[name]
        is_implausible, given = temperature.is_implausible(values), values[np.isfinite(values)]
        is_majority = is_implausible.sum() > len(given) / 2
        if not is_implausible.any() or not (calibrating or is_majority):
            continue
        location, cell = locate_cell(get_column(table, name), np.asarray(is_implausible))
        units = (u for u in UNITS if not Temperature(name, u).is_implausible(given).any())
        remedy = "Correct it or, if it marks a missing value, declare it."
        if is_majority and (unit := next(units, None)):
            remedy = f"The column looks like {unit}. " + (
                f"Give temperature=gasjax.Temperature({name!r}, {unit!r}), or "
                f"--temperature-unit {unit}."
                if calibrating
                else f"Convert it to {temperature.unit}, as in the calibration."
            )
        raise InputError(
            f"{location}: {cell} is not a plausible temperature in {temperature.unit}. {remedy}"
        )


def _find_laws(model: Any, condition_names: tuple[str, ...]) -> list[AbstractLaw]:
    nodes = jax.tree.leaves(model, lambda node: isinstance(node, AbstractLaw))
    return [node.for_conditions(condition_names) for node in nodes if isinstance(node, AbstractLaw)]


def _find_temperature_columns(
    model: Any, condition_names: tuple[str, ...]
) -> Iterator[tuple[str, Temperature]]:
    for temperature in find_temperatures(_find_laws(model, condition_names)):
        if name := temperature.among(condition_names):
            yield name, temperature
