"""A gas cell in a spectrometer, as a forward model for `Invert`."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from gasjax.core.interfaces import AbstractForwardModel
from gasjax.errors import InputError, check_choice, check_count, check_positive
from gasjax.numerics.arrays import Conditions, Setting, as_float
from gasjax.runtime.precision import require_float64
from gasjax.spectra.absorption import Absorption, select_lines, validate_amounts
from gasjax.spectra.cells import FixedStateCell, Measured, MeasuredCell
from gasjax.spectra.direct import DEFAULT_WING
from gasjax.spectra.instrument import Instrument, LineShape, sample_line_shape
from gasjax.spectra.lines import Lines

FRACTION_PER_UNIT = {"fraction": 1.0, "percent": 1e-2, "ppm": 1e-6, "ppb": 1e-9}
# The step of the fine grid, in half widths of the narrow lines. At resolution=0 the unsmoothed
# spectrum is interpolated, which needs a smaller step.
STEP_WITH_INSTRUMENT = 1.0
STEP_WITHOUT_INSTRUMENT = 0.15
MIN_STEPS_PER_RESOLUTION = 12
# The fraction of the total intensity that may be in lines too narrow for the step.
MAX_UNRESOLVED_FRACTION = 1e-3


class Spectrometer(AbstractForwardModel):
    """A forward model of a gas cell in a spectrometer: y(ν) = b(ν) × [shape ∗ exp(−τ)](ν).

    Args:
        gases: The `Lines` of each gas, as a list or a dict, in the order of the concentrations.
        wavenumbers: The channels, in cm⁻¹, in any order and spacing.
        resolution: The full width at half maximum of `shape`, in cm⁻¹; 0 for no convolution.
        cm: The path length.
        kelvin: The temperature: a number, or `Measured(column, lowest, highest)`.
        atm: The total pressure: a number, or `Measured`.
        shape: The instrument line shape: `"gaussian"`, `"triangular"`, `"sinc"`, or a function of
            the offset in units of `resolution`, which is used up to ±10.
        baseline: The degree of the polynomial b, which is fitted to each spectrum; None for b = 1.
        unit: The unit of the concentrations.
        absorbance: Whether the channels hold −log10 y instead of y.
        wing: The cut-off of each line, in cm⁻¹ from its position.
        step: The spacing of the fine grid, in cm⁻¹. The default resolves the lines.

    Raises:
        InputError: A setting is out of range, a gas has no lines near `wavenumbers`, or JAX is not
            in float64 mode.
    """

    cell: FixedStateCell | MeasuredCell
    instrument: Instrument
    wavenumbers: Float[Array, " channel"]
    basis: Float[Array, "term channel"]
    gases: tuple[str, ...] = eqx.field(static=True)
    unit: str = eqx.field(static=True)
    absorbance: bool = eqx.field(static=True)

    def __init__(
        self,
        gases: Iterable[Lines] | Mapping[str, Lines],
        wavenumbers: ArrayLike | Iterable[float | str],
        *,
        resolution: float,
        cm: float,
        kelvin: float | Measured,
        atm: float | Measured = 1.0,
        shape: str | LineShape = "gaussian",
        baseline: int | None = 1,
        unit: Literal["fraction", "percent", "ppm", "ppb"] = "fraction",
        absorbance: bool = False,
        wing: float = DEFAULT_WING,
        step: float | None = None,
    ):
        require_float64("A line-by-line spectrum")
        check_choice("unit", unit, tuple(FRACTION_PER_UNIT))
        check_positive(cm=cm, wing=wing, resolution=resolution or 1.0, step=step or 1.0)
        if baseline is not None:
            check_count("baseline", baseline, minimum=0)
        channels = _validate_wavenumbers(wavenumbers)
        kelvins, atms = _get_range("kelvin", kelvin), _get_range("atm", atm)
        gases = list(gases.values() if isinstance(gases, Mapping) else gases)
        selected_lines = select_lines(gases, channels.min(), channels.max(), wing)
        for lines in selected_lines:
            min_kelvin, max_kelvin = lines.kelvin_range
            if kelvins[0] < min_kelvin or kelvins[1] > max_kelvin:
                raise InputError(
                    f"kelvin must be from {min_kelvin:g} to {max_kelvin:g} for {lines.name}, not "
                    f"{kelvin}. Convert a Celsius value to kelvin."
                )
        step = step or _choose_step(selected_lines, kelvins, atms[0], resolution)
        taps = sample_line_shape(shape, resolution, step) if resolution else np.ones(1)
        margin = (len(taps) // 2 + 3) * step
        # A pressure up to 25% above its range gives a flagged estimate instead of NaN.
        absorption = Absorption(
            gases,
            channels.min() - margin,
            channels.max() + margin,
            step,
            wing=wing,
            highest_atm=1.25 * atms[1],
        )
        if isinstance(kelvin, Measured) or isinstance(atm, Measured):
            self.cell = MeasuredCell(absorption, kelvin=kelvin, atm=atm, cm=cm)
        else:
            self.cell = FixedStateCell(absorption, kelvin, atm, cm)
        channel_indices = (channels - absorption.start) / step
        self.instrument = Instrument(taps, channel_indices, absorption.points)
        scaled_wavenumbers = 2 * (channels - channels.min()) / (np.ptp(channels) or 1.0) - 1
        basis = np.polynomial.legendre.legvander(scaled_wavenumbers, baseline or 0).T
        self.basis = as_float(basis[:0] if baseline is None else basis)
        self.wavenumbers = as_float(channels)
        self.gases = tuple(lines.name for lines in selected_lines)
        self.unit, self.absorbance = unit, absorbance

    @property
    def heavy(self) -> bool:
        return True

    @property
    def own_unknowns(self) -> Float[Array, " term"]:
        """The initial Legendre coefficients of the baseline: of b − 1, or of −log10 b."""
        return jnp.zeros(self.basis.shape[0])

    def transmittance(
        self, c: Float[ArrayLike, " gas"], conditions: Conditions | None = None
    ) -> Float[Array, " channel"]:
        """Compute the transmittance at each channel, without a baseline.

        Args:
            c: The concentration of each gas, in `unit`; shape (gas,).
            conditions: The value of each `Measured` column, by name.

        Returns:
            The transmittance as a fraction, of shape (channel,).

        Raises:
            InputError: `c` has the wrong shape, or a condition is missing.
        """
        require_float64("A line-by-line spectrum")
        fractions = FRACTION_PER_UNIT[self.unit] * validate_amounts(c, self.gases)
        depth = self.cell.compute_optical_depth(fractions, conditions or {})
        return 1 + self.instrument.sample_channels(jnp.expm1(-depth))

    def response(self, c: Float[Array, " unknown"], conditions: Conditions) -> Array:
        gas_count = len(self.gases)
        return self._apply_baseline(self.transmittance(c[:gas_count], conditions), c[gas_count:])

    def linearize(
        self, c: Float[Array, " unknown"], conditions: Conditions
    ) -> tuple[Array, list[Array]]:
        """Compute the response and its Jacobian, with no line sum for the baseline's columns.

        Args:
            c: The concentrations, followed by the baseline's coefficients.
            conditions: The value of each `Measured` column, by name.

        Returns:
            The response, and its derivative by each element of `c`; each of shape (channel,).
        """
        x, coefficients = jnp.split(c, [len(self.gases)])
        transmittance, gas_jvp = jax.linearize(lambda x: self.transmittance(x, conditions), x)
        response, baseline_jvp = jax.linearize(self._apply_baseline, transmittance, coefficients)
        tangents = jax.lax.map(gas_jvp, jnp.eye(len(x)))
        slopes = [baseline_jvp(tangent, 0 * coefficients) for tangent in tangents]
        slopes += [baseline_jvp(0 * transmittance, axis) for axis in np.eye(len(coefficients))]
        return response, slopes

    def check_columns(
        self, targets: tuple[str, ...], sensors: tuple[str, ...], conditions: tuple[str, ...]
    ) -> None:
        gases = [name.casefold() for name in self.gases]
        named_gases = [
            set(re.split(r"[\W_]+", target.casefold())) & set(gases) for target in targets
        ]
        if len(targets) != len(gases) or any(
            names and gas not in names for names, gas in zip(named_gases, gases, strict=True)
        ):
            raise InputError(
                f"The targets must be the spectrometer's gases in its order, "
                f"{list(self.gases)}, not {list(targets)}."
            )
        if set(conditions) != set(expected := list(self.cell.conditions)):
            raise InputError(
                f"The spectrometer's conditions are {expected}, not {list(conditions)}."
            )
        positions = np.asarray(self.wavenumbers)
        if len(sensors) == len(positions) and all(re.fullmatch(r"\d+\.?\d*", s) for s in sensors):
            labels = np.array(sensors, float)
            if np.allclose(np.sort(labels), np.sort(positions)) and not np.allclose(
                labels, positions
            ):
                raise InputError(
                    f"The sensors are the spectrometer's wavenumbers in another order: they start "
                    f"at {sensors[0]}, and its wavenumbers at {positions[0]:g}."
                )

    def _apply_baseline(
        self, transmittance: Float[Array, " channel"], coefficients: Float[Array, " term"]
    ) -> Array:
        if self.absorbance:
            return coefficients @ self.basis - jnp.log10(jnp.maximum(transmittance, 1e-9))
        return transmittance * (1 + coefficients @ self.basis)


def _validate_wavenumbers(
    wavenumbers: ArrayLike | Iterable[float | str],
) -> Float[np.ndarray, " channel"]:
    try:
        channels = np.asarray(wavenumbers, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"wavenumbers must be numbers in cm⁻¹ ({error}).") from error
    if (
        channels.ndim != 1
        or not len(channels)
        or not np.all(np.isfinite(channels) & (channels > 0))
    ):
        excerpt = np.array2string(channels, threshold=6)
        raise InputError(f"wavenumbers must be a list of numbers above 0, in cm⁻¹, not {excerpt}.")
    return channels


def _get_range(name: str, value: float | Measured) -> tuple[float, float]:
    lowest, highest = value[1:] if isinstance(value, Measured) else (value, value)
    for limit in (lowest, highest):
        check_positive(**{name: limit})
    return min(lowest, highest), max(lowest, highest)


def _choose_step(
    gases: Iterable[Lines], kelvins: Iterable[float], atm: float, resolution: float
) -> float:
    min_half_width = np.inf
    for lines in gases:
        for kelvin in set(kelvins):
            intensity, half_width = map(
                np.asarray, _compute_half_widths(lines, *as_float([kelvin, atm]))
            )
            quantile = np.quantile(
                half_width, MAX_UNRESOLVED_FRACTION, method="inverted_cdf", weights=intensity
            )
            min_half_width = min(min_half_width, float(quantile))
    if not resolution:
        return STEP_WITHOUT_INSTRUMENT * min_half_width
    steps = max(
        np.ceil(resolution / (STEP_WITH_INSTRUMENT * min_half_width)), MIN_STEPS_PER_RESOLUTION
    )
    return float(resolution / steps)


@jax.jit
def _compute_half_widths(lines: Lines, kelvin: Setting, atm: Setting) -> tuple[Array, Array]:
    """Return the intensities, and the Voigt half widths in air (Olivero and Longbothum)."""
    _, lorentz, deviation = lines.compute_profiles(kelvin, atm, 0.0)
    voigt = 0.5346 * lorentz + jnp.sqrt(0.2166 * lorentz**2 + np.log(4) * deviation**2)
    return lines.compute_intensities(kelvin), voigt
