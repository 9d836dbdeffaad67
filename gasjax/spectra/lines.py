"""The lines of one gas, and how temperature, pressure and the mixture change them."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gasjax.numerics import chebyshev
from gasjax.numerics.arrays import Setting, as_float

REFERENCE_KELVIN = 296.0
SECOND_RADIATION_CONSTANT = 1.438776877  # c₂ = hc / k, in cm K
DOPPLER_CONSTANT = 3.041560e-7  # √(k / u) / c, in √(u / K)
NUMBER_DENSITY = 7.338940e21  # molecules per cm³ of an ideal gas at 1 atm and 1 K

# One value for all lines, or one for each.
type PerLineValue = Setting | Float[np.ndarray, " line"]


class ProfileParameters(NamedTuple):
    """Each line's Voigt profile in cm⁻¹: the Lorentzian's half width and the Gaussian's σ."""

    shift: Float[Array, " line"]
    half_width: Float[Array, " line"]
    deviation: Float[Array, " line"]


class Lines(eqx.Module):
    """The lines of one gas: HITRAN's parameters at 296 K and 1 atm, as `read_hitran` returns them.

    Args:
        name: The molecule's formula.
        position: The wavenumber of each line in vacuum, in cm⁻¹; shape (line,).
        log_strength: ln S for the intensity S in cm / molecule, as S underflows in float32.
        lower_energy: The lower-state energy E″, in cm⁻¹.
        air_width: The air-broadened half width at half maximum, in cm⁻¹ / atm.
        self_width: The self-broadened half width at half maximum, in cm⁻¹ / atm.
        width_exponent: The exponent n of the widths' factor (296 K / T)ⁿ.
        air_shift: The pressure shift in air, in cm⁻¹ / atm.
        isotopologue: Each line's index into `mass` and `partition`.
        mass: The mass of each isotopologue, in u.
        partition: Chebyshev coefficients of ln Q in ln T; shape (isotopologue, term).
        kelvin_range: The lowest and highest temperature at which `partition` is valid.
    """

    name: str = eqx.field(static=True)
    position: Float[Array, " line"] = eqx.field(converter=as_float)
    log_strength: Float[Array, " line"] = eqx.field(converter=as_float)
    lower_energy: Float[Array, " line"] = eqx.field(converter=as_float)
    air_width: Float[Array, " line"] = eqx.field(converter=as_float)
    self_width: Float[Array, " line"] = eqx.field(converter=as_float)
    width_exponent: Float[Array, " line"] = eqx.field(converter=as_float)
    air_shift: Float[Array, " line"] = eqx.field(converter=as_float)
    isotopologue: Int[Array | np.ndarray, " line"]
    mass: Float[Array, " isotopologue"] = eqx.field(converter=as_float)
    partition: Float[Array, "isotopologue term"] = eqx.field(converter=as_float)
    kelvin_range: tuple[float, float] = eqx.field(static=True)

    def __len__(self) -> int:
        return self.position.shape[-1]

    def take(self, indices: Array | np.ndarray) -> "Lines":
        """Select lines.

        Args:
            indices: The indices of the lines to keep, or a mask of them.

        Returns:
            Those lines of the same molecule.
        """
        return eqx.tree_at(
            _get_line_columns, self, replace_fn=lambda column: np.asarray(column)[indices]
        )

    def compute_log_partition_sum(self, kelvin: Setting) -> Float[Array, " isotopologue"]:
        """Return ln Q(T), which is NaN outside `kelvin_range`."""
        min_kelvin, max_kelvin = self.kelvin_range
        terms = chebyshev.evaluate_basis(kelvin, self.kelvin_range, self.partition.shape[-1])
        is_in_range = (kelvin >= min_kelvin) & (kelvin <= max_kelvin)
        return jnp.where(is_in_range, self.partition @ terms, jnp.nan)

    def compute_intensities(self, kelvin: Setting) -> Float[Array, " line"]:
        """Return the line intensities in cm / molecule, with T₀ = 296 K.

        S(T) = S Q(T₀) / Q(T) × exp(−c₂ E″ (1/T − 1/T₀)) × (1 − e^(−c₂ν/T)) / (1 − e^(−c₂ν/T₀))
        """
        kelvins = jnp.stack([jnp.asarray(kelvin, float), jnp.asarray(REFERENCE_KELVIN)])
        log_sum, reference_log_sum = jax.vmap(self.compute_log_partition_sum)(kelvins)
        boltzmann = (
            SECOND_RADIATION_CONSTANT * self.lower_energy * (1 / REFERENCE_KELVIN - 1 / kelvin)
        )
        c2_nu = SECOND_RADIATION_CONSTANT * self.position
        emission = (1 - jnp.exp(-c2_nu / kelvin)) / (1 - jnp.exp(-c2_nu / REFERENCE_KELVIN))
        log_partition_ratio = (reference_log_sum - log_sum)[self.isotopologue]
        return emission * jnp.exp(self.log_strength + log_partition_ratio + boltzmann)

    def compute_profiles(
        self, kelvin: PerLineValue, atm: PerLineValue, fraction: PerLineValue
    ) -> ProfileParameters:
        """Return the profile parameters at the mole `fraction` x of the gas in air.

        shift = p (1 − x) δ_air    γ = p (T₀/T)ⁿ ((1 − x) γ_air + x γ_self)    σ = ν √(kT/m) / c
        """
        x = clip_fraction(fraction)
        temperature_factor = jnp.exp(self.width_exponent * jnp.log(REFERENCE_KELVIN / kelvin))
        return ProfileParameters(
            atm * (1 - x) * self.air_shift,
            atm * temperature_factor * ((1 - x) * self.air_width + x * self.self_width),
            DOPPLER_CONSTANT * self.position * jnp.sqrt(kelvin / self.mass[self.isotopologue]),
        )


def clip_fraction(x: PerLineValue) -> Array:
    """Clip to [0, 1], so that widths stay positive when a solver steps outside that range."""
    return jnp.where(x < 0, 0.0, jnp.where(x > 1, 1.0, x))


def _get_line_columns(lines: Lines) -> tuple[Array | np.ndarray, ...]:
    return (
        lines.position,
        lines.log_strength,
        lines.lower_energy,
        lines.air_width,
        lines.self_width,
        lines.width_exponent,
        lines.air_shift,
        lines.isotopologue,
    )
