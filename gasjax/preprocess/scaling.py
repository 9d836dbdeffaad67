"""Transforms of a reading that are fitted inside the calibrator, so that folds do not leak."""

import abc
from typing import ClassVar

import equinox as eqx
from jaxtyping import Float

from gasjax.core.box import Box
from gasjax.core.interfaces import Reported
from gasjax.core.samples import Rows
from gasjax.errors import InputError
from gasjax.numerics.arrays import replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.numerics.statistics import compute_moments

MIN_SNV_CHANNELS = 3


class AbstractFittedTransform(eqx.Module):
    """A fitted map from a reading to features.

    If `supports_numpy` is true, `apply` also takes leading row axes, and uses NumPy alone for
    NumPy arrays.
    """

    supports_numpy: ClassVar[bool] = False

    @abc.abstractmethod
    def apply(self, x: Float[AnyArray, " input"]) -> Float[AnyArray, " feature"]:
        """Transform one reading.

        Args:
            x: The reading, of shape (input,).

        Returns:
            The features, of shape (feature,).
        """

    def report_parameters(self) -> dict[str, Reported]:
        """Describe the features for the summary.

        Returns:
            Named quantities with a row for each feature. By default, none.
        """
        return {}


class AbstractTransform(eqx.Module):
    """The settings of a preprocessing step.

    If `supports_numpy` is true, `fit` uses NumPy alone for NumPy rows, and returns NumPy arrays.
    """

    supports_numpy: ClassVar[bool] = False

    @abc.abstractmethod
    def fit(self, rows: Rows) -> AbstractFittedTransform:
        """Fit the transform to `rows.x`.

        Args:
            rows: The training rows. Those of weight 0 must not affect the result.

        Returns:
            The fitted transform.
        """


class Scaling(AbstractFittedTransform):
    """The map (x − centre) / scale.

    Args:
        centre: The offset of each input, of shape (input,).
        scale: The divisor of each input, of the same shape.
    """

    supports_numpy: ClassVar[bool] = True

    centre: Float[AnyArray, " input"]
    scale: Float[AnyArray, " input"]

    def apply(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row input"]:
        return (x - self.centre) / self.scale


def fit_unit_scalings(rows: Rows) -> tuple[Scaling, Scaling]:
    """For kernels: inputs get equal variances that sum to 1, and outputs get variance 1."""
    x_mean, x_std = compute_moments(rows.x, rows.row_weights[:, None])
    y_mean, y_std = compute_moments(rows.y, rows.weights)
    varying_count = (x_std > 0).sum(dtype=float)
    x_scale = replace_zeros(x_std * get_namespace(x_std).sqrt(varying_count))
    return Scaling(x_mean, x_scale), Scaling(y_mean, replace_zeros(y_std))


class Standardize(AbstractTransform):
    """Give each input mean 0 and standard deviation 1."""

    supports_numpy: ClassVar[bool] = True

    def fit(self, rows: Rows) -> Scaling:
        mean, std = compute_moments(rows.x, rows.row_weights[:, None])
        return Scaling(mean, replace_zeros(std))


class MinMax(AbstractTransform):
    """Map the range of each input to [−1, 1]."""

    supports_numpy: ClassVar[bool] = True

    def fit(self, rows: Rows) -> Scaling:
        box = Box.around(rows.x, rows.active)
        return Scaling((box.lower + box.upper) / 2, box.span / 2)


class FittedSNV(AbstractFittedTransform):
    """(x − mean(x)) / std(x), over the channels of each reading."""

    supports_numpy: ClassVar[bool] = True

    def apply(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row input"]:
        xp = get_namespace(x)
        deviations = x - x.mean(axis=-1, keepdims=True)
        std = xp.sqrt(xp.vecdot(deviations, deviations) / (x.shape[-1] - 1))
        return deviations / replace_zeros(std[..., None])


class SNV(AbstractTransform):
    """The standard normal variate: give each spectrum mean 0 and standard deviation 1."""

    supports_numpy: ClassVar[bool] = True

    def fit(self, rows: Rows) -> FittedSNV:
        if rows.x.shape[1] < MIN_SNV_CHANNELS:
            raise InputError(
                f"SNV needs a spectrum of at least {MIN_SNV_CHANNELS} channels, "
                f"not {rows.x.shape[1]}."
            )
        return FittedSNV()
