"""The rows of a table, and the lines among and below them that are not rows."""

import collections
import concurrent.futures
import csv
import enum
import io
import itertools
import re
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gasjax.errors import MAX_LISTED_NAMES, InputError
from gasjax.io.cells import ANY_NUMBER
from gasjax.io.layout import (
    KEY,
    Layout,
    Line,
    count_required_fields,
    describe_line,
    matches_structure,
)
from gasjax.io.source import Record, Source, split_lines, split_records

TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|mean|average|avg|std\.? ?(dev)?)\s*:?", re.IGNORECASE
)
WORD = re.compile(r"[^\W\d]{2}")
FOOTER_ROWS = 6
# With fewer rows, the last of a series of standards may be the sum of the others by chance.
SUMMED_ROWS = range(6, 100_000)
TAIL_BYTES = 2**14
COMPARED_LINES = 40
SCAN_BYTES = 2**21


class Rows(NamedTuple):
    """`table` has numbered columns and is indexed by line. `ends_file` is about its last row."""

    table: pd.DataFrame
    notes: list[str]
    ends_file: bool


class LineType(enum.Enum):
    """`EMPTY` has separators but no cells. `OTHER` is an event, a constant or a trailer."""

    ROW, BLANK, EMPTY, OTHER, HEADER, DAMAGED = range(6)


class RowReader:
    """Reads the rows of a `layout`. The `verbatim` columns stay text."""

    def __init__(
        self, source: Source, layout: Layout, markers: Collection[str], verbatim: Collection[int]
    ) -> None:
        self.source, self.layout, self.markers, self.verbatim = source, layout, markers, verbatim
        self.required_count = count_required_fields(layout.kinds)
        self.number_indices = [index for index, kind in enumerate(layout.kinds) if kind == "n"]
        self.preamble = {tuple(line.cells) for line in layout.preamble}
        self.preamble_labels = {line.cells[0] for line in layout.preamble if line.cells}

    def read_regular(self, mark: str, head: list[str]) -> Rows | None:
        """Let pandas read the file itself, or return None if it has more than rows and blanks."""
        layout, width = self.layout, len(self.layout.kinds)
        if not self.number_indices or any(line.count('"') % 2 for line in head):
            return None
        # With more fields in the first line than names, pandas would move some into the index.
        records = itertools.islice(split_records(head[layout.skip :], layout.separator), 1)
        field_count = 1 + max([width, *(len(cells) for _, cells in records)])
        try:
            table = self._parse(
                self.source,
                field_count,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                skiprows=layout.skip,
                skipinitialspace=any(f"{layout.separator} " in line for line in head),
                decimal=mark,
            )
        except pd.errors.ParserError:
            return None
        if table.iloc[:, width:].notna().any(axis=None) or any(
            table[index].dtype.kind not in "fiu" and index not in self.verbatim
            for index in self.number_indices
        ):
            return None
        table.index = pd.RangeIndex(layout.skip + 1, layout.skip + 1 + len(table), name="line")
        table = table.iloc[:, :width]
        # pandas pads a short line with NaN, and a quoted cell can contain whole lines.
        is_suspect = table[self.required_count - 1].isna().to_numpy()
        if not is_suspect.any() and all(dtype.kind in "fiu" for dtype in table.dtypes):
            return self._summarize(table, {})
        content = self.source.content
        data = (
            np.memmap(content, mode="r")
            if isinstance(content, Path)
            else np.frombuffer(content, np.uint8)
        )
        starts = _find_line_starts(data)
        if len(starts) - 1 != layout.skip + len(table):
            return None
        if layout.kinds[0] == "d":  # a row may be commented out
            is_suspect = is_suspect | np.isin(data[starts[layout.skip : -1]], [*b"#/"])
        view, suspects = data.data, table.index[is_suspect]
        spans = zip(starts[suspects - 1].tolist(), starts[suspects].tolist(), strict=True)
        lines = [str(view[start:end], "utf-8").rstrip("\r\n") for start, end in spans]
        numbered = zip(suspects, split_records(lines, layout.separator), strict=False)
        types = {number: self.classify((number, cells)) for number, (_, cells) in numbered}
        if {*types.values()} - {LineType.ROW, LineType.BLANK, LineType.EMPTY}:
            return None
        if omitted := [number for number, type_ in types.items() if type_ is not LineType.ROW]:
            table = table.drop(index=omitted)
        return None if omitted and width == 1 else self._summarize(table, types)

    def read_irregular(self, mark: str, skip_lines: Collection[int]) -> Rows:
        """Classify every line, and let pandas read a copy of the rows."""
        layout, width = self.layout, len(self.layout.kinds)
        lines = split_lines(self.source.read_text(), skip_lines)
        # In a single column, a blank line above a row is a missing value.
        copied = {LineType.ROW, LineType.BLANK} if width == 1 else {LineType.ROW}
        types: dict[int, LineType] = {}
        writer = csv.writer(copy := io.StringIO())
        for number, cells in split_records(lines, layout.separator):
            if number > layout.skip and number not in skip_lines:
                types[number] = self.classify((number, cells))
                if types[number] in copied:
                    writer.writerow(cells[:width])
        self._check_damage(types, lines)
        last = max((number for number in types if types[number] is LineType.ROW), default=0)
        kept = [number for number in types if types[number] in copied and number <= last]
        table = self._parse(Source(copy.getvalue().encode()), width, nrows=len(kept), decimal=mark)
        table.index = pd.Index(kept, dtype=int, name="line")
        return self._summarize(table, types)._replace(ends_file=last == len(lines))

    def classify(self, record: Record) -> LineType:
        cells, expected, indices = record[1], self.layout.kinds, self.number_indices
        if (  # a shortcut for the usual row
            indices
            and self.required_count <= len(cells) <= len(expected)
            and ANY_NUMBER.fullmatch(cells[indices[0]])
            and (cells[0].lstrip("-")[:1].isdigit() or expected[0] == "t")
            and '"' not in "".join(cells)
        ):
            return LineType.ROW
        line = describe_line(*record, self.markers)
        if not line.cells:
            return LineType.EMPTY if line.field_count > 1 else LineType.BLANK
        first = next(index for index, cell in enumerate(cells) if cell)
        label, pairs = cells[first], [*zip(expected, line.kinds, strict=False)]
        # `words` are the cells of text in the columns of values.
        words = [cells[i] for i, pair in enumerate(pairs) if pair in (("n", "t"), ("d", "t"))]
        number_count, value_count = pairs.count(("n", "n")), len(indices) + expected.count("d")
        is_complete = self.required_count <= len(cells) and len(line.cells) <= len(expected)
        is_labelled = line.kinds[first] == "t" and expected[first : first + 1] != "t"
        is_metadata = KEY.fullmatch(label) and (label in words or not is_complete)
        if is_metadata or (words and tuple(line.cells) in self.preamble):
            return LineType.OTHER
        if is_complete and len(words) == value_count and len(set(words)) > 1:
            is_header = is_labelled or {*words} & {*self.layout.names}
            return LineType.HEADER if is_header else LineType.ROW
        if is_labelled and label in self.preamble_labels:
            return LineType.OTHER
        if not is_complete:
            if TOTAL.fullmatch(label) and line.kinds.count("n") > 1:
                raise _describe_totals(line.number)
            is_foreign = any(map(WORD.search, words)) or ("n", "d") in pairs
            has_value = line.kinds.strip("t_") or re.search(r"\d", "".join(words))
            is_event = not has_value or (is_foreign and 2 * number_count <= len(indices))
            return LineType.OTHER if is_event else LineType.DAMAGED
        if number_count:
            if any(word[0] == '"' and word.count('"') % 2 for word in words):
                raise InputError(
                    f"A quotation mark is opened in line {line.number} and never closed."
                )
            return LineType.ROW
        has_phrase = any(" " in word and not word[0].isdigit() for word in words)
        if is_labelled:  # unless all values are a word such as ERR, or the label is an ID
            is_event = has_phrase or (0 < len(words) < value_count and not label[-1].isdigit())
        else:
            is_event = has_phrase and len(words) < len(indices)
        return LineType.OTHER if is_event else LineType.ROW

    def _check_damage(self, types: dict[int, LineType], lines: list[str]) -> None:
        """Raise for a damaged row or a changed header, and reclassify those of a trailer."""
        blank = (LineType.BLANK, LineType.EMPTY)
        filled = [(number, type_) for number, type_ in types.items() if type_ not in blank]
        remaining = collections.Counter(types.values())
        row_count, last_row, previous = 0, 0, LineType.ROW
        for index, (number, type_) in enumerate(filled):
            later_rows = remaining[LineType.ROW]
            if type_ is LineType.HEADER and row_count and later_rows:
                if types.get(number - 1) is LineType.ROW or later_rows >= row_count:
                    raise InputError(
                        f"Line {number} names other columns than those above it. Split the file "
                        f"there or, if it is not a header, {_suggest_skip(number)}"
                    )
                types.update((later, LineType.OTHER) for later, _ in filled[index:])
                return
            # A trailer begins with text, and is set off by a blank line or has few damaged rows.
            is_trailer = not later_rows and previous is not LineType.ROW
            is_trailer &= types.get(last_row + 1) in blank or remaining[type_] <= row_count
            if type_ is LineType.DAMAGED and not is_trailer:
                _, cells = next(split_records(lines[number - 1 :], self.layout.separator))
                raise _describe_damage(describe_line(number, cells, ()), len(self.layout.kinds))
            remaining[type_] -= 1
            previous = type_
            if type_ is LineType.ROW:
                row_count, last_row = row_count + 1, number

    def _parse(self, source: Source, field_count: int, **options: Any) -> pd.DataFrame:
        markers: Any = self.markers
        if self.verbatim:
            markers = {i: [""] if i in self.verbatim else markers for i in range(field_count)}
        # With low_memory, pandas reads a path on all cores, but infers a type for each chunk.
        for low_memory in (True, False):
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                table = pd.read_csv(
                    source.content if isinstance(source.content, Path) else source.open_binary(),
                    names=range(field_count),
                    dtype=dict.fromkeys(self.verbatim, str),
                    na_values=markers,
                    keep_default_na=False,
                    compression=None,
                    skip_blank_lines=False,
                    low_memory=low_memory,
                    **options,
                )
            if np.dtype(object) not in set(table.dtypes):
                break
        return table

    def _summarize(self, table: pd.DataFrame, types: dict[int, LineType]) -> Rows:
        layout, kept = self.layout, table.index
        omitted = [  # the lines above the table that could be rows
            line.number
            for line in layout.preamble
            if line.number != layout.header_line
            and (
                matches_structure(line, layout.kinds)
                or ("n" in line.kinds and line.kinds[0] != "t")
            )
        ]
        ignored = (LineType.ROW, LineType.BLANK, LineType.EMPTY)
        omitted += [number for number, type_ in types.items() if type_ not in ignored]
        first, last = kept[[0, -1]] if len(kept) else (0, 0)
        empty = [n for n, type_ in types.items() if type_ is LineType.EMPTY and first < n < last]
        templates = {
            "Lines that are not rows of the table were left out: {}.": omitted,
            "Empty rows were passed over, in lines {}.": empty,
        }
        notes = [text.format(_format_ranges(lines)) for text, lines in templates.items() if lines]
        return Rows(table, notes, ends_file=last >= max(types, default=0))


def _find_line_starts(data: np.ndarray) -> np.ndarray:
    """Return the byte offset of each line, and then the length of `data`."""

    def scan(offset: int) -> np.ndarray:
        return np.flatnonzero(data[offset : offset + SCAN_BYTES] == ord("\n")) + offset + 1

    with concurrent.futures.ThreadPoolExecutor() as executor:
        starts = np.concatenate([[0], *executor.map(scan, range(0, len(data), SCAN_BYTES))])
    return starts if starts[-1] == len(data) else np.append(starts, len(data))


def reject_totals(table: pd.DataFrame) -> None:
    """Raise for a last row with a unique label such as Total, or with the sums of the columns."""
    labels = table.select_dtypes(exclude=["number", "bool"])
    for number, row in labels.tail(FOOTER_ROWS).iterrows():
        for column, cell in row.dropna().items():
            if TOTAL.fullmatch(str(cell).strip()) and (table[column] == cell).sum() == 1:
                raise _describe_totals(number)
    if len(table) in SUMMED_ROWS:
        values = table.select_dtypes("number").to_numpy(float)
        with np.errstate(all="ignore"):
            last, sums = values[-1], np.nansum(values[:-1], axis=0)
        compared = np.isfinite(last) & (last != 0)
        if compared.sum() > 1 and np.allclose(last[compared], sums[compared], rtol=1e-3, atol=0):
            raise _describe_totals(table.index[-1])


def check_last_line(source: Source, layout: Layout, number: int) -> list[str]:
    """Warn if the last line, `number`, has no line break, and raise if its last number is cut."""
    with source.open_binary() as stream:
        stream.seek(max(stream.seek(0, io.SEEK_END) - TAIL_BYTES, 0))
        tail = stream.read().decode(errors="replace")
    lines = split_lines(tail)[-1 - COMPARED_LINES :]
    ends = ["".join(line.split(layout.separator.strip(" ") or None)[-1:]).strip() for line in lines]
    if not re.search(r"[\d.,]\Z", tail) or not ANY_NUMBER.fullmatch(ends[-1]):
        return []
    *usual, last = (len(re.sub(r"^[^.,]*", "", end)) for end in ends)
    if len(usual) == COMPARED_LINES and len(set(usual)) == 1 and usual[0]:  # fixed decimals
        if last >= usual[0]:
            return []
        raise InputError(
            f"Line {number} is cut off inside its last number, {ends[-1]!r}. If it is whole, end "
            f"it with a line break; or {_suggest_skip(number)}"
        )
    return [f"Line {number} has no line break, so its last number, {ends[-1]!r}, may be cut off."]


def _format_ranges(numbers: Iterable[int]) -> str:
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    ranges = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:MAX_LISTED_NAMES]]
    more = sum(map(len, runs[MAX_LISTED_NAMES:]))
    return ", ".join(ranges) + (f" and {more} more" if more else "")


def _describe_totals(number: object) -> InputError:
    return InputError(
        f"Line {number} is a row of totals, not a measurement. Delete it, or "
        + _suggest_skip(number)
    )


def _describe_damage(line: Line, width: int) -> InputError:
    if len(line.cells) > width:
        return InputError(
            f"Line {line.number} has more fields than the {width} of the table. Look for a decimal "
            "comma or a stray separator, name every column (names=[...], --names), or "
            + _suggest_skip(line.number)
        )
    return InputError(
        f"Line {line.number} has {line.field_count} of {width} fields, so it is cut off or a value "
        f"is left out. Complete it, or {_suggest_skip(line.number)}"
    )


def _suggest_skip(number: object) -> str:
    return f"leave it out with skip_lines=[{number}] (--skip-lines {number})."
