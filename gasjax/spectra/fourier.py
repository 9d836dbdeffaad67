"""Fourier transforms of kernels, for circular convolution."""

import numpy as np
from jaxtyping import Array, Complex, Float

# The FFT is fast for a length that is one of these factors times a power of two.
ODD_FACTORS = (1, 3, 5, 9, 15, 25, 27)


def transform_kernels(
    kernels: Float[np.ndarray, "*kernel tap"], min_length: int
) -> Complex[np.ndarray, "*kernel frequency"]:
    """Return the real FFT of centred kernels, zero-padded to at least `min_length`."""
    length = min(odd * 2 ** max(((min_length - 1) // odd).bit_length(), 1) for odd in ODD_FACTORS)
    tap_count = kernels.shape[-1]
    padded = np.zeros((*kernels.shape[:-1], length))
    padded[..., np.arange(tap_count) - tap_count // 2] = kernels
    return np.fft.rfft(padded)


def get_fft_length(transforms: Complex[Array | np.ndarray, "*kernel frequency"]) -> int:
    return 2 * (transforms.shape[-1] - 1)
