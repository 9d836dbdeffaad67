"""Transforms for spectra: absorbance, and integrals over bands."""

from typing import ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Float

from gasjax.core.samples import Rows
from gasjax.errors import InputError, check_positive, is_count
from gasjax.numerics.arrays import Setting, as_float
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.preprocess.scaling import AbstractFittedTransform, AbstractTransform


class FittedAbsorbance(AbstractFittedTransform):
    """−log10 max(x, floor)."""

    supports_numpy: ClassVar[bool] = True

    floor: Setting

    def apply(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row input"]:
        xp = get_namespace(x, self.floor)
        return -xp.log10(xp.maximum(x, self.floor))


class Absorbance(AbstractTransform):
    """Convert a transmittance T to the absorbance −log10 T.

    Args:
        floor: The lower limit that T is clipped to, because noise can make it negative.

    Raises:
        InputError: If `floor` is not positive.
    """

    supports_numpy: ClassVar[bool] = True

    floor: Setting = eqx.field(default=1e-3, converter=as_float)

    def __check_init__(self) -> None:
        if isinstance(self.floor, np.ndarray):
            check_positive(floor=self.floor.item())

    def fit(self, rows: Rows) -> FittedAbsorbance:
        return FittedAbsorbance(self.floor)


class FittedBands(AbstractFittedTransform):
    """The quadrature weights of each band."""

    supports_numpy: ClassVar[bool] = True

    weights: Float[AnyArray, "band input"]

    def apply(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row band"]:
        return x @ self.weights.T


class Bands(AbstractTransform):
    """Integrate a spectrum over each band by the trapezoidal rule.

    Args:
        bands: A list of (start, stop) in the unit of `wavenumbers`, with both ends included; or
            the number of bands of equal width that cover the axis.
        wavenumbers: The position of each channel, of shape (channel,), in any order.

    Raises:
        InputError: If `bands` has another form, or a band contains fewer than 2 channels.
    """

    supports_numpy: ClassVar[bool] = True

    weights: Float[AnyArray, "band input"]

    def __init__(self, bands: int | ArrayLike, wavenumbers: ArrayLike):
        axis = np.asarray(wavenumbers, float)
        if is_count(bands):
            edges = np.linspace(axis.min(), axis.max(), bands + 1)
            bands = np.column_stack([edges[:-1], edges[1:]])
        limits = np.asarray(bands, float)
        if limits.ndim != 2 or limits.shape[1] != 2:
            raise InputError(f"bands must be a count or a list of (start, stop), not {bands!r}.")
        weights, order = np.zeros((len(limits), len(axis))), np.argsort(axis)
        for band_weights, (start, stop) in zip(weights, np.sort(limits, axis=1), strict=True):
            channels = order[(axis[order] >= start) & (axis[order] <= stop)]
            if len(channels) < 2:
                raise InputError(
                    f"The entry ({start:g}, {stop:g}) of bands contains fewer than 2 channels."
                )
            band_weights[channels] = np.convolve(np.diff(axis[channels]), [0.5, 0.5])
        self.weights = as_float(weights)

    def fit(self, rows: Rows) -> FittedBands:
        if rows.x.shape[1] != self.weights.shape[1]:
            raise InputError(
                f"Bands was given {self.weights.shape[1]} wavenumbers, and there are "
                f"{rows.x.shape[1]} sensors that vary."
            )
        return FittedBands(get_namespace(rows.x, self.weights).asarray(self.weights))
