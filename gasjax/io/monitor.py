"""Serial-monitor lines, such as `09:15:10.204 -> CO2: 512 ppm`, as delimited text."""

import collections
import re
from collections.abc import Sequence

from gasjax.io.layout import SEPARATORS, UNIT
from gasjax.io.source import Source, split_lines

TIME_PREFIX = re.compile(
    r"\[?((?:\d[-/.\d]{5,9}[ T])?\d\d?:\d\d:\d\d(?:[.,:]\d+)?)"
    r"(?:\]|\s*-?>|(?P<bare>[:,;]?\s|[,;]))\s*"
)
VALUE = re.compile(r"[:=]\s*([-+−]?\.?\d(?:[-/.:,]?\d)*(?:[eE][-+]?\d+)?|[^\s,;|:=]+)")
BARE_FIELD = re.compile(r"([^\W\d][\w ]*?) (-?[\d.]+(?: [^\s\d]+)?) *")
FIELD_BREAK = re.compile(r"[,;|\t]|  ")
NUMERIC_TOKEN = re.compile(r"(?<![\w.])(\d|(nan|inf)\b)", re.IGNORECASE)


def convert_monitor_log(source: Source, head: Sequence[str]) -> Source:
    """Rewrite `source` line for line if its `head` has labelled values or arrow prefixes."""
    lines = [rest for _, rest in map(_split_time, head) if NUMERIC_TOKEN.search(rest)]
    fields = [_parse_fields(line) for line in lines]
    counts = collections.Counter(label for line in fields for label in line)
    # In a log, a label occurs in every row; in a table's metadata, less often than the rows.
    is_labelled = max(counts.values(), default=0) > max(1, fields.count({}))
    is_prefixed = [(match := TIME_PREFIX.match(line)) and not match["bare"] for line in head]
    if not is_labelled and 2 * sum(map(bool, is_prefixed)) <= len(lines):
        return source
    text = source.read_text()
    parts = [*map(_split_time, split_lines(text))]
    if is_labelled:
        names, lines = _tabulate_fields(parts)
        source = source._replace(names=names, header=False, separator="\t")
    else:
        usage = {mark: sum(mark in line for line in lines) for mark in SEPARATORS}
        separator = next((mark for mark in SEPARATORS if 2 * usage[mark] > len(lines)), "\t")
        lines = [_join_time(time, rest, separator) for time, rest in parts]
    ending = "\n" if text.endswith(("\n", "\r")) else ""
    return source._replace(content=("\n".join(lines) + ending).encode())


def _split_time(line: str) -> tuple[str, str]:
    match = TIME_PREFIX.match(line)
    return (match[1].replace(",", "."), line[match.end() :]) if match else ("", line)


def _join_time(time: str, rest: str, separator: str) -> str:
    if not time or not rest.strip():
        return rest
    if NUMERIC_TOKEN.match(rest.lstrip("-+−. ")):
        return f"{time}{separator}{rest}"
    if separator not in rest:
        return f"# {rest}"
    return f"{time if NUMERIC_TOKEN.search(rest) else 'time'}{separator}{rest}"


def _parse_fields(line: str) -> dict[str, tuple[str, str]]:
    """Map each label in a line of `label: value unit` fields to its value and unit."""
    bare = [BARE_FIELD.fullmatch(field) for field in line.strip().split("\t")]
    if len(bare) > 1 and all(bare):  # between tabs, the colons may be left out
        line = "\t".join(match.expand(r"\1: \2") for match in bare if match)
    label, *parts = VALUE.split(line.strip())
    if not label[:1].isalpha() or FIELD_BREAK.search(label.strip()):
        return {}
    fields: dict[str, tuple[str, str]] = {}
    for value, between in zip(parts[::2], parts[1::2], strict=True):
        unit, *labels = FIELD_BREAK.split(between.rstrip())
        if not labels and 2 * len(fields) + 2 < len(parts):  # single spaces separate the fields
            word, _, rest = unit.strip().partition(" ")
            has_unit = rest and (UNIT.fullmatch(word) or not unit.startswith(" "))
            unit, labels = (word, [rest]) if has_unit else ("", [unit])
        while label.strip() in fields:
            label = f"{label.strip()}.1"
        fields[label.strip()] = value, unit.strip()
        label = "".join(labels[-1:])
    return fields


def _tabulate_fields(parts: list[tuple[str, str]]) -> tuple[list[str], list[str]]:
    """Return names and lines. A row spans lines until a label repeats; other lines are comments."""
    parsed = [_parse_fields(rest) for _, rest in parts]
    counts = collections.Counter(label for fields in parsed for label in fields)
    # A label that is rare beside the others belongs to a message, not to a column.
    min_count = max(2, max(counts.values(), default=0) // 10)
    rows: dict[int, dict[str, str]] = {}
    row: dict[str, str] = {}
    units: dict[str, str] = {}
    lines = [f"# {' '.join(rest.split())}" if rest.strip() else "" for _, rest in parts]
    for index, ((time, _), fields) in enumerate(zip(parts, parsed, strict=True)):
        if any(counts[label] >= min_count for label in fields):
            if not row or row.keys() & fields.keys():
                row = rows[index] = {" time": time} if time else {}
            for label, (value, unit) in fields.items():
                # A changed unit stays in the cell, which is then reported as text.
                is_number = NUMERIC_TOKEN.search(value)
                is_usual = unit == (units.setdefault(label, unit) if is_number else unit)
                row[label] = value if is_usual else f"{value} {unit or '(no unit)'}"
            lines[index] = ""
    labels = [*dict.fromkeys(label for row in rows.values() for label in row)]
    for index, row in rows.items():
        lines[index] = "\t".join(row.get(label, "NaN") for label in labels)
    return [label.strip() for label in labels], lines
