"""Ion-selective and gas-sensing electrodes."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.core.parameters import param
from gasjax.errors import InputError, check_choice
from gasjax.laws.law import AbstractLaw, get_zero_substitute
from gasjax.laws.temperature import REFERENCE_KELVIN, Temperature
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Conditions, Scalar, Setting, replace_zeros
from gasjax.numerics.sampling import generate_halton_points

GUESS_COUNT = 32


def compute_ammonia_fraction(ph: Scalar, kelvin: Scalar | float) -> Scalar:
    """NH3 / (NH3 + NH4⁺), with pKa = 0.09018 + 2729.92 K / T (Emerson et al., 1975)."""
    return 1 / (1 + 10 ** (0.09018 + 2729.92 / kelvin - ph))


class ElectrodeLaw(AbstractLaw):
    """E = standard + drift × (T − T₀) + slope × T / T₀ × log10(f c₁ + Σ K a^r + floor).

    This is the Nikolsky–Eisenman equation, with T₀ = 25 °C and T in kelvin. The interfering
    concentrations a are the targets after the first, then the conditions in `interferents`.
    Without a pH, f is 1. With one, c₁ is total ammonia, and f is the fraction that is `species`.
    Parameter values are starting values.

    Args:
        temperature: The column and unit of T. With None, or without such a condition, T is T₀.
        ph: The name of the pH condition. By default, the one named pH in any letter case.
        species: What the electrode senses: `"ammonia"` (NH3) or `"ammonium"` (NH4⁺).
        interferents: The names of the conditions that are concentrations of interfering ions.
        charge_ratios: r = z₁ / z for each interfering concentration. By default, all are 1.
        standard: The potential at T₀ where the argument of the logarithm is 1.
        slope: The change of the potential per decade of concentration, at T₀.
        drift: The change of `standard` per kelvin.
        floor: The residual concentration that a blank appears to have, in the unit of c₁.
        cross_selectivity: K for each target after the first.
        selectivity: K for each of `interferents`.
        fixed: The names of the parameters to exclude from the fit.

    Raises:
        InputError: If `species` is not one of its two values.
    """

    temperature: Temperature | None = eqx.field(default_factory=Temperature)
    ph: str | None = eqx.field(static=True, default=None)
    species: Literal["ammonia", "ammonium"] = eqx.field(static=True, default="ammonia")
    interferents: tuple[str, ...] = eqx.field(static=True, default=(), converter=tuple)
    charge_ratios: tuple[float, ...] = eqx.field(static=True, default=(), converter=tuple)
    standard: Setting = param(0.0, linear=True)
    slope: Setting = param(59.16, linear=True)
    drift: Setting = param(0.0, per="temperature", linear=True)
    floor: Setting = param(1e-6, lower=0)
    cross_selectivity: Setting = param(0.01, lower=0, per="further gas")
    selectivity: Setting = param(0.01, lower=0, per="interferent")
    restarts: ClassVar[int] = 1

    def __check_init__(self) -> None:
        check_choice("species", self.species, ("ammonia", "ammonium"))

    def for_conditions(self, names: tuple[str, ...]) -> Self:
        ph = self.ph or next((name for name in names if name.casefold() == "ph"), None)
        if missing_names := [
            name for name in (ph, *self.interferents) if name and name not in names
        ]:
            raise InputError(f"{missing_names[0]!r} is not among the conditions {list(names)}.")
        remaining_names = [name for name in names if name != ph and name not in self.interferents]
        column = self.temperature and self.temperature.among(remaining_names)
        if unused_names := [name for name in remaining_names if name != column]:
            raise InputError(
                f"ElectrodeLaw has no term for the condition {unused_names[0]!r}. Name a pH column "
                "'pH', or assign the condition with ElectrodeLaw(ph=..., interferents=[...])."
            )
        temperature = (
            replace(self.temperature, column=column) if self.temperature and column else None
        )
        return replace(self, temperature=temperature, ph=ph)

    @property
    def own_axes(self) -> dict[str, tuple[str, ...]]:
        column = self.temperature and self.temperature.column
        return {"temperature": (column,) if column else (), "interferent": self.interferents}

    @property
    def assumptions(self) -> tuple[str, ...]:
        note = f"{self.ph!r} was taken as the pH, and the electrode as sensing {self.species}."
        return (note,) if self.ph else ()

    def response(self, c: Float[Array, " gas"], conditions: Conditions) -> Scalar:
        kelvin: Scalar | float = REFERENCE_KELVIN
        if self.temperature and self.temperature.column:
            kelvin = self.temperature.convert_to_kelvin_or_nan(conditions[self.temperature.column])
        activity = c[0]
        if self.ph:
            fraction = compute_ammonia_fraction(conditions[self.ph], kelvin)
            activity *= fraction if self.species == "ammonia" else 1 - fraction
        interference = self._compute_interference(c, conditions)
        activity += linalg.dot(jnp.append(self.cross_selectivity, self.selectivity), interference)
        nernst_term = self.slope * kelvin / REFERENCE_KELVIN * jnp.log10(activity + self.floor)
        return self.standard + jnp.sum(self.drift) * (kelvin - REFERENCE_KELVIN) + nernst_term

    def _compute_interference(self, c: Float[Array, "*row gas"], conditions: Conditions) -> Array:
        """a^r for each interfering ion."""
        measured = [
            jnp.maximum(conditions[name], get_zero_substitute())[..., None]
            for name in self.interferents
        ]
        concentrations = jnp.concatenate([c[..., 1:], *measured], axis=-1)
        if len(self.charge_ratios) not in (0, concentrations.shape[-1]):
            raise InputError(
                f"charge_ratios={self.charge_ratios} must have {concentrations.shape[-1]} values: "
                "one for each target after the first, then one for each of the interferents."
            )
        return (
            concentrations ** np.array(self.charge_ratios) if self.charge_ratios else concentrations
        )

    def guesses(self, c: Array, conditions: dict[str, Array], y: Array) -> dict[str, Array]:
        """Floors and terms K a^r from 1% of the lowest standard to the highest, in any unit."""
        max_term = replace_zeros(jnp.max(c[:, 0]))
        min_term = jnp.min(c[:, 0], where=c[:, 0] > 0, initial=max_term) / 100
        max_interference = replace_zeros(
            jnp.max(self._compute_interference(abs(c), conditions), axis=0)
        )
        unit_points = generate_halton_points(GUESS_COUNT, 1 + len(max_interference))
        terms = min_term * (max_term / min_term) ** unit_points
        cross_selectivity, selectivity = jnp.split(
            terms[:, 1:] / max_interference[None], [c.shape[1] - 1], axis=1
        )
        return {
            "floor": terms[:, 0],
            "cross_selectivity": cross_selectivity,
            "selectivity": selectivity,
        }
