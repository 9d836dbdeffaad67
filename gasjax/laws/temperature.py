"""The column and the unit of a law's temperature."""

from collections.abc import Iterable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gasjax.errors import InputError, check_choice
from gasjax.numerics.arrays import Scalar

type Unit = Literal["celsius", "kelvin", "fahrenheit"]
# kelvin = offset + factor × value
UNITS: dict[Unit, tuple[float, float]] = {
    "celsius": (273.15, 1.0),
    "kelvin": (0.0, 1.0),
    "fahrenheit": (459.67 / 1.8, 1 / 1.8),
}
# −100 °C to 220 °C includes heated cells, and excludes ambient kelvin values read as Celsius.
MIN_KELVIN = 173.15
MAX_KELVIN = 493.15
REFERENCE_KELVIN = 298.15


class Temperature(eqx.Module):
    """Which condition of a law is the temperature, and its unit.

    Args:
        column: The name of the condition. It may be omitted if there is only one condition.
        unit: `"celsius"`, `"kelvin"` or `"fahrenheit"`.

    Raises:
        InputError: If `unit` is not one of these.
    """

    column: str | None = eqx.field(static=True, default=None)
    unit: Unit = eqx.field(static=True, default="celsius")

    def __check_init__(self) -> None:
        check_choice("The temperature's unit", self.unit, tuple(UNITS))

    def among(self, conditions: Iterable[str]) -> str | None:
        """Find the temperature among a table's conditions.

        Args:
            conditions: The names of the conditions.

        Returns:
            The name of the temperature, or None if there is no `column` and no condition.

        Raises:
            InputError: If `column` is not a condition, or is None with several conditions.
        """
        names = sorted(conditions)
        if self.column is not None and self.column not in names:
            raise InputError(
                f"The temperature column {self.column!r} is not among the conditions {names}."
            )
        if self.column is None and len(names) > 1:
            raise InputError(
                f"Specify which of the conditions {names} is the temperature: "
                "temperature=gasjax.Temperature(name), or --temperature."
            )
        return self.column or next(iter(names), None)

    def kelvin(self, value: Float[Array | np.ndarray, "*row"]) -> Float[Array | np.ndarray, "*row"]:
        """Convert a temperature to kelvin.

        Args:
            value: A scalar or an array, in `unit`.

        Returns:
            The temperature in kelvin, of the same shape.
        """
        offset, factor = UNITS[self.unit]
        return offset + factor * value

    def convert_to_kelvin_or_nan(self, value: Scalar) -> Scalar:
        """`kelvin`, or NaN for an implausible value, since compiled code cannot raise an error."""
        return jnp.where(self.is_implausible(value), jnp.nan, self.kelvin(value))

    def is_implausible(
        self, value: Float[Array | np.ndarray, "*row"]
    ) -> Bool[Array | np.ndarray, "*row"]:
        """Whether `value`, in `unit`, is outside [MIN_KELVIN, MAX_KELVIN]."""
        return (self.kelvin(value) < MIN_KELVIN) | (self.kelvin(value) > MAX_KELVIN)


def is_temperature(node: Any) -> bool:
    return isinstance(node, Temperature)


def find_temperatures(tree: Any) -> list[Temperature]:
    """All `Temperature` modules in a pytree."""
    return [*filter(is_temperature, jax.tree.leaves(tree, is_temperature))]
