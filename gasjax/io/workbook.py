"""A sheet of a workbook as tab-separated text that preserves the types of its cells."""

import csv
import datetime
import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gasjax.errors import InputError, format_names
from gasjax.io.cells import NUMBERS
from gasjax.io.names import normalize_name
from gasjax.io.source import Source

SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}
SEARCHED_ROWS = 1000
# A duration of a day or more in a time format is stored as a date just after this one.
DAY_ZERO = datetime.datetime(1899, 12, 31)

type Rows = list[list[Any]]


def read_sheet(
    path: Path, requested: Sequence[str], sheet: str | None, decimal: str | None
) -> Source:
    """Read `sheet` or, without it, the one visible sheet that fits the `requested` columns."""
    with CalamineWorkbook.from_path(path) as book:
        listed = f"The sheets are {format_names(book.sheet_names)}."
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"There is no sheet {sheet!r}. {listed}")
        visible = [
            metadata.name
            for metadata in book.sheets_metadata
            if (metadata.typ, metadata.visible)
            == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        ]
        has_merges = path.suffix.lower() != ".ods"  # calamine reads none from that format
        sheets = {
            name: _read_rows(book, name, has_merges) for name in ([sheet] if sheet else visible)
        }
    scores = {name: _score_sheet(rows, requested) for name, rows in sheets.items() if rows}
    if not scores:
        raise InputError(f"The sheet is empty. {listed}")
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(
            f"The sheets {format_names(best)} fit equally well. Choose one with sheet= (--sheet)."
        )
    rows = sheets[best[0]]
    # Numeric cells are written with the decimal mark of the text cells, so neither is misread.
    texts = {cell.strip() for row in rows for cell in row if isinstance(cell, str)}
    if any(NUMBERS[","].fullmatch(text) and not NUMBERS["."].fullmatch(text) for text in texts):
        decimal = decimal or ","
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([_format_cell(cell, decimal or ".") for cell in row] for row in rows)
    return Source(text.getvalue().encode(), separator="\t", decimal=decimal)


def _read_rows(book: CalamineWorkbook, name: str, has_merges: bool) -> Rows:
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
    rows: Rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if has_merges else ():
        if top < len(rows) and left < len(rows[top]):
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])
    return rows


def _score_sheet(rows: Rows, requested: Sequence[str]) -> tuple[int, bool]:
    """Return the number of `requested` names in the sheet, and whether it holds a table."""
    head = [[str(cell) for cell in row] for row in rows[:SEARCHED_ROWS]]
    found = {*map(normalize_name, requested)} & {*map(normalize_name, itertools.chain(*head))}
    numeric_columns = (
        sum(map(bool, map(NUMBERS["."].fullmatch, c))) for c in zip(*head, strict=True)
    )
    return len(found), any(count > 1 for count in numeric_columns)


def _format_cell(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.date) and cell.year <= 1900:
        cell = datetime.datetime.fromisoformat(str(cell)) - DAY_ZERO
    if isinstance(cell, datetime.timedelta):
        return f"{cell.days} days {cell % datetime.timedelta(days=1)}"
    return " ".join(str(cell).splitlines())  # so that line numbers equal row numbers
