"""The absorption of a mixture on a uniform grid, for many lines at once."""

from collections.abc import Iterable, Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Int

from gasjax.errors import InputError, check_positive
from gasjax.numerics.arrays import Setting, as_float
from gasjax.numerics.backend import is_cpu
from gasjax.runtime.batching import batch_map
from gasjax.runtime.precision import require_float64
from gasjax.spectra.direct import DEFAULT_WING
from gasjax.spectra.fourier import get_fft_length, transform_kernels
from gasjax.spectra.lines import NUMBER_DENSITY, Lines, ProfileParameters
from gasjax.spectra.skeleton import build_skeleton
from gasjax.spectra.voigt import evaluate_truncated_profiles

MAX_POINTS = 2_000_000
# The nodes per batched FFT on a CPU. This fills its SIMD lanes and bounds the cache footprint.
CPU_NODE_GROUP_SIZE = 4


class Absorption(eqx.Module):
    """The absorption of a gas mixture on a uniform wavenumber grid, computed by FFT convolution.

    Each line's profile is evaluated at a few offsets that all lines share, and accumulated at the
    nearest grid point. One convolution per offset then interpolates all profiles.

    Args:
        gases: The `Lines` of each gas, as a list or as the dict from `read_hitran`.
        start: The first wavenumber, in cm⁻¹.
        stop: The upper limit of the grid, in cm⁻¹.
        step: The grid spacing, in cm⁻¹.
        wing: The cut-off of each line, in cm⁻¹ from its position.
        highest_atm: The highest supported pressure. Results above it are NaN.

    Raises:
        InputError: The window is empty or needs more than 2 million points, a gas has no lines
            near it, or JAX is not in float64 mode.
    """

    gases: tuple[Lines, ...]
    nearest: Int[Array | np.ndarray, " line"]
    nodes: Int[Array | np.ndarray, " node"]
    transforms: Complex[Array | np.ndarray, "node frequency"]
    start: float = eqx.field(static=True)
    step: float = eqx.field(static=True)
    points: int = eqx.field(static=True)
    wing: float = eqx.field(static=True)
    highest_atm: float = eqx.field(static=True)

    def __init__(
        self,
        gases: Iterable[Lines] | Mapping[str, Lines],
        start: float,
        stop: float,
        step: float = 0.01,
        *,
        wing: float = DEFAULT_WING,
        highest_atm: float = 2.0,
    ):
        require_float64("A line-by-line spectrum")
        check_positive(start=start, stop=stop, step=step, wing=wing, highest_atm=highest_atm)
        if stop <= start:
            raise InputError(f"stop must be above start, but stop={stop:g} and start={start:g}.")
        self.start, self.step, self.wing = float(start), float(step), float(wing)
        self.points, self.highest_atm = int((stop - start) / step + 1 + 1e-6), float(highest_atm)
        if (stop - start + 2 * wing) / step > MAX_POINTS:
            raise InputError(
                f"step={step:g} cm⁻¹ from start={start:g} to stop={stop:g} with wing={wing:g} "
                f"needs more than {MAX_POINTS:,} points. Use a larger step or a narrower window."
            )
        self.gases = select_lines(gases, start, start + step * (self.points - 1), wing)
        nodes, kernels = build_skeleton(self.gases, step, wing, highest_atm)
        padding = (0, -len(nodes) % CPU_NODE_GROUP_SIZE)
        self.nodes = np.pad(nodes, padding)
        positions = np.concatenate([lines.position for lines in self.gases])
        self.nearest = np.round((positions - start) / step).astype(np.int32)
        # Lines outside the window lie in the padding, which also absorbs the circular wrap-around.
        self.transforms = transform_kernels(
            np.pad(kernels, (padding, (0, 0))), self.points + kernels.shape[1]
        )

    @property
    def wavenumbers(self) -> Float[np.ndarray, " point"]:
        return self.start + self.step * np.arange(self.points)

    def cross_sections(
        self, fractions: ArrayLike, kelvin: Setting = 296.0, atm: Setting = 1.0
    ) -> Float[Array, "gas point"]:
        """Compute the cross section of each gas, broadened by its own mole fraction and by air.

        Args:
            fractions: The mole fraction of each gas; shape (gas,).
            kelvin: The temperature.
            atm: The total pressure.

        Returns:
            σ in cm² / molecule, of shape (gas, point).
        """
        return _compute_cross_sections(self, *self._validate_state(fractions, kelvin, atm))

    def optical_depth(
        self, fractions: ArrayLike, kelvin: Setting = 296.0, atm: Setting = 1.0, cm: Setting = 1.0
    ) -> Float[Array, " point"]:
        """Compute the optical depth τ = path × p / kT × Σ x σ. The transmittance is exp(−τ).

        Args:
            fractions: The mole fraction x of each gas; shape (gas,).
            kelvin: The temperature T.
            atm: The total pressure p.
            cm: The path length.

        Returns:
            τ, of shape (point,).
        """
        return _compute_optical_depth(
            (*self._validate_state(fractions, kelvin, atm), as_float(cm)), self
        )

    def optical_depths(
        self,
        fractions: ArrayLike,
        kelvin: ArrayLike = 296.0,
        atm: ArrayLike = 1.0,
        cm: ArrayLike = 1.0,
    ) -> Float[np.ndarray, "row point"]:
        """Compute `optical_depth` for many mixtures in bounded memory. It cannot be traced by JAX.

        Args:
            fractions: The mole fractions; shape (row, gas).
            kelvin: The temperature: one number, or one per row.
            atm: The total pressure: one number, or one per row.
            cm: The path length: one number, or one per row.

        Returns:
            τ, as a NumPy array of shape (row, point).
        """
        fractions = np.atleast_2d(np.asarray(fractions, float))
        self._validate_state(fractions[0], 0.0, 0.0)
        states = (np.broadcast_to(np.asarray(v, float), len(fractions)) for v in (kelvin, atm, cm))
        return batch_map(_compute_optical_depth, (fractions, *states), self, heavy=True)

    def _validate_state(
        self, fractions: ArrayLike, kelvin: Setting, atm: Setting
    ) -> tuple[Array, ...]:
        require_float64("A line-by-line spectrum")
        x = validate_amounts(fractions, [lines.name for lines in self.gases])
        return x, as_float(kelvin), as_float(atm)

    def _sum_cross_sections(
        self, amounts: Float[Array, " gas"], x: Array, kelvin: Array, atm: Array
    ) -> Array:
        """Return Σ amount × σ, or NaN at a pressure outside the skeleton's range."""
        atm = jnp.where((atm >= 0) & (atm <= self.highest_atm), atm, jnp.nan)
        gas_columns = [
            (
                lines.position,
                amounts[i] * lines.compute_intensities(kelvin),
                *lines.compute_profiles(kelvin, atm, x[i]),
            )
            for i, lines in enumerate(self.gases)
        ]
        position, intensity, *parameters = map(jnp.concatenate, zip(*gas_columns, strict=True))
        grid_offset = position - self.start - self.step * self.nearest
        length = get_fft_length(self.transforms)
        group_size = CPU_NODE_GROUP_SIZE if is_cpu() else len(self.nodes)

        def add_group(total: Array, group: tuple) -> tuple[Array, None]:
            nodes, transforms = group
            offsets = self.step * nodes[:, None] - grid_offset[None]
            values = intensity[None] * evaluate_truncated_profiles(
                offsets, ProfileParameters(*parameters), self.wing
            )
            impulses = jnp.zeros((length, group_size)).at[self.nearest].add(values.T)
            return total + sum(jnp.fft.rfft(impulses.T) * transforms), None

        groups = (
            self.nodes.reshape(-1, group_size),
            self.transforms.reshape(-1, group_size, length // 2 + 1),
        )
        total, _ = jax.lax.scan(add_group, jnp.zeros_like(self.transforms[0]), groups)
        return jnp.fft.irfft(total, length)[: self.points]


@eqx.filter_jit
def _compute_cross_sections(absorption: Absorption, x: Array, kelvin: Array, atm: Array) -> Array:
    return jax.lax.map(
        lambda amounts: absorption._sum_cross_sections(amounts, x, kelvin, atm), jnp.eye(len(x))
    )


@eqx.filter_jit
def _compute_optical_depth(state: tuple[Array, ...], absorption: Absorption) -> Array:
    x, kelvin, atm, cm = state
    return absorption._sum_cross_sections(x * NUMBER_DENSITY * atm / kelvin * cm, x, kelvin, atm)


def validate_amounts(amounts: ArrayLike, names: Sequence[str]) -> Float[Array, " gas"]:
    x = jnp.asarray(amounts, float)
    if x.shape != (len(names),):
        raise InputError(
            f"Expected one amount for each of {', '.join(names)}, not an array of shape {x.shape}."
        )
    return x


def select_lines(
    gases: Iterable[Lines] | Mapping[str, Lines], start: float, stop: float, wing: float
) -> tuple[Lines, ...]:
    """Return the lines of each gas that lie within `wing` of the window."""
    gas_list = list(gases.values() if isinstance(gases, Mapping) else gases)
    if not gas_list or not all(isinstance(lines, Lines) for lines in gas_list):
        raise InputError(
            f"gases must be a list or dict of Lines from read_hitran, not {gases!r:.60}."
        )
    selected = [
        g.take((g.position >= start - wing) & (g.position <= stop + wing)) for g in gas_list
    ]
    for lines, kept in zip(gas_list, selected, strict=True):
        if not len(kept):
            raise InputError(
                f"{lines.name} has no lines near {start:g}–{stop:g} cm⁻¹. Its list covers "
                f"{lines.position.min():g}–{lines.position.max():g} cm⁻¹."
            )
    return tuple(selected)
