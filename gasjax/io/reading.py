"""Read a table from delimited text, a workbook or a spectrum, without guessing where ambiguous."""

import collections
import contextlib
import json
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from python_calamine import CalamineError

from gasjax.errors import InputError, check_count, format_names
from gasjax.io import jcamp, workbook
from gasjax.io.cells import convert_numbers, find_decimal_mark, select_unparsed
from gasjax.io.columns import describe_text_cell
from gasjax.io.dates import convert_times
from gasjax.io.layout import Layout, find_layout
from gasjax.io.lines import RowReader, Rows, check_last_line, reject_totals
from gasjax.io.monitor import convert_monitor_log
from gasjax.io.names import Names, as_names, expand_selectors, find_column_indices, normalize_name
from gasjax.io.sentinels import describe_sentinel, find_sentinel
from gasjax.io.source import Source, split_lines, transcode

MAX_BYTES = 2**31
HEAD_CHARACTERS = 2**15
MAX_HEAD_CHARACTERS = 2**24
MIN_HEAD_LINES = 8
DOMINANT_ROWS = 1000
SAMPLED_ROWS = 50
# A decimal mark that no number has, so that pandas leaves numbers with either mark as text.
NO_MARK = "\x01"
NA_WORDS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "null", "NULL", "None"]


class Options(NamedTuple):
    """The arguments of `read_table` other than the path and the columns."""

    missing: Sequence[str] | None = None
    names: Sequence[str] = ()
    header: bool | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_lines: Sequence[int] = ()

    @property
    def markers(self) -> list[str]:
        return ["", *NA_WORDS, *(self.missing or ())]


class TableRead(NamedTuple):
    """`table` is indexed by line, for later messages. `is_numbered` if it has no header."""

    table: pd.DataFrame
    notes: list[str]
    is_numbered: bool


def read_table(
    path: str | os.PathLike[str],
    columns: Names = (),
    missing: float | str | Iterable[float | str] | None = None,
    *,
    names: Names = (),
    header: bool | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip_lines: Iterable[int] = (),
) -> pd.DataFrame:
    """Read delimited text, a sheet of a workbook, or the transmittances in a JCAMP-DX file.

    The keyword-only arguments settle what a file leaves ambiguous. An error names the one needed.

    Args:
        path: The file to read.
        columns: Names, ranges or patterns of the columns to keep, in any letter case. By default,
            all. The columns of a file without a header are numbered from 0.
        missing: Numbers or words that mark a missing value. `[]` declares that a value such as
            −999 is a measurement.
        names: The names of all columns, for a file without a usable header.
        header: Whether a first line of numbers holds names.
        decimal: The decimal mark, `"."` or `","`, for numbers such as `1,250`.
        dayfirst: Whether 01/02/2024 is in February.
        encoding: The encoding of a file that is not Unicode, such as `"gbk"`.
        sheet: The name of a workbook's sheet. By default, the visible sheet with the `columns`.
        skip_lines: Numbers of lines to leave out, counted from 1.

    Returns:
        A DataFrame with the rows in the file's order, indexed from 0. A warning lists the lines
        among or below the rows that were left out.

    Raises:
        InputError: If the file cannot be read, lacks a column, has a damaged row or is ambiguous.
    """
    markers = None if missing is None else as_names(missing)
    options = Options(
        markers, as_names(names), header, decimal, dayfirst, encoding, sheet, tuple(skip_lines)
    )
    table, notes, is_numbered = read_indexed_table(path, as_names(columns), options)
    for _, column in select_unparsed(table).items():
        if (is_text := column.notna() & pd.to_numeric(column, errors="coerce").isna()).any():
            notes.append(f"{path}: {describe_text_cell(column, is_text)}")
    for note in notes:
        warnings.warn(note, stacklevel=2)
    if is_numbered:
        table.columns = table.columns.astype(int)
    return table.reset_index(drop=True)


def read_indexed_table(
    path: str | os.PathLike[str],
    requested: Sequence[str],
    options: Options,
    verbatim: Sequence[str] = (),
) -> TableRead:
    """Read the `requested` columns, indexed by line. The `verbatim` ones stay text."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {options.decimal!r}.')
    for number in options.skip_lines:
        check_count("Each of skip_lines", number)
    try:
        source = _open_source(Path(path).expanduser(), requested, options)
        try:
            result = _read_source(source, requested, options, verbatim)
        except UnicodeError:  # only UTF-8 is read in place, which is what makes pandas fast
            source = transcode(source, options.encoding)
            result = _read_source(source, requested, options, verbatim)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in encoding={options.encoding!r}. Name its encoding, as in "
            'encoding="cp1252" (--encoding).'
        ) from error
    except (InputError, CalamineError) as error:
        raise InputError(f"{path}: {error}") from None
    return result._replace(notes=[f"{path}: {note}" for note in result.notes if note])


def _open_source(path: Path, requested: Sequence[str], options: Options) -> Source:
    size_error = InputError(f"The input is larger than the limit of {MAX_BYTES >> 30} GiB.")
    if path.stat().st_size > MAX_BYTES:
        raise size_error
    if path.suffix.lower() in workbook.SUFFIXES:
        return workbook.read_sheet(path, requested, options.sheet, options.decimal)
    if path.suffix.lower() in jcamp.SUFFIXES:
        spectra = [(path.name, x, y) for x, y in jcamp.read_spectra(path, "transmittance")]
        text = jcamp.build_wide_table(spectra).to_csv()
        return Source(text.encode(), header=True, separator=",", decimal=".")
    source = Source(path)
    if not path.is_file():  # a pipe has no size, and can be read only once
        with path.open("rb") as stream:
            source = Source(content := stream.read(MAX_BYTES + 1))
        if len(content) > MAX_BYTES:
            raise size_error
    with source.open_binary() as stream:  # ASCII text in UTF-16 would also decode as UTF-8
        is_utf8 = json.detect_encoding(stream.read(4)).startswith("utf-8")
    return source if is_utf8 and not options.encoding else transcode(source, options.encoding)


def _read_source(
    source: Source, requested: Sequence[str], options: Options, verbatim: Sequence[str]
) -> TableRead:
    if not source.separator:
        source = convert_monitor_log(source, split_lines(source.read_text(HEAD_CHARACTERS)))
    source = source._replace(
        names=options.names or source.names,
        header=options.header if source.header is None else source.header,
        decimal=source.decimal or options.decimal,
    )
    hint = ""
    try:
        layout, head = _locate_table(source, requested, options)
        if layout.header_line:
            hint = f"Its header is in line {layout.header_line}."
        elif not layout.names:
            hint = "It has no header: use those numbers, or name all (names=[...], --names)."
        indices, notes = _select_columns(layout, requested)
    except InputError as error:
        raise InputError(" ".join(filter(None, [str(error), hint, source.note]))) from None

    measured = {name: index for name, index in indices.items() if name not in verbatim}
    reader = RowReader(source, layout, options.markers, [indices[name] for name in verbatim])
    rows, mark = _read_rows(reader, head, measured, options.skip_lines)
    reject_totals(rows.table)
    notes += rows.notes
    if rows.ends_file and len(layout.kinds.rstrip("_")) - 1 in measured.values():
        notes += check_last_line(source, layout, rows.table.index[-1])
    table = _take_columns(rows.table, measured)
    table = convert_numbers(table, mark, options.markers, options.decimal is not None)
    for name, column in table.loc[:, table.dtypes == "str"].items():
        try:
            table[name] = convert_times(column, options.dayfirst)
        except InputError as ambiguity:
            if name in requested:
                raise
            notes.append(f"{ambiguity} Until then, it stays text.")
    _check_sentinels(table, options.missing)
    for name in verbatim:
        table[name] = rows.table[indices[name]].str.strip()
    if not layout.names and options.header is None and layout.skip:
        notes.append(
            f"No line above line {layout.skip + 1} names the columns, so they are numbered."
        )
    return TableRead(table, [source.note, *notes], not layout.names)


def _locate_table(
    source: Source, requested: Sequence[str], options: Options
) -> tuple[Layout, list[str]]:
    """Return the layout and the head, which is empty if pandas cannot read the file itself."""
    size = HEAD_CHARACTERS
    while True:  # extend the head until it is the whole file or rows dominate it
        text = source.read_text(size)
        head, is_whole = split_lines(text, options.skip_lines), len(text) < size
        is_final = is_whole or size >= MAX_HEAD_CHARACTERS
        if is_final or len(head) > MIN_HEAD_LINES:
            layout = find_layout(head, source, requested, options.markers)
            min_rows = min(sum(map(bool, head)) / 2, DOMINANT_ROWS)
            if is_final or (len(layout.rows) > min_rows and layout.kinds.strip("t_")):
                is_irregular = is_whole or options.skip_lines or re.search(r"\r(?!\n)|\0", text)
                return layout, [] if is_irregular else head
        size *= 8


def _select_columns(layout: Layout, requested: Sequence[str]) -> tuple[dict[str, int], list[str]]:
    """Return the index of each selected column, and a note on those that the header omits."""
    unnamed = [str(index) for index in range(len(layout.names), len(layout.kinds))]
    labels, seen = [*layout.names, *unnamed], collections.Counter[str]()
    taken = set(labels)
    for index, name in enumerate(labels):
        seen[name] += 1
        if name and seen[name] > 1:
            suffixed = (f"{name}.{n}" for n in range(seen[name] - 1, 2 * len(labels)))
            labels[index] = next(label for label in suffixed if label not in taken)
            taken.add(labels[index])
    names = expand_selectors(requested, labels) or [label for label in labels if label]
    indices = dict(zip(names, find_column_indices(labels, names, normalize_name), strict=True))
    for name in requested:
        if name in indices and (count := seen[labels[indices[name]]]) > 1:
            raise InputError(
                f"{count} columns are named {name!r}. Ask for a later one as '{name}.1', or name "
                "all columns (names=[...], --names)."
            )
    for index, count in collections.Counter(indices.values()).items():
        if count > 1:
            raise InputError(f"Column {labels[index]!r} is requested under two names.")
    note = (
        f"The header has {len(layout.names)} names for {len(labels)} fields. They were given to "
        f"the first fields, and the others are named {format_names(unnamed)}."
    )
    return indices, [note] if layout.names and unnamed else []


def _read_rows(
    reader: RowReader, head: list[str], indices: dict[str, int], skip_lines: Sequence[int]
) -> tuple[Rows, str]:
    """Return the rows and their decimal mark, which the first rows usually determine."""

    def read_with_mark(mark: str) -> Rows:
        rows = reader.read_regular(mark, head) if head else None
        return rows or reader.read_irregular(mark, set(skip_lines))

    layout, mark = reader.layout, reader.source.decimal
    points_are_ambiguous, first_mark = layout.separator == ";", NO_MARK
    cells = [dict(enumerate(line.cells)) for line in layout.rows[:SAMPLED_ROWS]]
    sample = pd.DataFrame(cells, columns=[*indices.values()], dtype=object)
    with contextlib.suppress(InputError):  # later rows may resolve the ambiguity
        mark = mark or find_decimal_mark(sample, points_are_ambiguous)
        first_mark = mark or (NO_MARK if points_are_ambiguous else ".")
    rows = read_with_mark(first_mark)
    if mark is None:
        unparsed = select_unparsed(_take_columns(rows.table, indices))
        mark = find_decimal_mark(unparsed, points_are_ambiguous)
        rows = read_with_mark(mark) if mark == "," and first_mark == "." else rows
    return rows, mark or "."


def _take_columns(table: pd.DataFrame, indices: dict[str, int]) -> pd.DataFrame:
    return table[list(indices.values())].set_axis(list(indices), axis=1)


def _check_sentinels(table: pd.DataFrame, missing: Sequence[str] | None) -> None:
    if missing is not None and not missing:
        table.attrs["missing"] = []  # disables the same check in `calibrate`
        return
    for _, column in table.select_dtypes("number", exclude="timedelta").items():
        if (sentinel := find_sentinel(column.to_numpy())) is not None:
            raise InputError(
                f"{describe_sentinel(column, column.to_numpy(), sentinel)} Declare it with "
                f"missing=[{sentinel:g}] (--missing={sentinel:g}), or keep it as a measurement "
                'with missing=[] (--missing="").'
            )
