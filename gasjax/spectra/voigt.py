"""The Voigt profile, in real arithmetic, which XLA vectorizes."""

import numpy as np
from jaxtyping import Array, Float

from gasjax.numerics.arrays import Setting
from gasjax.spectra.lines import ProfileParameters

TERM_COUNT = 24
SCALE = (TERM_COUNT / 2**0.5) ** 0.5


def _compute_coefficients() -> list[float]:
    """Return the Fourier cosine coefficients of (L² + t²) exp(−t²) in θ, where t = L tan(θ / 2)."""
    angles = np.pi * np.arange(1 - 2 * TERM_COUNT, 2 * TERM_COUNT) / (2 * TERM_COUNT)
    t = SCALE * np.tan(angles / 2)
    cosines = np.cos(np.outer(np.arange(1, TERM_COUNT + 1), angles))
    return (cosines @ ((SCALE**2 + t**2) * np.exp(-(t**2))) / (4 * TERM_COUNT)).tolist()


COEFFICIENTS = _compute_coefficients()


def voigt(offset: Array, deviation: Array, half_width: Array) -> Array:
    """Evaluate the Voigt profile of unit area, Re w(z) / (σ √2π) with z = (offset + iγ) / (σ √2).

    The Faddeeva function w is Weideman's series (SIAM J. Numer. Anal. 31, 1994), accurate to 1e-9
    of the peak: w = 2 Σ aₙ Zⁿ⁻¹ / (L − iz)² + 1 / (√π (L − iz)), with Z = (L + iz) / (L − iz).

    Args:
        offset: The distance from the line centre, in cm⁻¹.
        deviation: The standard deviation σ of the Gaussian, in cm⁻¹; above 0.
        half_width: The half width at half maximum γ of the Lorentzian, in cm⁻¹.

    Returns:
        The profile in cm, with the broadcast shape of the arguments.
    """
    scale = 0.5**0.5 / deviation
    x, y = offset * scale, half_width * scale + SCALE
    inverse = 1 / (x * x + y * y)
    u_real, u_imag = y * inverse, x * inverse  # u = 1 / (L − iz)
    z_real, z_imag = 2 * SCALE * u_real - 1, 2 * SCALE * u_imag
    # Goertzel's recurrence: the polynomial's remainder modulo (t − Z)(t − Z̄) is high × t + low.
    trace, norm = 2 * z_real, z_real * z_real + z_imag * z_imag
    high, low = COEFFICIENTS[-2] + trace * COEFFICIENTS[-1], -norm * COEFFICIENTS[-1]
    for coefficient in reversed(COEFFICIENTS[1:-2]):
        high, low = coefficient + low + trace * high, -norm * high
    sum_real, sum_imag = z_real * high + low + COEFFICIENTS[0], z_imag * high
    series = sum_real * (u_real * u_real - u_imag * u_imag) - 2 * sum_imag * u_real * u_imag
    return (2 * series + u_real / np.pi**0.5) * scale / np.pi**0.5


def evaluate_truncated_profiles(
    offsets: Float[Array, "point line"], profiles: ProfileParameters, wing: Setting
) -> Float[Array, "point line"]:
    """Evaluate the profiles at `offsets` from the unshifted positions; 0 beyond `wing`."""
    shift, half_width, deviation = (parameter[None] for parameter in profiles)
    return voigt(offsets - shift, deviation, half_width) * (abs(offsets) <= wing)
