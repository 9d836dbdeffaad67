"""The data table of a JCAMP-DX block, in any mix of the standard's number forms.

AFFN is a plain number, and PAC is one whose sign also separates it from the previous number. The
compressed (ASDF) forms replace the sign and first digit with one character, a pseudo-digit: SQZ is
a value, DIF a difference from the previous value, and DUP the number of times that the previous
item occurs. After a line that ends in DIF form, the next line repeats the last value as a check.
"""

import math
import re
from array import array
from collections.abc import Iterator
from typing import Literal

import numpy as np
from jaxtyping import Float

from gasjax.errors import InputError
from gasjax.io.jcamp_blocks import JcampBlock

type Values = Float[np.ndarray, " point"]
type DataLines = dict[int, str]
type Form = Literal["value", "difference", "count"]

PSEUDO_DIGITS: dict[str, tuple[Form, str]] = {
    **{character: ("value", f"{digit}") for digit, character in enumerate("@ABCDEFGHI")},
    **{character: ("value", f"-{digit}") for digit, character in enumerate("abcdefghi", 1)},
    **{character: ("difference", f"{digit}") for digit, character in enumerate("%JKLMNOPQR")},
    **{character: ("difference", f"-{digit}") for digit, character in enumerate("jklmnopqr", 1)},
    **{character: ("count", f"{digit}") for digit, character in enumerate("STUVWXYZs", 1)},
}

DECIMAL = r"(?:[0-9]++\.[0-9]*+|\.[0-9]++)"
# E and e are both exponent marks and the pseudo-digits of ±5. Without a decimal point, an exponent
# needs a sign. In a compressed table it needs the point, a sign and two digits.
PLAIN_NUMBER = rf"[+-]?(?:{DECIMAL}(?:[Ee][+-]?[0-9]++)?|[0-9]++(?:[Ee][+-][0-9]++)?)"
COMPRESSED_NUMBER = rf"[+-]?(?:{DECIMAL}(?:[Ee][+-][0-9]{{2,}}+)?|[0-9]++)"
# The second group matches any character that is neither part of a token nor a separator.
PLAIN_TOKEN = re.compile(rf"({PLAIN_NUMBER}(?![.0-9])|\?)|([^\s,;])")
COMPRESSED_TOKEN = re.compile(
    rf"((?:{COMPRESSED_NUMBER}|[@%A-Ra-r][0-9]*+(?:\.[0-9]*+)?+|[S-Zs][0-9]*+)(?![.0-9])|\?)"
    r"|([^\s,;])"
)
VARIABLE_LIST = re.compile(r"\((?:(X\+\+\(Y\.+Y\))|X,?Y\.+X,?Y)\)")

# The allowed error of a line's abscissa, in point spacings, in addition to its rounding. Some
# writers, NIST's among them, start a line with the abscissa of an adjacent point.
X_CHECK_TOLERANCE = 1.5


def decode_block(block: JcampBlock, max_point_count: int) -> tuple[Values, Values]:
    """Return the scaled abscissas and ordinates in file order, with NaN for each `?`."""
    (line_number, variable_list), *numbered_lines = block.data_lines.items()
    if not (match := VARIABLE_LIST.fullmatch("".join(variable_list.upper().split()))):
        raise InputError(
            f"Line {line_number}: the variable list must be (X++(Y..Y)) or (XY..XY), "
            f"not {variable_list[:40]!r}."
        )
    if (declared_count := block.get_number("NPOINTS", 0)) > max_point_count:
        raise InputError(
            f"NPOINTS={declared_count:.12g} exceeds the {max_point_count:,} points that remain "
            "of this file's limit."
        )
    decode = _decode_equally_spaced if match[1] else _decode_pairs
    results, errors = [], []
    for lines in _list_comma_interpretations(block, dict(numbered_lines)):
        try:
            results.append(decode(block, lines))
        except InputError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    if len(results) > 1:
        raise InputError(
            f"Line {line_number}: the table's commas could be separators or decimal marks. "
            "Add ##NPOINTS= to the block."
        )
    x, y = results[0]
    _check_y_factor(block, y[0])
    return x, y * block.get_number("YFACTOR", 1.0)


def _list_comma_interpretations(block: JcampBlock, lines: DataLines) -> list[DataLines]:
    """Return the table with commas as separators, as decimal marks, or both if either may hold."""
    text = "\n".join(lines.values())
    if "." in text or not re.search(r"\d,\d", text) or re.search(r"\d,\d++,\d", text):
        return [lines]
    converted = {number: re.sub(r"(?<=\d),(?=\d)", ".", line) for number, line in lines.items()}
    labels = ("FIRSTX", "LASTX", "FIRSTY", "DELTAX", "XFACTOR", "YFACTOR")
    if any("," in block.records.get(label, "") for label in labels):
        return [converted]
    return [lines, converted]


def _tokenize_line(line_number: int, line: str, pattern: re.Pattern[str]) -> Iterator[str]:
    for match in pattern.finditer(line):
        if not match[1]:
            raise InputError(
                f"Line {line_number}: {line[match.start() : match.start() + 12]!r} is not a "
                "JCAMP-DX number, so the file is damaged."
            )
        yield match[1]


def _decode_pairs(block: JcampBlock, lines: DataLines) -> tuple[Values, Values]:
    """Decode (XY..XY), in which each point has its own abscissa."""
    numbers = array("d")
    for line_number, line in lines.items():
        tokens = _tokenize_line(line_number, line, PLAIN_TOKEN)
        numbers.extend(math.nan if token == "?" else float(token) for token in tokens)
        if len(numbers) % 2:
            raise InputError(f"Line {line_number}: an (X, Y) pair is incomplete.")
    x, y = np.reshape(numbers, (-1, 2)).T
    _check_point_count(block, len(x), block.get_number("NPOINTS", len(x)))
    return x * block.get_number("XFACTOR", 1.0), y


def _decode_equally_spaced(block: JcampBlock, lines: DataLines) -> tuple[Values, Values]:
    """Decode (X++(Y..Y)), in which each line has one abscissa, then consecutive ordinates."""
    declared_count = block.get_number("NPOINTS")
    pattern = COMPRESSED_TOKEN if any(map(_is_compressed, lines.values())) else PLAIN_TOKEN
    ordinates = array("d")
    line_starts: dict[int, tuple[str, int]] = {}
    expects_check = False
    for line_number, line in lines.items():
        tokens = _tokenize_line(line_number, line, pattern)
        abscissa = next(tokens, "?")
        if abscissa == "?" or abscissa[0] in PSEUDO_DIGITS:
            raise InputError(f"Line {line_number}: {line[:12]!r} does not start with an abscissa.")
        start_index = len(ordinates) - expects_check
        values, ends_in_difference = _decode_ordinates(
            line_number, tokens, declared_count - start_index
        )
        if not values:
            continue
        line_starts[line_number] = abscissa, start_index
        if expects_check:
            # Some writers end the table with 0 in place of the last check value.
            is_terminator = len(ordinates) == declared_count and values[0] == 0
            is_equal = math.isclose(values[0], ordinates[-1], rel_tol=1e-12, abs_tol=1e-9)
            if not (is_equal or is_terminator):
                raise InputError(
                    f"Line {line_number}: the Y check failed, so the file is damaged. The check "
                    f"value is {values[0]:.12g}, expected {ordinates[-1]:.12g}."
                )
        ordinates.extend(values[expects_check:])
        expects_check = ends_in_difference
    _check_point_count(block, len(ordinates), declared_count)
    x = np.linspace(block.get_number("FIRSTX"), block.get_number("LASTX"), len(ordinates))
    _check_abscissas(line_starts, x, block.get_number("XFACTOR", 1.0))
    return x, np.array(ordinates)


def _is_compressed(line: str) -> bool:
    """A line such as 400.5E123 is compressed too: as a plain number it would have no ordinate."""
    if PLAIN_TOKEN.fullmatch(line):
        return "E" in line.upper()
    return any(match[2] for match in PLAIN_TOKEN.finditer(line))


def _decode_ordinates(
    line_number: int, tokens: Iterator[str], max_count: float
) -> tuple[array[float], bool]:
    """Return the ordinates of one line, and whether the last one is in DIF form."""
    values = array("d")
    difference: float | None = None
    previous_form: Form | None = None
    for token in tokens:
        form, first_digit = PSEUDO_DIGITS.get(token[0], ("value", token[0]))
        number = math.nan if token == "?" else float(first_digit + token[1:])
        added_count = number - 1 if form == "count" else 1
        if len(values) + added_count > max_count:  # checked before a DUP count allocates memory
            raise InputError(
                f"Line {line_number}: the table has more points than ##NPOINTS= declares, "
                "so the file is damaged."
            )
        if form == "value":
            values.append(number)
            difference = None
        elif form == "difference" and values and not math.isnan(values[-1]):
            values.append(values[-1] + number)
            difference = number
        elif form == "count" and previous_form in ("value", "difference"):
            last, step = values[-1], difference or 0.0
            values.extend(last + step * index for index in range(1, int(number)))
        else:
            raise InputError(
                f"Line {line_number}: the DIF or DUP item {token[:12]!r} follows no value, "
                "so the file is damaged."
            )
        previous_form = form
    return values, difference is not None


def _check_point_count(block: JcampBlock, point_count: int, declared_count: float) -> None:
    if point_count != declared_count or not point_count:
        raise InputError(
            f"The block at line {block.line_number} declares {declared_count:.12g} points and has "
            f"{point_count}, so the file is truncated or damaged."
        )


def _check_abscissas(line_starts: dict[int, tuple[str, int]], x: Values, x_factor: float) -> None:
    """The X check: the abscissa of each line must be that of its first ordinate."""
    tokens, indices = zip(*line_starts.values(), strict=True)
    stored, expected = np.array([float(token) for token in tokens]), x[list(indices)]
    if abs(stored[0] - x[0]) < abs(stored[0] * x_factor - x[0]):
        x_factor = 1.0  # the writer did not divide the abscissas by XFACTOR
    step = (x[-1] - x[0]) / max(len(x) - 1, 1)
    if step == 0 and len(x) > 1:
        raise InputError(f"FIRSTX and LASTX are both {x[0]:g}, for {len(x)} points.")
    rounding = abs(x_factor) * np.array([_get_last_digit_unit(token) for token in tokens])
    tolerance = X_CHECK_TOLERANCE * abs(step) + rounding + 1e-6 * abs(expected)
    actual = stored * x_factor
    is_valid = abs(actual - expected) <= tolerance
    is_valid[1:] &= np.diff(actual) * step >= 0
    if not is_valid.all():
        index = int(np.argmin(is_valid))
        raise InputError(
            f"Line {list(line_starts)[index]}: the X check failed, so the file is damaged. Its "
            f"abscissa is {actual[index]:.8g}, expected {expected[index]:.8g}."
        )


def _get_last_digit_unit(number: str) -> float:
    """Return 0.01 for "4.25", and 10 for "4.25E+03"."""
    mantissa, _, exponent = number.upper().partition("E")
    return float(f"1e{exponent or 0}") * 0.1 ** len(mantissa.partition(".")[2])


def _check_y_factor(block: JcampBlock, first_ordinate: float) -> None:
    """Confirm the default YFACTOR of 1. FIRSTY is wrong in too many intact files to check more."""
    if block.get_number("YFACTOR", 1.0) == 0:
        raise InputError(f"The block at line {block.line_number} has YFACTOR=0.")
    if block.records.get("YFACTOR") or block.records.get("FIRSTY", "?") in ("", "?"):
        return
    first_y = block.get_number("FIRSTY")
    rounding = _get_last_digit_unit(block.records["FIRSTY"].replace(",", "."))
    if abs(first_ordinate - first_y) > rounding + 0.01 * abs(first_y):
        raise InputError(
            f"The block at line {block.line_number} has no ##YFACTOR=, and its first ordinate "
            f"{first_ordinate:g} differs from FIRSTY={first_y:g}."
        )
