"""The kinds of cells, and their conversion to numbers under a decimal mark."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from gasjax.errors import InputError
from gasjax.io.columns import locate_cell
from gasjax.io.dates import is_time

SAMPLE_SIZE = 500
# A number with the decimal mark D, and optionally the group separator G between its thousands.
TEMPLATE = r"[-+−]?(?:(?:\d+|[1-9]\d{0,2}(?:[G'’\s]\d{3})+)(?:[D]\d*)?|[D]\d+)(?:[eE][-+−]?\d+)?"
NUMBERS = {d: re.compile(TEMPLATE.replace("G", g).replace("D", d)) for d, g in (".,", ",.")}
ANY_NUMBER = re.compile(rf"{NUMBERS['.'].pattern}|{NUMBERS[','].pattern}|[-+]?(?i:inf)")
DECIMAL_ADVICE = 'Name the decimal mark, with decimal="," or "." (--decimal).'


def classify_cells(cells: Iterable[str], markers: Collection[str]) -> str:
    """Return a letter for each cell: n (number), d (date or time), t (text) or _ (missing)."""
    return "".join(
        "n" if ANY_NUMBER.fullmatch(cell) else "_" if cell in markers else "td"[is_time(cell)]
        for cell in cells
    )


def find_decimal_mark(cells: pd.DataFrame, points_are_ambiguous: bool) -> str | None:
    """Return the mark that some cell requires. It is an error if only cells like 1,250 have one."""
    text = _normalize_text(pd.Series(cells.to_numpy(object).ravel(), dtype=object))
    fits = {mark: text.str.fullmatch(pattern) for mark, pattern in NUMBERS.items()}
    required = {mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()}
    if len(required) > 1:
        raise InputError(
            "Some numbers have a decimal point and others a comma. Use one throughout."
        )
    if required:
        return required.pop()
    marked = text.str.contains("[.,]" if points_are_ambiguous else ",")
    if (ambiguous := (fits["."] & fits[","] & marked).to_numpy().reshape(cells.shape)).any():
        index = int(ambiguous.any(axis=0).argmax())
        raise _describe_ambiguity(_normalize_text(cells.iloc[:, index]), ambiguous[:, index])
    return None


def select_unparsed(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that pandas left as text, although most of their cells are numbers."""

    def is_mostly_numeric(column: pd.Series) -> bool:
        sample = _normalize_text(column.iloc[:: 1 + len(column) // SAMPLE_SIZE].dropna())
        return 2 * sample.str.fullmatch(ANY_NUMBER).sum() >= (sample != "").sum()

    text = cells.select_dtypes(["str", "object"])
    return text.loc[:, [is_mostly_numeric(column) for _, column in text.items()]]


def convert_numbers(
    cells: pd.DataFrame, mark: str, markers: Sequence[str], mark_is_given: bool
) -> pd.DataFrame:
    """Convert numeric columns and mask the `markers`. A column with other cells stays text."""
    words = _normalize_text(pd.Series(markers, dtype=object))
    sentinels = pd.to_numeric(words, errors="coerce").dropna().tolist()
    table = cells.copy(deep=False)
    for name, column in select_unparsed(cells).items():
        text = _normalize_text(column)
        text = _remove_grouping(text.mask(text.isin([*words, ""])), mark, mark_is_given)
        values = pd.to_numeric(text, errors="coerce")
        table[name] = text.mask(values.isin(sentinels)) if values.count() < text.count() else values
    for name, column in table.select_dtypes("number").items() if sentinels else ():
        if (is_sentinel := np.isin(column, sentinels)).any():
            table[name] = column.mask(is_sentinel)
    return table


def _remove_grouping(text: pd.Series, mark: str, mark_is_given: bool) -> pd.Series:
    """Rewrite the numbers in `text` with a decimal point and without group separators."""
    other = "," if mark == "." else "."
    is_number, fits_other = (text.str.fullmatch(NUMBERS[each]) for each in (mark, other))
    if (has_other_mark := fits_other & ~is_number).any():
        location, cell = locate_cell(text, has_other_mark)
        raise InputError(f"{location}: {cell!r} does not have the file's decimal mark, {mark!r}.")
    plain = text.str.replace(rf"[^-+\deE{mark}]", "", regex=True).str.replace(",", ".")
    is_grouped = is_number & text.str.contains(other, regex=False)
    if not mark_is_given and is_grouped.any() and fits_other[is_grouped].all():
        # No cell like 1.250,5 proves grouping, so 1.250 must be unlike a decimal in its column.
        others = pd.to_numeric(plain[is_number & ~is_grouped], errors="coerce").abs()
        if (others % 1 > 0).any() or 0 < others.max() < 100:
            raise _describe_ambiguity(text, is_grouped)
    return text.mask(is_number, plain)


def _describe_ambiguity(text: pd.Series, is_ambiguous: np.ndarray | pd.Series) -> InputError:
    location, cell = locate_cell(text, is_ambiguous)
    return InputError(
        f"{location}: the mark in {cell!r} may stand for decimals or thousands. {DECIMAL_ADVICE}"
    )


def _normalize_text(cells: pd.Series) -> pd.Series:
    return cells.astype("str").str.strip().str.replace("−", "-")
