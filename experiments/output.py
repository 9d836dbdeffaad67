"""Writing an experiment's tables and figures."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import gasjax as gj


def write_table(table: pd.DataFrame, path: Path) -> None:
    with gj.atomic_write(path) as stream:
        table.to_csv(stream, index=False, float_format="%.6g")


def save_figure(figure: Figure, path: Path) -> None:
    with gj.atomic_write(path) as stream:
        figure.savefig(stream, format="png", dpi=110)


def report_table(table: pd.DataFrame, path: Path, title: str, digits: int = 3) -> None:
    """Write `table` to `path` as CSV, and print it under `title` with `digits` decimals."""
    write_table(table, path)
    text = table.to_string(index=False, float_format=lambda x: f"{x:.{digits}f}", na_rep="-")
    print(f"{title}\n{text}\n")
