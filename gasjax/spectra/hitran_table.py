"""One fixed-width line list: a HITRAN `.par` file, or a HAPI `.data` file with its `.header`."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gasjax.errors import InputError

type Columns = dict[str, Float[np.ndarray, " line"]]

MAX_BYTES = 2**30
RECORD_LENGTH = 160
# The index of each code is the number of its isotopologue.
ISOTOPOLOGUE_CODES = "?1234567890ABCDEFGHIJ"
# For each column: HAPI's name, its span in a standard record, and its minimum value.
FIELDS = {
    "molecule": ("molec_id", slice(0, 2), 1.0),
    "isotopologue": ("local_iso_id", slice(2, 3), -np.inf),
    "position": ("nu", slice(3, 15), 1e-12),
    "strength": ("sw", slice(15, 25), 0.0),
    "air_width": ("gamma_air", slice(35, 40), 0.0),
    "self_width": ("gamma_self", slice(40, 45), 0.0),
    "lower_energy": ("elower", slice(45, 55), -np.inf),
    "width_exponent": ("n_air", slice(55, 59), -np.inf),
    "air_shift": ("delta_air", slice(59, 67), -np.inf),
}
STANDARD_SPANS = {parameter: span for parameter, span, _ in FIELDS.values()}
FIELD_FORMAT = re.compile(r"%-?([0-9]{1,4})(?:\.([0-9]{1,2}))?([defs])", re.IGNORECASE)
# The start of a standard record (position, strength) or its end (indices, statistical weights).
RECORD_FRAGMENT = re.compile(r"\d\.\d{6}[ \d]\d?\.\d{3}[EeDd-]|\d{6}[ \d]{12}.([ \d]{5}\.\d){2}")


class TableLayout(NamedTuple):
    """The span of each parameter in a record, by HAPI's name."""

    spans: dict[str, slice]
    min_length: int
    # Whether the header declares fixed-width parameters after `min_length`.
    has_trailing_fields: bool
    # The index of the first decimal point after the isotopologue's code.
    decimal_point_index: int | None

    @property
    def missing_parameters(self) -> list[str]:
        return [parameter for parameter in STANDARD_SPANS if parameter not in self.spans]


STANDARD_LAYOUT = TableLayout(STANDARD_SPANS, RECORD_LENGTH, False, 8)


def read_layout(path: Path) -> TableLayout:
    """Return the layout in the `.header` of a `.data` file, or else the standard layout."""
    header_path = path.parent / f"{path.stem}.header"
    if path.suffix.lower() != ".data" or not header_path.is_file():
        return STANDARD_LAYOUT
    text = _read_text(header_path)
    try:
        header = json.loads(text)
        return _build_layout({name.lower(): header["format"][name] for name in header["order"]})
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{header_path} is not a valid HAPI header ({error!r}).") from error


def read_columns(path: Path, layout: TableLayout) -> Columns:
    """Return each of `FIELDS`, and the `line_number` of each record in the file."""
    if missing := layout.missing_parameters:
        raise InputError(f"{path} lacks the line parameters {', '.join(missing)}.")
    records = {}
    for line_number, line in enumerate(_read_text(path).split("\n"), 1):
        if record := line.rstrip():
            records[line_number] = record = _restore_isotopologue_code(record, layout)
            if not _has_valid_length(record, layout):
                raise InputError(
                    f"{path}, line {line_number}: the record has {len(record)} characters, "
                    f"expected {layout.min_length}."
                )
    columns = {"line_number": np.array(list(records), float)}
    for name, (parameter, _, minimum) in FIELDS.items():
        span = layout.spans[parameter]
        parse_cell = _parse_isotopologue if name == "isotopologue" else _parse_number
        cells = [record[span] for record in records.values()]
        columns[name] = values = np.array([parse_cell(cell) for cell in cells], float)
        if not (is_valid := np.isfinite(values) & (values >= minimum)).all():
            index = np.argmin(is_valid)
            raise InputError(
                f"{path}, line {list(records)[index]}: {cells[index]!r} in columns "
                f"{span.start + 1}–{span.stop} is not a valid {name.replace('_', ' ')}."
            )
    return columns


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB.")
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _build_layout(formats: dict[str, str]) -> TableLayout:
    """HAPI writes the parameters in order, each in its printf format, with no separator."""
    spans: dict[str, slice] = {}
    offset, min_length, decimal_point_index = 0, 0, None
    for parameter, field_format in formats.items():
        if not (match := FIELD_FORMAT.fullmatch(field_format)):
            if STANDARD_SPANS.keys() <= spans.keys():
                return TableLayout(spans, min_length, True, decimal_point_index)
            raise ValueError(f"the format of {parameter}, {field_format}, has no width")
        spans[parameter] = slice(offset, offset + int(match[1]))
        offset, kind = spans[parameter].stop, match[3].lower()
        # Further parameters may be blank, and trailing blanks are optional.
        if parameter in (*STANDARD_SPANS, "gp", "gpp"):
            min_length = offset
        if decimal_point_index is None and "local_iso_id" in spans and kind in "ef":
            exponent_length = len("E-21") if kind == "e" else 0
            decimal_point_index = offset - exponent_length - int(match[2] or 6) - 1
    return TableLayout(spans, min_length, offset > min_length, decimal_point_index)


def _restore_isotopologue_code(record: str, layout: TableLayout) -> str:
    """HAPI saves isotopologues 10 to 12 as two digits, which shifts the rest of the record."""
    span, point_index = layout.spans["local_iso_id"], layout.decimal_point_index
    digits = record[span.start : span.start + 2]
    if span.stop - span.start > 1 or digits not in ("10", "11", "12"):
        return record
    is_shifted = point_index is None or record[point_index + 1 : point_index + 2] == "."
    if not is_shifted or len(record) <= layout.min_length:
        return record
    return record[: span.start] + ISOTOPOLOGUE_CODES[int(digits)] + record[span.start + 2 :]


def _has_valid_length(record: str, layout: TableLayout) -> bool:
    """A record may continue with further parameters, but not with a second record."""
    if not (trailing_text := record[layout.min_length :]):
        return len(record) == layout.min_length
    is_separated = layout.has_trailing_fields or trailing_text[0] in ",; \t"
    return is_separated and not RECORD_FRAGMENT.search(trailing_text)


def _parse_isotopologue(cell: str) -> float:
    if len(cell) > 1:
        return _parse_number(cell)
    return ISOTOPOLOGUE_CODES.index(cell) if cell in ISOTOPOLOGUE_CODES[1:] else np.nan


def _parse_number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        # Fortran marks a double-precision exponent with D, and omits the mark before three digits.
        match = re.fullmatch(r"\s*([+-]?\d*\.\d+)(?:[Dd]([+-]?\d+)|(-\d{3}))\s*", cell)
        return float(f"{match[1]}e{match[2] or match[3]}") if match else np.nan
