"""The instrument line shape, which maps a finely resolved spectrum to the channels."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from gasjax.errors import InputError, check_choice
from gasjax.spectra.fourier import get_fft_length, transform_kernels

type LineShape = Callable[[Float[np.ndarray, " offset"]], Float[np.ndarray, " offset"]]

# Each line shape and its cut-off, for offsets in units of the full width at half maximum.
LINE_SHAPES: dict[str, tuple[LineShape, float]] = {
    "gaussian": (lambda u: 0.5 ** (4 * u**2), 3.0),
    "triangular": (lambda u: np.maximum(1 - abs(u), 0.0), 1.0),
    "sinc": (lambda u: np.sinc(1.206709 * u), 50.5 / 1.206709),
}
CUSTOM_SHAPE_CUTOFF = 10.0


def sample_line_shape(
    shape: str | LineShape, resolution: float, step: float
) -> Float[np.ndarray, " tap"]:
    """Return the line shape at multiples of `step` around 0, normalized to a sum of 1."""
    if isinstance(shape, str):
        check_choice("shape", shape, tuple(LINE_SHAPES))
    function, cutoff = (
        LINE_SHAPES[shape] if isinstance(shape, str) else (shape, CUSTOM_SHAPE_CUTOFF)
    )
    side_tap_count = round(cutoff * resolution / step)
    values = np.asarray(
        function(np.arange(-side_tap_count, side_tap_count + 1) * step / resolution), float
    )
    if values.shape != (2 * side_tap_count + 1,) or not 0 < values.sum() < np.inf:
        raise InputError(
            f"shape must return one number per offset, with a finite sum above 0. For "
            f"{2 * side_tap_count + 1} offsets it returned shape={values.shape} "
            f"and sum={values.sum():g}."
        )
    return values / values.sum()


class Instrument(eqx.Module):
    """A convolution with the line shape, then cubic interpolation at each channel."""

    transfer: Complex[Array | np.ndarray, " frequency"]
    neighbours: Int[Array | np.ndarray, "4 channel"]
    weights: Float[Array | np.ndarray, "4 channel"]

    def __init__(
        self,
        taps: Float[np.ndarray, " tap"],
        channel_indices: Float[np.ndarray, " channel"],
        point_count: int,
    ):
        """`channel_indices` are fractional indices into a grid whose margins cover `taps`."""
        self.transfer = transform_kernels(taps, point_count)
        lower_indices, t = np.divmod(channel_indices, 1)
        self.neighbours = (lower_indices + np.arange(-1, 3)[:, None]).astype(np.int32)
        self.weights = np.stack(
            [
                -t * (t - 1) * (t - 2) / 6,
                (t + 1) * (t - 1) * (t - 2) / 2,
                -(t + 1) * t * (t - 2) / 2,
                (t + 1) * t * (t - 1) / 6,
            ]
        )

    def sample_channels(self, spectrum: Float[Array, " point"]) -> Float[Array, " channel"]:
        length = get_fft_length(self.transfer)
        convolved = jnp.fft.irfft(jnp.fft.rfft(spectrum, length) * self.transfer, length)
        return jnp.sum(convolved[self.neighbours] * self.weights, axis=0)
