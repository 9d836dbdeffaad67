"""Find the table: the largest block of lines with one structure, and the line that names it.

A structure is a separator and the kinds of a row's cells, such as "dnn" for a time and two numbers.
"""

import collections
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gasjax.errors import InputError
from gasjax.io.cells import classify_cells
from gasjax.io.dates import is_time
from gasjax.io.names import normalize_name, parse_number
from gasjax.io.source import Cells, Source, split_records

# In order of preference. Spaces come last because names and dates often contain them.
SEPARATORS = ("\t", ";", ",", "|", " ")
UNIT = re.compile(
    r"[\[(].*[\])]|pp[mbt]v?|[mµμunkh]?(V|A|S|Pa|bar|Ω|[oO]hms?|[vV]olts?)|[°*]?[CFK]|[dD]eg ?[CF]"
    r"|.*%.*|m?s(ecs?|econds)?|min|nm|sccm|s?lpm|counts?|a\.u\.|[-=]+"
    r"|\S*\w/\S+|(?i:celsius|percent|(yy|hh|dd)[-:/.y].*)"
)
# The first cell of a metadata line: a key, or a comment that is not a spreadsheet's #DIV/0!.
KEY = re.compile(r".*[:=]|(#(?![A-Z/0]+[!?])|//).*")
# What remains of two space-separated numbers after splitting at their decimal commas.
SPLIT_DECIMALS = re.compile(r"[-\d:./]+( +-?\d+)+")
# At least this many monotonic numbers, above rows that are not monotonic, are wavelengths.
MIN_WAVELENGTHS = 16
MIN_COMPARED_ROWS = 5
STRUCTURES_PER_SEPARATOR = 3


class Line(NamedTuple):
    """A record without its trailing empty cells. `field_count` includes them."""

    number: int
    cells: Cells
    kinds: str
    field_count: int


class Layout(NamedTuple):
    """Where the table is. `preamble` has the lines above it, and `skip` counts them."""

    separator: str
    kinds: str
    names: list[str]
    header_line: int
    skip: int
    preamble: list[Line]
    rows: list[Line]


def describe_line(number: int, cells: Cells, markers: Collection[str]) -> Line:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return Line(number, cells[:end], classify_cells(cells[:end], markers), len(cells))


def count_required_fields(kinds: str) -> int:
    """Only trailing columns of text may be left out of a row."""
    return len(kinds.rstrip("t_")) or len(kinds)


def matches_structure(line: Line, kinds: str) -> bool:
    """Return whether `line` is complete and has values, and no text, where `kinds` has values."""
    pairs = {*zip(kinds, line.kinds, strict=False)}
    return (
        line.field_count >= count_required_fields(kinds)
        and bool(pairs & {("n", "n"), ("d", "d")} or (line.cells and not kinds.strip("t_")))
        and not pairs & {("n", "t"), ("d", "t"), ("n", "d")}
        and (kinds[0], line.kinds[0]) != ("_", "t")
    )


def find_layout(
    head: list[str], source: Source, requested: Sequence[str], markers: Collection[str]
) -> Layout:
    """Locate the table in `head`. The `requested` names take precedence over a block's size."""
    keys = {normalize_name(name) for name in requested if parse_number(name) is None}
    candidates = []
    for separator, kinds, lines in _rank_structures(head, source.separator, markers):
        header, start = _find_header(lines, separator, kinds, keys, source.header is False)
        found = _count_keys(lines[start if header is None else header], keys)
        candidates.append((found, separator, kinds, lines, header, start))
        if found == len(keys):
            break
    if not candidates:
        raise InputError("The file is empty, or holds no table.")
    found, separator, kinds, lines, header, start = max(candidates, key=lambda each: each[0])

    if source.header is not False and (header is None or len(lines[header].cells) < len(kinds)):
        below = [line.cells for line in lines[start + 1 :] if line.cells]
        is_header = source.header or _count_keys(lines[start], keys) > 0 or not kinds.strip("t_")
        if verdict := is_header or _has_numeric_names(lines[start].cells, below, requested):
            header, start = start, start + 1
        elif verdict is None and header is None and not source.names:
            raise InputError(
                f"The numbers in line {lines[start].number} may be names or the first readings. "
                "Say which, with header=True or False (--header, --no-header), or give "
                "names=[...] (--names)."
            )
    rows = [line for line in lines[start:] if matches_structure(line, kinds)]
    names = list(source.names or (() if header is None else _get_names(lines[header], separator)))
    if len(source.names) > (field_count := max(line.field_count for line in lines)):
        raise InputError(
            f"{len(names)} names were given, and no line has over {field_count} fields."
        )
    width = len(names) or max(len(line.cells) for line in rows)
    if width < len(kinds) and _has_unnamed_fields(lines[start:], rows, width, separator):
        width = len(kinds)
    columns = itertools.zip_longest(kinds, *(line.kinds for line in rows), fillvalue="_")
    kinds = "".join("".join(column).lstrip("_")[:1] or "_" for column in columns)
    skip = lines[start].number - 1 if start < len(lines) else len(head)
    header_line = 0 if header is None else lines[header].number
    kinds = kinds[:width].ljust(width, "_")
    return Layout(separator, kinds, names, header_line, skip, lines[:start], rows)


def _rank_structures(
    head: list[str], separator: str | None, markers: Collection[str]
) -> Iterator[tuple[str, str, list[Line]]]:
    """Yield the separators and kinds that most lines have, each with the lines that it splits."""
    text = "\n".join(head)
    separators = [each for each in SEPARATORS if each in text or each == "\t"]
    splits, claimed = {}, set()
    weights: dict[tuple[str, str], float] = collections.defaultdict(float)
    for each in [separator] if separator else separators:
        splits[each] = [describe_line(*record, markers) for record in split_records(head, each)]
        for line, weight in _weigh_lines(splits[each]):
            if line.field_count > 1 and line.number not in claimed and not _splits_decimals(line):
                claimed.add(line.number)
            elif line.field_count > 1 or "," in line.cells[0]:
                weight /= 100  # a preferred separator splits this line too
            weights[each, line.kinds] += weight
    if not weights:  # there are only names or text
        filled = [(each, line) for each in splits for line in splits[each] if line.cells]
        for each, line in filled:
            is_split = line.field_count > 1
            weights[each, "t" * len(line.cells)] += (2**-6 if each == " " else 1) * is_split + 2**-9
    yielded: collections.Counter[str] = collections.Counter()
    for each, kinds in sorted(weights, key=lambda structure: -weights[structure]):
        yielded[each] += 1
        if yielded[each] <= STRUCTURES_PER_SEPARATOR:
            yield each, kinds, splits[each]


def _weigh_lines(lines: list[Line]) -> Iterator[tuple[Line, float]]:
    """Yield the lines with values, weighted by the evidence that they are rows and not metadata."""
    name_count, is_below_text = 0, False
    for line in lines:
        value_count = line.kinds.count("n") + line.kinds.count("d")
        if line.cells and not value_count:
            names = [cell for cell in line.cells if cell]
            count = len(line.cells) if len(set(names)) == len(names) > 1 else 0
            name_count, is_below_text = max(count, name_count * is_below_text), True
        elif value_count and not KEY.fullmatch(line.cells[0]):
            weight = (min(value_count, 5) - 0.75) * value_count / len(line.kinds.replace("_", ""))
            is_named, is_below_text = len(line.cells) <= name_count, False
            yield line, weight * (4 if is_named else 1) * (0.5 if line.kinds[0] == "t" else 1)


def _splits_decimals(line: Line) -> bool:
    pairs = zip(line.cells, line.kinds, strict=True) if "t" in line.kinds else ()
    return any(kind == "t" and SPLIT_DECIMALS.fullmatch(cell) for cell, kind in pairs)


def _find_header(
    lines: list[Line], separator: str, kinds: str, keys: set[str], is_absent: bool
) -> tuple[int | None, int]:
    """Return the indices of the header and of the first line of data in the largest section."""
    section: tuple[int | None, int] | None = None
    sizes: collections.Counter[tuple[int | None, int]] = collections.Counter()
    block: list[int] = []  # the latest run of lines that could be header rows
    previous = -1  # the index of the latest line with cells
    for index, line in enumerate(lines):
        if matches_structure(line, kinds):
            if block and (not section or _starts_section(lines, block[0], section[0], kinds)):
                best = max(block, key=lambda i: _score_header(lines[i], separator, kinds, keys))
                section = best, _skip_unit_rows(lines, best, block, kinds)
            section = section or (None, index)
            sizes[section] += 1
            block = []
        elif line.cells and not is_absent:
            is_names, is_units = (
                _can_be_header(line, separator, kinds, keys),
                _has_units(line, kinds),
            )
            # Below a full header, a line with a few numbers is a row with text, not a new header.
            is_data = any(len(lines[row].cells) >= len(kinds) for row in block)
            is_data &= 0 < line.kinds.count("n") < MIN_WAVELENGTHS and not _count_keys(line, keys)
            if block[-1:] == [previous] and (is_units or (is_names and previous == index - 1)):
                block.append(index)
            elif is_names and not is_data:
                block = [index]
        previous = index if line.cells else previous
    header, start = max(
        sizes, key=lambda each: (_count_keys(lines[each[0] or 0], keys), sizes[each])
    )
    if header is None:  # rows with missing values or text may precede the first regular one
        above = range(start - 1, -1, -1)
        for index in itertools.takewhile(lambda row: _is_irregular_row(lines[row], kinds), above):
            start = index if lines[index].cells else start
    return header, start


def _can_be_header(line: Line, separator: str, kinds: str, keys: set[str]) -> bool:
    """Return whether `line` has a requested name, or enough words above the columns of values."""
    names, pairs = _get_names(line, separator), {*zip(kinds, line.kinds, strict=False)}
    is_key = [cell.endswith((":", "=")) for cell in line.cells[:2]]
    if is_key == [True, False] and separator != " " and line.kinds[:3] != "ttt":
        return False
    if _count_keys(line, keys) and len(names) >= min(2, len(kinds)):
        return True
    if not pairs & {("n", "t"), ("d", "t")} or ("d", "d") in pairs:
        return False
    if separator == " ":
        return 0 <= len(names) - len(kinds) <= 1
    is_wide = len(names) >= len(kinds) or line.kinds == "t" * max(3, len(names))
    return is_wide and len(set(names)) >= min(2, len(kinds))


def _score_header(line: Line, separator: str, kinds: str, keys: set[str]) -> tuple[int, ...]:
    """Prefer requested names, distinct words that are not units, no comment, the upper line."""
    pairs = zip(line.cells[: len(kinds)], line.kinds, strict=False)
    words = {c for c, kind in pairs if kind == "t" and "=" not in c and not UNIT.fullmatch(c)}
    word_count = len(words) - (len(_get_names(line, separator)) > len(kinds))
    is_pair = len(kinds) == 2 and kinds[0] != "t"  # the upper line may be a key and a value
    position = line.number if is_pair else -line.number
    return _count_keys(line, keys), word_count, not line.cells[0].startswith("#"), position


def _skip_unit_rows(lines: list[Line], header: int, block: list[int], kinds: str) -> int:
    """Return the index below `header` and its further rows, which must begin with the units."""
    end = header
    for index in block[block.index(header) + 1 :]:
        line = lines[index]
        if not (_has_units(line, kinds) or (end > header and re.fullmatch("_[t_]*", line.kinds))):
            break
        end = index
    return end + 1


def _starts_section(lines: list[Line], index: int, header: int | None, kinds: str) -> bool:
    """Return whether the text in `lines[index]` heads another table, and is not a row or repeat."""
    line = lines[index]
    if line.kinds.strip("t_") or len(set(line.cells)) < 2:
        return False
    is_repeat = any(line.cells == other.cells for other in lines[: (header or 0) + 1])
    return header is None or not (is_repeat or matches_structure(lines[index - 1], kinds))


def _is_irregular_row(line: Line, kinds: str) -> bool:
    is_complete = count_required_fields(kinds) <= line.field_count and len(line.cells) <= len(kinds)
    pairs = {*zip(kinds, line.kinds, strict=False)}
    is_like = "t" not in line.kinds or bool(pairs & {("n", "n"), ("d", "d")})
    return not line.cells or (is_complete and is_like and ("n", "d") not in pairs)


def _has_units(line: Line, kinds: str) -> bool:
    columns = zip(line.cells, line.kinds, kinds, strict=False)
    words = (cell for cell, kind, expected in columns if kind == "t" and expected in "nd")
    return not line.kinds.strip("t_") and any(map(UNIT.fullmatch, words))


def _get_names(line: Line, separator: str) -> list[str]:
    """Return the cells without a comment sign. Between spaces, a unit like (s) joins its name."""
    names = [line.cells[0].lstrip("# ") or line.cells[0], *line.cells[1:]] if line.cells else []
    if separator != " ":
        return names
    if names[1:] and (names[0] == "#" or (names[0][-1:] == ":" != names[1][-1:])):
        names = names[1:]
    return re.sub(r"(?<![\])])\0(?=[\[(])", " ", "\0".join(names)).split("\0")


def _count_keys(line: Line, keys: set[str]) -> int:
    return len(keys & {normalize_name(cell.lstrip("#")) for cell in line.cells}) if keys else 0


def _has_unnamed_fields(lines: list[Line], rows: list[Line], width: int, separator: str) -> bool:
    """Return whether all rows have extra fields that cannot have shifted the named ones."""
    if separator == " " or any(len(line.cells) == width and "n" in line.kinds for line in lines):
        return False
    if separator == "," and not any("." in cell for line in rows for cell in line.cells):
        return False  # the extra fields may come from decimal commas
    labels = [line.cells[0] for line in rows]
    is_index = len(set(labels)) == len(labels) and all(
        line.kinds[0] == "t" or line.cells[0].isdecimal() for line in rows
    )
    return not (is_index and all(len(line.cells) == width + 1 for line in rows))


def _has_numeric_names(cells: Cells, below: list[Cells], requested: Sequence[str]) -> bool | None:
    """Return whether numbers are names, such as wavelengths or 0, 1, 2, or None if undecided."""
    numbers = _parse_numbers(cells)
    if not _is_monotonic(numbers) or any(map(is_time, cells)):
        return False
    bounds = _parse_numbers([bound for name in requested for bound in name.split(":")])
    if (
        numbers == [*range(len(numbers))]
        or any(bound not in range(len(cells)) for bound in bounds)
        or (
            len(numbers) >= MIN_WAVELENGTHS
            and not any(_is_monotonic(_parse_numbers(row)) for row in below)
        )
    ):
        return True
    if len(below) < MIN_COMPARED_ROWS:
        return None
    axis = _parse_numbers([row[0] for row in (cells, *below[:MIN_COMPARED_ROWS])])
    steps = np.diff(axis) if len(axis) > MIN_COMPARED_ROWS and np.isfinite(axis).all() else [0]
    if steps[0] and np.allclose(steps, steps[0], rtol=0.2, atol=0):
        return False  # the line begins an evenly spaced axis, such as time or wavelength
    if all(number.is_integer() for number in numbers):
        return None
    columns = itertools.zip_longest(cells, *below, fillvalue="")
    values = (_parse_numbers(column) for column in columns if parse_number(column[0]) is not None)
    is_typical = (
        rest and abs(first - np.median(rest)) <= 2 * np.ptp(rest) for first, *rest in values
    )
    return False if all(is_typical) else None


def _parse_numbers(cells: Sequence[str]) -> list[float]:
    return [number for number in map(parse_number, cells) if number is not None]


def _is_monotonic(numbers: list[float]) -> bool:
    steps = [*itertools.pairwise(numbers)]
    return bool(steps) and (all(a < b for a, b in steps) or all(a > b for a, b in steps))
