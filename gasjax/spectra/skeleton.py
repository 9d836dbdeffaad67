"""A skeleton (cross) approximation of the Voigt profiles on a grid.

Voigt profiles of all widths and shifts have a numerical rank of about 30. So there are offsets
xₖ and kernels φₖ, shared by all lines, with V(x) ≈ Σ V(xₖ) φₖ(x). Unlike interpolation on a grid of
widths, this is accurate at the centre of a line that is narrower than the grid's step.
"""

from collections.abc import Sequence

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from gasjax.numerics.sampling import generate_halton_points
from gasjax.spectra.lines import Lines, ProfileParameters
from gasjax.spectra.voigt import evaluate_truncated_profiles

# The largest error over the sampled profiles, relative to √(value × peak).
TOLERANCE = 2e-3
SAMPLE_COUNT = 1500
CANDIDATES_PER_SIDE = 150

_compute_profiles = eqx.filter_jit(Lines.compute_profiles)


def build_skeleton(
    gases: Sequence[Lines], step: float, wing: float, highest_atm: float
) -> tuple[Int[np.ndarray, " node"], Float[np.ndarray, "node offset"]]:
    """Return the nodes xₖ in steps and the kernels φₖ on [−wing, wing], by full pivoting."""
    wing_steps = int(wing / step + 0.5)
    samples = np.hstack([_sample_profiles(lines, step, highest_atm) for lines in gases])

    def evaluate_profiles(rows: slice | list[int], steps: np.ndarray) -> np.ndarray:
        grid_offset, *parameters = samples[:, rows]
        offsets = step * steps[:, None] - grid_offset
        values = evaluate_truncated_profiles(offsets, ProfileParameters(*parameters), wing)
        return np.asarray(values).T

    distances = np.append(
        np.geomspace(1, max(wing_steps, 1), CANDIDATES_PER_SIDE).round(), [0, wing_steps - 1]
    )
    candidates = np.unique(np.clip([-distances, distances], -wing_steps, wing_steps)).astype(int)
    residual = evaluate_profiles(slice(None), candidates)
    residual /= np.maximum(residual.max(axis=1, keepdims=True), 1e-300)
    # The wings get more weight, because they determine the absorption of a saturated line.
    weights = 1 / np.sqrt(abs(residual) + 1e-6)
    rows: list[int] = []
    columns: list[int] = []
    while True:
        row, column = divmod(int(np.argmax(weights * abs(residual))), len(candidates))
        if weights[row, column] * abs(residual[row, column]) < TOLERANCE:
            break
        residual -= np.outer(residual[:, column], residual[row] / residual[row, column])
        rows.append(row)
        columns.append(column)
    nodes = candidates[columns]
    pivot_profiles = evaluate_profiles(rows, np.arange(-wing_steps, wing_steps + 1))
    return nodes, np.linalg.solve(pivot_profiles[:, nodes + wing_steps], pivot_profiles)


def _sample_profiles(
    lines: Lines, step: float, highest_atm: float
) -> Float[np.ndarray, "4 sample"]:
    """Sample the grid offset, shift, half width and deviation over the gas's valid states."""
    # Each *_u is uniform on [0, 1).
    line_u, kelvin_u, atm_u, fraction_u, offset_u = generate_halton_points(SAMPLE_COUNT, 5).T
    # A third of the samples are drawn from all lines. The rest are extreme lines: those with the
    # largest ratio of shift to width, the widest, the first and the last.
    shift_order = np.argsort(lines.air_shift / (lines.air_width + 1e-4))
    extremes = np.r_[
        shift_order[:10], shift_order[-10:], np.argsort(lines.self_width)[-5:], 0, len(lines) - 1
    ]
    index = np.arange(SAMPLE_COUNT)
    line_indices = np.where(
        index % 3, extremes[index // 3 % len(extremes)], (line_u * len(lines)).astype(int)
    )
    min_kelvin, max_kelvin = lines.kelvin_range
    # Clipping puts some samples exactly on the limits.
    kelvin = np.clip(
        0.8 * min_kelvin * (1.5 * max_kelvin / min_kelvin) ** kelvin_u, min_kelvin, max_kelvin
    )
    atm = highest_atm * np.clip(1.1 * atm_u, 0, 1) ** 2
    parameters = _compute_profiles(
        lines.take(line_indices), kelvin, atm, np.clip(3 * fraction_u - 1.5, 0, 1)
    )
    return np.vstack([step * (offset_u - 0.5), *parameters])
