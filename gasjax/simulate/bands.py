"""Synthetic rigid-rotor line lists for CO2 and H2O near 5000 cm⁻¹. They are not HITRAN data."""

import numpy as np

from gasjax.spectra.hitran import build_lines
from gasjax.spectra.lines import REFERENCE_KELVIN, SECOND_RADIATION_CONSTANT, Lines


def synthetic_lines() -> dict[str, Lines]:
    """Rigid-rotor line lists for CO2 and H2O near 5000 cm⁻¹, which are not HITRAN data.

    Returns:
        The lines by gas: `"CO2"` has the ν₁ + 2ν₂ + ν₃ band at 4978 cm⁻¹, and `"H2O"` has the P
        branch of the ν₂ + ν₃ band at 5331 cm⁻¹.
    """
    return {"CO2": _build_carbon_dioxide_lines(), "H2O": _build_water_lines()}


def _build_carbon_dioxide_lines() -> Lines:
    """Only even J: ν = ν₀ + (B′ + B″) m + (B′ − B″) m², for m = −J or J + 1."""
    j = np.arange(0, 81, 2)
    m, j = np.r_[-j[1:], j + 1], np.r_[j[1:], j]
    b_lower, b_upper = 0.39022, 0.38653  # the rotational constants B″ and B′, in cm⁻¹
    position = 4977.835 + (b_upper + b_lower) * m + (b_upper - b_lower) * m**2
    air_width = 0.095 - 0.0006 * abs(m).clip(0, 50)
    return _build_band(2, position, abs(m), b_lower * j * (j + 1), 3.5e-20, air_width, 1.3)


def _build_water_lines() -> Lines:
    """A symmetric-top approximation of the asymmetric rotor: E = B J (J + 1) + (A − B) K²."""
    j, k = np.tril_indices(21)
    j, k = j[j > k], k[j > k]

    def compute_energy(j: np.ndarray, a: float, b: float) -> np.ndarray:
        return b * j * (j + 1) + (a - b) * k**2

    lower_energy = compute_energy(j, 27.88, 11.90)
    position = 5331.27 + compute_energy(j - 1, 29.5, 11.75) - lower_energy
    weight = (j**2 - k**2) / j * np.where(k, 2, 1)
    return _build_band(1, position, weight, lower_energy, 3e-19, 0.1 - 0.004 * j, 5.0)


def _build_band(
    molecule: int,
    position: np.ndarray,
    weight: np.ndarray,
    lower_energy: np.ndarray,
    band_strength: float,
    air_width: np.ndarray,
    self_width_ratio: float,
) -> Lines:
    """Distribute `band_strength` over the lines by Hönl–London `weight` × Boltzmann factor."""
    intensity = weight * np.exp(-SECOND_RADIATION_CONSTANT * lower_energy / REFERENCE_KELVIN)
    order, ones = np.argsort(position), np.ones(len(position))
    columns = {
        "isotopologue": ones,
        "position": position,
        "strength": band_strength * intensity / intensity.sum(),
        "air_width": air_width,
        "self_width": self_width_ratio * air_width,
        "lower_energy": lower_energy,
        "width_exponent": 0.7 * ones,
        "air_shift": -0.005 * ones,
    }
    return build_lines(molecule, {name: column[order] for name, column in columns.items()})
