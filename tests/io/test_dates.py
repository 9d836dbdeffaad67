import pandas as pd
import pytest

import gasjax as gj
from gasjax.io.dates import rank_times

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["31-May-24", "01-Jun-24"], ["2024-05-31", "2024-06-01"]),
        (["May 31, 2024 1:05 PM", "June 1, 2024 12:00 AM"], ["2024-05-31 13:05", "2024-06-01"]),
        (["31/12/99 23:59", "01/01/00 00:01"], ["1999-12-31 23:59", "2000-01-01 00:01"]),
        (
            ["13.01.2024 12:00:00", "13.01.2024 12:00:00,1"],
            ["2024-01-13 12:00", "2024-01-13 12:00:00.1"],
        ),
        (["2024-01-13 12:00:00.1", "2024-01-14"], ["2024-01-13 12:00:00.1", "2024-01-14"]),
        (["2024-01-13 12:00:00 UTC"], ["2024-01-13 12:00Z"]),
        (["2020/06/01T00:00:30z"], ["2020-06-01 00:00:30Z"]),
        (["2024-01-13 12:00:00 +0100"], ["2024-01-13 11:00Z"]),
        (["Wed May 19 09:23:53 2021"], ["2021-05-19 09:23:53"]),
        (["2024-06-01 06:00", "45444.5"], ["2024-06-01 06:00", "2024-06-01 12:00"]),
    ],
)
def test_timestamps_are_read_as_their_times(read_text, cells, expected):
    table = read_text("time;a\n" + "".join(f"{cell};1\n" for cell in cells), "time")
    assert table["time"].tolist() == [pd.Timestamp(time) for time in expected]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["23:58:00", "23:59:59.5", "00:00:01", "9:00:00"], [1, 2, 3, 4]),
        (["00:10", "23:50", "23:20"], [3, 2, 1]),
        (["23:10", "00:20", "23:40", "00:05"], [1, 4, 2, 3]),
        (["08:00", "09:00", "22:00"], [1, 2, 3]),
        (["11:59 PM", "12:01 AM", "1:00 AM"], [1, 2, 3]),
        (["12:00:00.1", "12:00:00", "12:00:00.25"], [2, 1, 3]),
        (["100:00:00", "9:00:00", "25:30:00"], [3, 1, 2]),
        (["2024-01-13 12:00:00 CET", "2024-01-12 12:00:00 CET"], [2, 1]),
        ([45444.5, 45443.75], [2, 1]),
    ],
)
def test_times_are_ranked_across_midnight(cells, expected):
    assert rank_times(pd.Series(cells)).tolist() == expected


@pytest.mark.parametrize("cell", ["13:00 AM", "25:00 PM"])
def test_hour_that_contradicts_its_half_day_is_refused(cell):
    with pytest.raises(gj.InputError, match=cell):
        rank_times(pd.Series(["11:00 AM", cell, "2:00 PM"]))


def test_times_of_day_over_several_days_require_the_date():
    with pytest.raises(gj.InputError, match=r"row 4.*DATE,TIME"):
        rank_times(pd.Series(["09:00", "11:00", "14:00", "17:00"] * 2))


@pytest.mark.parametrize(
    "dates",
    [
        ["31/05/2024", "01/06/2024"],
        pd.to_datetime(["2024-05-31", "2024-06-01"]),
        [45443, 45444],
    ],
)
@pytest.mark.parametrize("clock", [["18.00.00", "06.00.00"], ["6:00 PM", "6:00 AM"], [0.75, 0.25]])
def test_date_and_time_columns_combine_in_either_order(dates, clock):
    cells = pd.DataFrame({"DATE": dates, "TIME": clock}, index=[7, 7])
    assert rank_times(cells).tolist() == [1, 2]
    assert rank_times(cells.assign(DATE=dates[0])).tolist() == [2, 1]
    assert rank_times(cells[["TIME", "DATE"]][::-1]).tolist() == [2, 1]


def test_ambiguous_dates_are_ranked_only_if_their_order_is_certain():
    cells = pd.DataFrame({"TIME": ["23:00", "01:00"], "DATE": ["01/02/2024", "02/02/2024"]})
    assert rank_times(cells).tolist() == [1, 2]
    with pytest.raises(gj.InputError, match=r"'DATE', row 0.*dayfirst"):
        rank_times(cells.assign(DATE=["01/02/2024", "02/01/2024"]))
    with pytest.raises(gj.InputError, match="a date column and a time of day"):
        rank_times(cells[["TIME", "TIME"]])


def test_minutes_and_seconds_without_an_hour_are_refused():
    with pytest.raises(gj.InputError, match="not a time"):
        rank_times(pd.Series(["59:58.5", "59:59.5", "00:00.5"]))


@pytest.mark.parametrize("date", ["2024-01-13", "13.01.2024"])
def test_times_with_and_without_an_offset_are_not_mixed(read_text, date):
    for zones in (("", "+01:00"), ("+01:00", ""), ("Z", "")):
        cells = [f"{date} 10:00{zone}" for zone in zones]
        assert read_text("t,a\n{},1\n{},2\n".format(*cells))["t"].tolist() == cells
        with pytest.raises(gj.InputError, match="not a time like the others"):
            rank_times(pd.Series(cells))
    assert rank_times(pd.Series([f"{date} 02:30+02:00", f"{date} 02:10+01:00"])).tolist() == [1, 2]
