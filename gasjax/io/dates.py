"""Dates, times of day and durations, with one order of day and month for a whole column."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api import types

from gasjax.errors import InputError
from gasjax.io.columns import locate_cell, require_filled

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*\.?"
DATE_TIME = re.compile(
    rf"(?:[a-z]{{3,9}},? )??(\d{{1,4}}|{MONTH})(?:[-/.]|(?<!\d) +| +(?=[a-z]))"
    rf"(\d\d?|{MONTH})(?:[-/.]|,? +)(\d{{4}}|\d\d?)"
    r"(?:(?:[T_:]|,? +|,)(\d\d?)([:.]\d\d(?:[:.]\d\d(?:[.,:]\d+)?)?) ?([ap]m)?)?"
    r" ?(z|utc|gmt)? ?([-+]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)
CTIME = re.compile(r"^(\D+\d\d?) (\d\d:\d\d:\d\d) (\d{4})$")
CLOCK = re.compile(
    r"(?:(-?\d+) days?,? )?(\d+)(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.]([0-5]\d(?:[.,:]\d+)?))?"
    r" ?([ap]m)?",
    re.IGNORECASE,
)
ISO_START = re.compile(r"\d{4}-\d\d-\d\d")
ISO_ZONE = re.compile(r"[T ]\d.*[-+Z]")
SERIAL_DATE = re.compile(r"[2-7]\d{4}(\.\d+)?")
SERIAL_ORIGIN = pd.Timestamp("1899-12-30")
DAY = pd.Timedelta(days=1)
SAMPLE_SIZE = 200
# The indices of year, month and day among the three fields of a date.
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = (2, 1, 0), (2, 0, 1), (0, 1, 2)


def is_time(cell: str) -> bool:
    """Return whether `cell` has the form of a date, a time of day or a duration."""
    return bool(CLOCK.fullmatch(cell) or _match_date(cell))


def _match_date(cell: str) -> re.Match[str] | None:
    return DATE_TIME.fullmatch(cell) or DATE_TIME.fullmatch(CTIME.sub(r"\1 \3 \2", cell))


def convert_times(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Return datetimes or durations if all filled cells are such, and otherwise stripped text."""
    if complete := [t for t in _parse_dates(text, dayfirst) if _is_complete(t, text)]:
        return _require_agreement(text, complete)
    text = text.str.strip()
    if (first := text.first_valid_index()) is not None and CLOCK.fullmatch(text[first]):
        durations = _parse_clock(text)
        if _is_complete(durations, text) and (durations.max() > DAY or "day" in text[first]):
            return durations
    return text


def rank_times(cells: pd.Series | pd.DataFrame) -> Float[np.ndarray, " row"]:
    """Rank the rows from 1 by one column of times, or by a date column and a time of day.

    Dates may be ambiguous between day first and month first if their order is not.
    """
    columns = [require_filled(column, "time") for _, column in pd.DataFrame(cells).items()]
    parsed = [_parse_column(column) for column in columns]
    if len(columns) == 1:
        date_cells, candidates = columns[0], parsed[0]
        if candidates[0].dtype.kind == "m" and date_cells.dtype.kind != "m":
            candidates = [_unwrap_midnight(candidates[0])]
    else:
        parsed = [[*map(_convert_serial, candidates)] for candidates in parsed]
        kinds = [candidates[0].dtype.kind for candidates in parsed]
        if sorted(kinds) != ["M", "m"]:
            names = [str(column.name) for column in columns]
            raise InputError(
                f"time={names} must be one column, or a date column and a time of day."
            )
        date_cells, clock = columns[kinds.index("M")], parsed[kinds.index("m")][0].to_numpy()
        candidates = [dates.dt.normalize() + clock for dates in parsed[kinds.index("M")]]
    ranks = [times.rank(method="min") for times in candidates]
    return _require_agreement(date_cells, ranks).to_numpy()


def _parse_column(cells: pd.Series) -> list[pd.Series]:
    """Return the times under each order of day, month and year that fits every row."""
    if types.is_numeric_dtype(cells) or cells.dtype.kind in "mM":
        return [cells]
    text = cells.astype("str").str.strip()
    # A zone abbreviation that all rows share does not affect their order.
    if text.str.extract(r"\d ([A-Z]{1,4}T)$")[0].nunique(dropna=False) == 1:
        text = text.str.replace(r"(?<=\d) (?!GMT)[A-Z]{1,4}T$", "", regex=True)
    attempts = _parse_dates(text, None)
    if not any(times.count() for times in attempts):
        attempts = [_parse_clock(text), _parse_iso(text)]
    if complete := [times for times in attempts if times.notna().all()]:
        return complete
    location, cell = locate_cell(cells, max(attempts, key=pd.Series.count).isna())
    raise InputError(f"{location}: {cell!r} is not a time like the others. Use 2024-01-31 13:00.")


def _parse_dates(text: pd.Series, dayfirst: bool | None) -> list[pd.Series]:
    """Parse under each field order that fits the most sampled cells, with NaT for other cells."""
    sample = text.iloc[:: 1 + len(text) // SAMPLE_SIZE].dropna()
    sample = (sample if len(sample) else text.dropna()[:SAMPLE_SIZE]).str.strip()
    if not (match := next(filter(None, map(_match_date, sample)), None)):
        return []
    is_iso = ISO_START.match(match[0]) and _parse_iso(sample).notna().all()
    if is_iso and _is_complete(times := _parse_iso(text), text):
        return [times]
    if len(match[1]) == 4 and match[1].isdigit():
        orders = [YEAR_FIRST]
    elif not (match[1] + match[2]).isdigit():
        orders = [DAY_FIRST if match[1].isdigit() else MONTH_FIRST]
    elif dayfirst is None:
        orders = [DAY_FIRST, MONTH_FIRST, YEAR_FIRST]
    else:
        orders = [DAY_FIRST if dayfirst else MONTH_FIRST]

    def parse_in_order(cells: pd.Series, order: tuple[int, int, int]) -> pd.Series:
        rewritten = {cell: _format_iso(cell.strip(), order) for cell in cells.dropna().unique()}
        return _parse_iso(cells.map(rewritten))

    counts = {order: parse_in_order(sample, order).count() for order in orders}
    return [
        parse_in_order(text, order) for order in orders if counts[order] == max(counts.values())
    ]


def _parse_iso(text: pd.Series) -> pd.Series:
    """Parse ISO 8601, in UTC if any cell has a zone. Cells without one are then NaT."""
    try:
        times = pd.to_datetime(text, format="ISO8601", errors="coerce")
    except ValueError:  # the zones differ
        zoned = text.where(text.str.contains(ISO_ZONE))
        return pd.to_datetime(zoned, format="ISO8601", errors="coerce", utc=True)
    return times.dt.tz_convert("UTC") if times.dt.tz else times


def _format_iso(cell: str, order: tuple[int, int, int]) -> str:
    """Rewrite a date in ISO 8601, or return "" if `cell` is not one."""
    if not (match := _match_date(cell)):
        is_serial = SERIAL_DATE.fullmatch(cell)
        return str((SERIAL_ORIGIN + float(cell) * DAY).round("ms")) if is_serial else ""
    *fields, hour, rest, half_day, utc, offset = match.groups("")
    year, month, day = fields[order[0]], fields[order[1]], fields[order[2]]
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year  # the POSIX rule
    if not month.isdigit():
        month = str(MONTHS.index(month[:3].casefold()) + 1) if month.isascii() else ""
    if len(year) != 4 or len(day) > 2 or not month:
        return ""
    if half_day:
        hour = str(int(hour) % 12 + 12 * (half_day.lower() == "pm"))
    clock = f"{hour:0>2}:{rest[1:3] or '00'}:{rest[4:6] or '00'}{'.' * (len(rest) > 6)}{rest[7:]}"
    return f"{year}-{month:0>2}-{day:0>2} {clock}{offset or 'Z' * bool(utc)}"


def _parse_clock(text: pd.Series) -> pd.Series:
    """Parse times of day and durations, with NaT for other cells."""

    def count_seconds(cell: str) -> float:
        if not (match := CLOCK.fullmatch(cell)):
            return np.nan
        days, hours, minutes, seconds, half_day = match.groups("0")
        hour, is_afternoon = float(hours), half_day.lower() == "pm"
        if match[5]:
            if hour >= (24 if is_afternoon else 13):
                return np.nan
            hour = hour % 12 + 12 * is_afternoon
        total = ((float(days) * 24 + hour) * 60 + float(minutes)) * 60
        return total + float(re.sub("[,:]", ".", seconds)) if abs(total) < 1e9 else np.nan

    seconds = text.map(count_seconds, na_action="ignore").astype(float)
    return pd.to_timedelta(seconds, unit="s").dt.round("us")


def _convert_serial(values: pd.Series) -> pd.Series:
    """Convert fractions of a day to durations, and spreadsheet serial dates to datetimes."""
    if types.is_numeric_dtype(values):
        if values.between(0, 1).all():
            return (values.astype(float) * DAY).dt.round("ms")
        if values.between(2e4, 8e4).all():
            return values.astype(float) * DAY + SERIAL_ORIGIN
    return values


def _unwrap_midnight(clock: pd.Series) -> pd.Series:
    """Add a day at each midnight, taking consecutive rows to be less than 12 hours apart."""
    if clock.empty or clock.max() >= DAY:
        return clock
    hours = clock.dt.total_seconds().to_numpy() / 3600
    unwrapped = np.unwrap(hours, period=24)
    if clock.is_monotonic_increasing and np.any(np.diff(unwrapped) >= 0):
        return clock
    steps = np.diff(unwrapped, prepend=unwrapped[0])
    # Rows are in order but for a clock adjustment, in reverse order, or shuffled within 12 hours.
    is_shuffled = np.mean(steps < 0) >= 0.25 and np.ptp(unwrapped) < 12
    if not (steps.min() >= -1 or steps.max() <= 0 or is_shuffled):
        location, _ = locate_cell(clock, steps < -1)
        raise InputError(
            f"{location}: the time of day does not tell which day the row is from. Add the date "
            'column, as in time=["DATE", "TIME"] (--time DATE,TIME).'
        )
    days = np.round((unwrapped - hours) / 24)
    return clock + pd.to_timedelta(days - days.min(), unit="D").to_numpy()


def _is_complete(times: pd.Series, text: pd.Series) -> bool:
    return not text[times.isna().to_numpy()].str.strip().fillna("").any()


def _require_agreement(dates: pd.Series, results: list[pd.Series]) -> pd.Series:
    for other in results[1:]:
        if (differs := (other != results[0]) & other.notna()).any():
            location, cell = locate_cell(dates, differs)
            raise InputError(
                f"{location}: the date {cell!r} can be read day first or month first, and no other "
                "settles it. Give read_table dayfirst=True or False (--dayfirst, --monthfirst)."
            )
    return results[0]
