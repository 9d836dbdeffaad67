import datetime

import openpyxl
import pandas as pd
import pytest

import gasjax as gj

pytestmark = pytest.mark.filterwarnings("error")

TABLE = [["co", "a"], [0, 1.125], [10, 2.25]]


@pytest.fixture
def read_workbook(tmp_path):
    def write_and_read(sheets, *arguments, hidden=(), merged=(), **options):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for cell_range in merged:
                sheet.merge_cells(cell_range)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
        book.save(tmp_path / "t.xlsx")
        return gj.read_table(tmp_path / "t.xlsx", *arguments, **options)

    return write_and_read


@pytest.mark.parametrize("decimal", [None, ","])
def test_numeric_cells_ignore_the_decimal_mark(read_workbook, decimal):
    assert read_workbook({"run": TABLE}, decimal=decimal)["a"].tolist() == [1.125, 2.25]
    table = read_workbook({"run": [[], ["Run 7"], *TABLE, [20, "3,5"]]}, decimal=decimal)
    assert table["a"].tolist() == [1.125, 2.25, 3.5]


def test_dates_and_durations_keep_their_types(read_workbook):
    dates = [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 2, 1, 12, 0, 0, 100_000)]
    durations = [datetime.timedelta(hours=23), datetime.timedelta(hours=49, seconds=1)]
    clock = [datetime.time(23), datetime.datetime(1900, 1, 2, 1, 0, 1)]
    rows = [["date", "duration", "clock", "a"], *zip(dates, durations, clock, [1, 2], strict=True)]
    table = read_workbook({"run": rows})
    assert table["date"].tolist() == dates
    assert table["duration"].tolist() == table["clock"].tolist() == durations


def test_merged_cells_are_filled(read_workbook):
    rows = [["Bench run"], ["co", "a"], [0, 1.5], [None, 1.25], [10, 2.5], [None, 2.75]]
    table = read_workbook({"run": rows}, merged=["A1:B1", "A3:A4", "A5:A6"])
    assert table["co"].tolist() == [0, 0, 10, 10]


@pytest.mark.parametrize("columns", [(), ["co", "a"]])
def test_the_one_visible_sheet_with_a_table_is_read(read_workbook, columns):
    sheets = {"old": [*TABLE, [5, 5]], "notes": [["Operator", "Ann"], ["Bench", 2]], "run": TABLE}
    expected = pd.DataFrame(TABLE[1:], columns=TABLE[0])
    pd.testing.assert_frame_equal(read_workbook(sheets, columns, hidden=["old"]), expected)
    assert len(read_workbook(sheets, columns, hidden=["old"], sheet="old")) == 3
    with pytest.raises(gj.InputError, match="'old', 'run' fit equally well"):
        read_workbook(sheets, columns)


def test_unreadable_workbooks_raise(read_workbook, tmp_path):
    with pytest.raises(gj.InputError, match=r"no sheet 'x'.*'run'"):
        read_workbook({"run": TABLE}, sheet="x")
    (tmp_path / "t.xlsx").write_text("co,a\n0,1\n")
    with pytest.raises(gj.InputError, match=r"t\.xlsx"):
        gj.read_table(tmp_path / "t.xlsx")
