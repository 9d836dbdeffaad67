"""Seeded property tests: generated tables round-trip, and damage never loses a row silently."""

import contextlib
import csv
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gasjax as gj
from gasjax.io import reading
from gasjax.io.dates import rank_times

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
PREAMBLES = [
    "",
    "Bench run 7\n\n",
    "# Firmware=2.1\n# Gain=4\n",
    'Operator: "Ann\nDate: 2024-01-02\n',
]
TIME_FORMATS = [None, "%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%d-%b-%y %H:%M", "%m/%d/%Y %I:%M %p"]
FRAGMENTS = [*'",;\t \n\r\0#:=-.e', "\n\n", "ERR", "NaN", "1e999", "12:00", "1/2/24", " -> ", "°"]


@contextlib.contextmanager
def record_warnings(head_characters):
    """A small `head_characters` makes a short file take the code path of a long one."""
    with (
        pytest.MonkeyPatch.context() as patch,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        patch.setattr(reading, "HEAD_CHARACTERS", head_characters)
        yield caught
    assert {warning.category for warning in caught} <= {UserWarning}


@st.composite
def generate_file(draw):
    """Return a table, whose first column is 1001, 1002, …, and the lines of a file with it."""
    row_count, column_count = draw(st.integers(2, 30)), draw(st.integers(1, 4))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    values = rng.integers(-400, 4000, (row_count, column_count)) / 4 + 0.01
    separator, decimal = draw(st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|.", " ."]))
    values[rng.random(values.shape) < draw(st.sampled_from([0, 0.2]))] = np.nan
    table = pd.DataFrame(values.round(2)).add_prefix("gas")
    table.insert(0, "id", 1001 + np.arange(row_count))
    written = table.copy()
    if separator != " " and (time_format := draw(st.sampled_from(TIME_FORMATS))):
        table["time"] = pd.date_range("2024-05-30", periods=row_count, freq="7h")
        written["time"] = table["time"].dt.strftime(time_format)
    text = written.to_csv(
        index=False,
        sep=separator,
        decimal=decimal,
        na_rep="NaN" if separator == " " else draw(st.sampled_from(["", "NA"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    return table, text.splitlines()


@seeded
@given(generate_file(), st.data())
def test_generated_tables_round_trip(read_text, file, data):
    def choose(*options):
        return data.draw(st.sampled_from(options))

    expected, lines = file
    event_indices = data.draw(st.sets(st.integers(1, len(lines)), max_size=3))
    for index in sorted(event_indices, reverse=True):
        lines = [
            *lines[:index],
            choose("Zero", "# span check", lines[0], "***End***"),
            *lines[index:],
        ]
    text = choose(*PREAMBLES) + "\n".join(lines) + "\n"
    content = text.replace("\n", choose("\n", "\r\n", "\r", "\n\r"))
    with record_warnings(choose(64, 2**15)) as caught:
        table = read_text(
            content.encode(choose("utf-8", "utf-8-sig", "utf-16")), choose((), list(expected))
        )
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    assert len(caught) == bool(event_indices)


@seeded
@given(generate_file(), st.data())
def test_damage_never_loses_a_row_silently(read_text, file, data):
    _, (header, *rows) = file
    for index in data.draw(st.sets(st.integers(0, len(rows) - 1), min_size=1, max_size=3)):
        start = data.draw(st.integers(0, len(rows[index])))
        end = start + data.draw(st.sampled_from([0, 1, 5, 100]))
        rows[index] = (
            rows[index][:start] + data.draw(st.sampled_from(FRAGMENTS)) + rows[index][end:]
        )
    lines = re.split(r"\r\n|\n\r|\r|\n", "\n".join([header, *rows]))
    with record_warnings(data.draw(st.sampled_from([64, 2**15]))) as caught:
        try:
            table = read_text("\n".join(lines) + "\n")
        except gj.InputError:
            return
    ranges = re.findall(r"left out: (.*)\.", "\n".join(str(each.message) for each in caught))
    bounds = re.findall(r"(\d+)(?:-(\d+))?", "".join(ranges))
    reported = {n for first, last in bounds for n in range(int(first), int(last or first) + 1)}
    original = set(file[1][1:])
    intact = [line for n, line in enumerate(lines, 1) if line in original and n not in reported]
    identifiers = {int(re.search(r"\d{4}", line)[0]) for line in intact}
    assert identifiers <= set(pd.to_numeric(table.get("id", pd.Series()), errors="coerce"))
    numbered = [n for n, line in enumerate(lines, 1) if re.match(r'"?1\d{3}', line)]
    assert len(table) >= len(set(numbered) - reported)


@seeded
@given(
    st.binary(max_size=60)
    | st.lists(st.sampled_from([*FRAGMENTS, *"\n\n\n,,,127ab", "co: 5"]), max_size=60).map("".join),
    st.sampled_from([{}, {"header": True}, {"header": False}, {"names": ["a"]}, {"columns": "a"}]),
    st.sampled_from([8, 2**15]),
)
def test_arbitrary_input_gives_a_table_or_an_input_error(read_text, content, options, head_size):
    with record_warnings(head_size), contextlib.suppress(gj.InputError):
        assert isinstance(read_text(content, **options), pd.DataFrame)


@seeded
@given(
    st.lists(
        st.lists(st.sampled_from([*"0129-/:. ", "24", "2024", "May", "PM", "Z"])).map("".join),
        min_size=1,
    )
)
def test_arbitrary_times_are_ranked_or_refused(cells):
    with contextlib.suppress(gj.InputError):
        assert rank_times(pd.Series(cells)).min() == 1
