"""Which rows are held out together."""

from dataclasses import replace
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from gasjax.core.module import PlainModule
from gasjax.errors import InputError
from gasjax.numerics.backend import AnyArray, get_namespace

FOLD_COUNT = 5
# Forward in time, the first fit needs two blocks: one to fit and one to select its settings.
LEADING_BLOCKS = 2

type Masks = Bool[AnyArray, "fold row"]


class Folds(PlainModule):
    """A block label for each row. Each block is predicted once, by a fit that has not seen it.

    Args:
        labels: The block of each row, from 0 to `blocks` − 1.
        blocks: The number of blocks.
        forward: Whether a fit sees earlier blocks only. The first two are then never predicted.
    """

    labels: Int[AnyArray, " row"]
    blocks: int = eqx.field(static=True, default=FOLD_COUNT)
    forward: bool = eqx.field(static=True, default=False)

    @classmethod
    def interleaved(cls, rows: int) -> Self:
        """Folds for rows that are independent of each other.

        Args:
            rows: The number of rows.

        Returns:
            Five blocks, with row i in block i mod 5.
        """
        return cls(np.arange(rows) % FOLD_COUNT)

    @classmethod
    def contiguous(cls, rows: int) -> Self:
        """Folds for a recording.

        Args:
            rows: The number of rows.

        Returns:
            Five blocks of consecutive rows.
        """
        return cls(np.arange(rows) * FOLD_COUNT // rows)

    @classmethod
    def by_groups(cls, groups: Shaped[np.ndarray, " row"]) -> Self:
        """Folds that hold out whole groups.

        Args:
            groups: The group of each row.

        Returns:
            Up to five blocks. From the largest down, each group joins the smallest block.

        Raises:
            InputError: If there is only one group.
        """
        _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            raise InputError(
                f"Validation by groups needs at least 2 groups, and there is {len(sizes)}."
            )
        row_counts = [0] * min(FOLD_COUNT, len(sizes))
        block_of_group = np.empty(len(sizes), int)
        for group in np.argsort(-sizes, kind="stable").tolist():
            block_of_group[group] = block = row_counts.index(min(row_counts))
            row_counts[block] += int(sizes[group])
        return cls(block_of_group[group_of_row], len(row_counts))

    @classmethod
    def by_time(cls, time: Shaped[np.ndarray, " row"]) -> Self:
        """Folds that predict each period from its past.

        Args:
            time: Any sortable value for each row. Equal times stay in one block.

        Returns:
            Up to seven blocks in time order.

        Raises:
            InputError: If the times fill fewer than three blocks.
        """
        ranks = np.searchsorted(np.sort(time), time)
        periods = ranks * (FOLD_COUNT + LEADING_BLOCKS) // len(ranks)
        blocks, labels = np.unique(periods, return_inverse=True)
        if len(blocks) <= LEADING_BLOCKS:
            raise InputError(
                f"Validation forward in time needs the rows spread over at least "
                f"{LEADING_BLOCKS + 1} different times, and they fill {len(blocks)}."
            )
        return cls(labels, len(blocks), forward=True)

    @classmethod
    def by_mixture(cls, concentrations: Float[np.ndarray, "row gas"]) -> Self:
        """Folds that hold out the replicates of a mixture together.

        Replicates of the lowest and the highest mixture are assigned individually, because holding
        them out together would test extrapolation. So are all rows if there are few mixtures.

        Args:
            concentrations: The mixture of each row, of shape (row, gas).

        Returns:
            Five blocks, each spread over the range.
        """
        mixtures, mixture = np.unique(concentrations, axis=0, return_inverse=True)
        ranks = np.argsort(np.argsort(mixture, kind="stable"))
        has_few_mixtures = len(mixtures) < 2 * (concentrations.shape[1] + 1)
        is_individual = has_few_mixtures | (mixture == 0) | (mixture == len(mixtures) - 1)
        return cls(np.where(is_individual, ranks, mixture) % FOLD_COUNT)

    def splits(self) -> tuple[Masks, Masks]:
        """The rows of each fold.

        Returns:
            The training masks and the test masks, each of shape (fold, row).
        """
        return self._build_masks(self.blocks)

    def build_training_masks(self) -> Bool[AnyArray, "fold+1 row"]:
        # The last mask belongs to a block past the end, so it has all rows.
        return self._build_masks(self.blocks + 1)[0]

    def build_trials(self) -> Int[AnyArray, "trial row"]:
        # Each trial has the fold that predicts each row, or −1. The first is that of `splits`.
        # Forward in time, further trials use ever older fits, since a model is used long after its
        # calibration. They omit the first fit, which has too few rows to represent the last.
        trial_count = max(self.blocks - LEADING_BLOCKS - 1, 1) if self.forward else 1
        age = np.arange(trial_count)[:, None]
        fold = self.labels[None] - self.forward * LEADING_BLOCKS - age
        return (fold + 1) * (fold >= (age > 0)) - 1

    def _build_masks(self, end: int) -> tuple[Masks, Masks]:
        tested = np.arange(LEADING_BLOCKS if self.forward else 0, end)[:, None]
        labels = self.labels[None]
        return (labels < tested if self.forward else labels != tested), labels == tested

    def assign_round_robin(
        self, weights: Float[AnyArray, " row"], part_count: int
    ) -> Int[AnyArray, " row"]:
        # Blocks with active rows go to the parts in turn. If there is only one, its rows do.
        xp = get_namespace(weights, self.labels)
        active = xp.asarray(weights) > 0
        has_rows = (np.arange(self.blocks)[:, None] == self.labels[None]) @ active
        labels = xp.minimum(self.labels, self.blocks - 1)  # see `ensure_test_rows`
        ranks = xp.where(has_rows.sum() > 1, xp.cumsum(has_rows)[labels], xp.cumsum(active))
        return (ranks - 1) % part_count

    def select_holdout_block(
        self, weights: Float[AnyArray, " row"], index: Int[AnyArray, ""] | int
    ) -> Bool[AnyArray, " row"]:
        # The rows for early stopping: successive indices cycle through the non-empty blocks.
        parts = self.assign_round_robin(weights, max(self.blocks, FOLD_COUNT))
        return parts == index % (1 + parts.max(where=weights > 0, initial=0))

    def ensure_test_rows(self, weights: Float[AnyArray, " row"]) -> Self:
        # The first fold forward in time has only the leading blocks. For a validation nested in
        # it, the labels shift by one, so that its later block is predicted.
        if not self.forward:
            return self
        lacks_test_rows = ~((weights > 0) & (self.labels >= LEADING_BLOCKS)).any()
        return replace(self, labels=self.labels + lacks_test_rows)

    def ignore_time_order(self) -> Self:
        # The same blocks as ordinary folds, to select settings inside one fit.
        return replace(self, forward=False)
