"""The reference cross section: a direct sum over every line and wavenumber."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gasjax.numerics.arrays import Setting, as_float
from gasjax.runtime.precision import require_float64
from gasjax.spectra.lines import Lines, ProfileParameters
from gasjax.spectra.voigt import evaluate_truncated_profiles

DEFAULT_WING = 25.0
BLOCK_SIZE = 256


def cross_section(
    lines: Lines,
    wavenumbers: Float[ArrayLike, " point"],
    kelvin: Setting = 296.0,
    atm: Setting = 1.0,
    fraction: Setting = 0.0,
    wing: Setting = DEFAULT_WING,
) -> Float[Array, " point"]:
    """Compute the cross section σ(ν) = Σ S(T) V(ν − ν₀ − shift) by a direct sum over the lines.

    Args:
        lines: The lines of one gas.
        wavenumbers: The points ν, in cm⁻¹, in any order and spacing.
        kelvin: The temperature T.
        atm: The total pressure.
        fraction: The mole fraction of the gas, for self broadening. The remainder is air.
        wing: The cut-off in cm⁻¹: a line contributes where |ν − ν₀| ≤ `wing`.

    Returns:
        σ in cm² / molecule, of shape (point,); NaN if `kelvin` is outside `lines.kelvin_range`.
    """
    require_float64("A line-by-line spectrum")
    return _sum_lines(lines, *map(as_float, (wavenumbers, kelvin, atm, fraction, wing)))


@eqx.filter_jit
def _sum_lines(
    lines: Lines, wavenumbers: Array, kelvin: Array, atm: Array, fraction: Array, wing: Array
) -> Array:
    def split_blocks(values: Array, mode: str = "edge") -> Array:
        return jnp.pad(values, (0, -len(values) % BLOCK_SIZE), mode).reshape(-1, BLOCK_SIZE)

    profiles = ProfileParameters(*map(split_blocks, lines.compute_profiles(kelvin, atm, fraction)))
    blocks = (
        split_blocks(lines.position),
        split_blocks(lines.compute_intensities(kelvin), "constant"),
        profiles,
    )

    def sum_at_points(points: Float[Array, " block"]) -> Array:
        @jax.checkpoint  # otherwise a gradient stores a value for each line and point
        def add_block(
            total: Array, block: tuple[Array, Array, ProfileParameters]
        ) -> tuple[Array, None]:
            position, intensity, profiles = block

            def add_profiles() -> Array:
                offsets = points[:, None] - position[None]
                return total + evaluate_truncated_profiles(offsets, profiles, wing) @ intensity

            gap = jnp.maximum(position.min() - points.max(), points.min() - position.max())
            return jax.lax.cond(gap <= wing, add_profiles, lambda: total), None

        return jax.lax.scan(add_block, jnp.zeros(BLOCK_SIZE), blocks)[0]

    sums = jax.lax.map(jax.checkpoint(sum_at_points), split_blocks(wavenumbers))
    return sums.ravel()[: len(wavenumbers)]
