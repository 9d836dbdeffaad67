"""The run configuration of an experiment, and queries on study results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

import gasjax as gj


class ExperimentConfig(NamedTuple):
    """The output directory, repeat count, seed, Dask scheduler and precision of a run."""

    output_directory: Path | None
    repeats: int
    seed: int = 0
    scheduler: str | None = None
    precision: Literal["float64", "float32"] = "float64"

    def run_study(self, function: Callable[..., Any], **options: Any) -> pd.DataFrame:
        """Call `gj.study` with its checkpoints in `output_directory/studies/<function name>`."""
        return gj.study(
            function,
            self.repeats,
            seed=self.seed,
            folder=self.output_directory and self.output_directory / "studies" / function.__name__,
            scheduler=self.scheduler,
            precision=self.precision,
            **options,
        )

    def get_output_path(self, file_name: str) -> Path:
        assert self.output_directory is not None
        return self.output_directory / file_name


def select_records(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Select the rows where `column` is not null, and drop columns that are then all null."""
    return table[table[column].notna()].dropna(axis=1, how="all")


def compute_median_fitness_curves(table: pd.DataFrame, group_column: str) -> pd.DataFrame:
    """Compute the median over repeats of each generation's best and mean fitness."""
    curves = select_records(table, "generation").astype({"generation": int})
    return (
        curves.groupby([group_column, "generation"], sort=False)[["best", "mean"]]
        .median()
        .reset_index()
    )
