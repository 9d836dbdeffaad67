"""Statistics of held-out errors, and the factor by which they show intervals to be too narrow."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from gasjax.core.cross_fitting import VALIDATION_LEVEL
from gasjax.uncertainty.conformal import compute_conformal_quantile

# With fewer held-out rows, a coverage says nothing.
MIN_ROWS = 10


class Scores(NamedTuple):
    """Held-out errors of one gas. `failed` rows got no usable estimate and are in no other figure.

    `coverage` is that of the 95% intervals, set for each fold without its own rows. The fit's
    intervals are multiplied by `widening`.
    """

    rows: int
    failed: int
    rmse: float
    median_error: float
    bias: float
    coverage: float
    widening: float

    @classmethod
    def empty(cls, row_count: int = 0) -> "Scores":
        return cls(row_count, row_count, np.nan, np.nan, np.nan, np.nan, 1.0)


class NormalizedResiduals(NamedTuple):
    """One gas's absolute errors over the half-widths of their 95% intervals; NaN if not scored.

    If `is_conformal`, the intervals were set from the first trial of these same rows.
    """

    ratios: Float[np.ndarray, "trial row"]
    blocks: Int[np.ndarray, " row"]
    is_forward: bool
    is_conformal: bool

    @property
    def held_out(self) -> Float[np.ndarray, " scored"]:
        return self.ratios[0, np.isfinite(self.ratios[0])]

    def select_rows(self, mask: Bool[np.ndarray, " row"]) -> "NormalizedResiduals":
        return self._replace(ratios=self.ratios[:, mask], blocks=self.blocks[mask])

    def compute_widening(self) -> float:
        """1, unless the coverage is significantly too low: overall, or in one period.

        Forward in time, the errors differ by period and by the age of the fit, and the future may
        resemble the worst so far.
        """
        ratios, factor = self.held_out, 1.0
        if len(ratios) >= MIN_ROWS:
            tolerance = max(3 * _compute_coverage_error(len(ratios)), 0.01)
            if np.mean(ratios <= 1) < VALIDATION_LEVEL - tolerance:
                factor = np.quantile(ratios, VALIDATION_LEVEL)
        for block in _list_blocks(self.blocks) if self.is_forward else ():
            for trial in self.ratios[:, self.blocks == block]:
                if len(ratios := trial[np.isfinite(trial)]) >= MIN_ROWS:
                    level = VALIDATION_LEVEL - 2 * _compute_coverage_error(len(ratios))
                    factor = max(factor, np.quantile(ratios, level))
        return float(factor)

    def compute_coverage(self) -> float:
        """The coverage when each block's intervals are set and widened by the other blocks."""
        covered_count = scored_count = 0
        overall = _compute_conformal_scale(self.held_out) if self.is_conformal else 1.0
        for block in _list_blocks(self.blocks):
            others = self.select_rows(
                self.blocks < block if self.is_forward else self.blocks != block
            )
            scale = 1.0
            if self.is_conformal:
                if len(others.held_out) < MIN_ROWS:
                    continue
                scale = _compute_conformal_scale(others.held_out) / overall
            scale *= others._replace(ratios=others.ratios / scale).compute_widening()
            ratios = self.select_rows(self.blocks == block).held_out
            covered_count += int(np.sum(ratios <= scale * (1 + 1e-9)))
            scored_count += len(ratios)
        return covered_count / scored_count if scored_count else np.nan


def compute_scores(errors: Float[np.ndarray, " row"], residuals: NormalizedResiduals) -> Scores:
    finite = errors[np.isfinite(errors)]
    if not len(finite):
        return Scores.empty(len(errors))
    return Scores(
        rows=len(errors),
        failed=len(errors) - len(finite),
        rmse=float(np.sqrt(np.mean(finite**2))),
        median_error=float(np.median(abs(finite))),
        bias=float(finite.mean()),
        coverage=residuals.compute_coverage(),
        widening=residuals.compute_widening(),
    )


def compute_paired_t_statistic(
    errors: Float[np.ndarray, " row"],
    others: Float[np.ndarray, " row"],
    blocks: Int[np.ndarray, " row"],
) -> tuple[float, int]:
    """Student's t for `errors` being smaller than `others`, and its degrees of freedom.

    Rows of one block are correlated, so each block is one observation: its log ratio of squares.
    """
    is_paired = np.isfinite(errors) & np.isfinite(others)
    first, second = (np.bincount(blocks[is_paired], x[is_paired] ** 2) for x in (errors, others))
    has_rows = np.bincount(blocks[is_paired]) > 0
    ratios = np.log(second[has_rows] + 1e-300) - np.log(first[has_rows] + 1e-300)
    if (count := len(ratios)) < 2:
        return 0.0, 1
    return float(ratios.mean() * np.sqrt(count) / (ratios.std(ddof=1) + 1e-9)), count - 1


def _list_blocks(blocks: Int[np.ndarray, " row"]) -> Int[np.ndarray, " block"]:
    return np.flatnonzero(np.bincount(blocks))


def _compute_coverage_error(row_count: int) -> float:
    """The binomial standard error of a coverage."""
    return np.sqrt(VALIDATION_LEVEL * (1 - VALIDATION_LEVEL) / row_count)


def _compute_conformal_scale(ratios: Float[np.ndarray, " row"]) -> float:
    """The conformal quantile, or 1 if it is 0 or undefined."""
    ranks = np.arange(1, len(ratios) + 1)
    quantile = len(ratios) and compute_conformal_quantile(np.sort(ratios), ranks, VALIDATION_LEVEL)
    return float(quantile) or 1.0
