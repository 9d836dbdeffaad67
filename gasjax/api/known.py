"""A model from a forward model that needs no calibration, such as a spectrometer's."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from gasjax.api import checks
from gasjax.api.model import Model
from gasjax.api.provenance import PROBE_COUNT, build_uncalibrated_record
from gasjax.calibrators.invert import Invert
from gasjax.core.box import Box
from gasjax.core.interfaces import AbstractForwardModel
from gasjax.errors import InputError
from gasjax.io.names import Names, as_names
from gasjax.numerics.sampling import generate_halton_points
from gasjax.runtime.batching import map_rows
from gasjax.runtime.precision import in_float64

type Ranges = Mapping[str, tuple[float, float]]


@in_float64
def known_model(
    model: AbstractForwardModel,
    targets: Ranges,
    sensors: Names,
    conditions: Ranges | None = None,
    *,
    noise: ArrayLike,
) -> Model:
    """Build a `Model` from a forward model whose parameters are known, without calibration.

    Args:
        model: The forward model, such as a `Spectrometer`.
        targets: The (lowest, highest) concentration of each target, by name. An estimate outside
            its range is flagged as extrapolated.
        sensors: The column name of each channel of `model`, in order.
        conditions: The (lowest, highest) value of each condition, by name.
        noise: The standard deviation of the readings: a number, or one for each channel.

    Returns:
        A model that predicts and saves like the result of `calibrate`.

    Raises:
        InputError: If `model` is not a forward model, a range or `noise` is invalid, or the names
            do not match `model`.
    """
    if not isinstance(model, AbstractForwardModel):
        raise InputError(f"model must be a forward model, not {type(model).__name__}.")
    conditions, sensors = conditions or {}, as_names(sensors)
    ranges = np.array([*parse_ranges("targets", targets), *parse_ranges("conditions", conditions)])
    target_names, condition_names = tuple(targets), tuple(conditions)
    checks.check_roles(target_names, sensors, condition_names)
    Invert(model).check_columns(target_names, sensors, condition_names)
    limits = Box(*ranges[: len(target_names)].T)
    fitted = Invert(model).with_known_noise(noise, limits, dict(conditions))

    def compute_probe(x: jax.Array) -> jax.Array:
        c, t = jnp.split(x, [len(target_names)])
        y = model.response(
            jnp.append(c, model.own_unknowns), dict(zip(condition_names, t, strict=True))
        )
        return jnp.append(y, t)

    points = Box(*ranges.T).from_unit(jnp.asarray(generate_halton_points(PROBE_COUNT, len(ranges))))
    probes = np.asarray(map_rows(compute_probe, points, heavy=model.heavy))
    record = build_uncalibrated_record(type(model).__name__, ranges, len(target_names))
    return Model(
        jax.tree.map(np.asarray, fitted), target_names, sensors, condition_names, record, probes
    )


def parse_ranges(parameter_name: str, ranges: Ranges) -> list[tuple[float, float]]:
    """The finite (lowest, highest) pairs of `ranges`, which errors call `parameter_name`."""
    try:
        pairs = [(float(lowest), float(highest)) for lowest, highest in ranges.values()]
        if all(-np.inf < lowest < highest < np.inf for lowest, highest in pairs):
            return pairs
    except (AttributeError, TypeError, ValueError):
        pass
    raise InputError(
        f"{parameter_name} must map each name to its (lowest, highest) value, not {ranges!r}."
    )
