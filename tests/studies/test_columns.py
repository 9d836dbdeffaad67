"""Result columns keep their pandas dtypes, in memory and on disk."""

import datetime

import numpy as np
import pandas as pd
import pytest

import gasjax as gj

TIMES = pd.to_datetime(["2024-10-27 00:30", "2024-10-27 01:30", None], utc=True)
COLUMNS = {
    "zoned": TIMES.tz_convert("Europe/Berlin"),  # both are 02:30, either side of the clock change
    "utc": TIMES.as_unit("ns"),
    "offset": TIMES.tz_convert(datetime.timezone(datetime.timedelta(hours=-3.5))),
    "naive": TIMES.tz_convert(None),
    "duration": pd.to_timedelta(["1s", "2D", None]),
    "boolean": pd.array([True, False, None], "boolean"),
    "integer": pd.array([2**60 + 1, 0, None], "Int64"),
    "unsigned": pd.array([255, 0, None], "UInt8"),
    "float": pd.array([0.5, -1.0, None], "Float32"),
    "string": pd.array(["a", "", None], "string"),
    "category": pd.Categorical(["high", "low", None], ["low", "medium", "high"], ordered=True),
    "bins": pd.cut([0.5, 1.5, np.nan], [0, 1, 2]),
    "period": pd.PeriodIndex(["2024-01", "2024-02", None], freq="M"),
    "interval": pd.arrays.IntervalArray.from_tuples([(0.0, 1.0), (1.0, 2.5), None], closed="left"),
}


def run_and_load(function, repeats, directory):
    """Check that one run in each chunk, after loading, equals the default chunks in memory."""
    in_memory = gj.study(function, repeats, jit=False)
    for repeat_count in range(1, repeats + 1):
        gj.study(function, repeat_count, jit=False, folder=directory)
    pd.testing.assert_frame_equal(gj.load_study(directory), in_memory, check_exact=True)
    return in_memory.drop(columns="repeat")


def test_pandas_dtypes_are_stored_exactly_without_pickle(tmp_path):
    actual = run_and_load(lambda key: pd.DataFrame(COLUMNS), 2, tmp_path)
    expected = pd.concat([pd.DataFrame(COLUMNS)] * 2, ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    for path in tmp_path.glob("chunks/*.npz"):
        with np.load(path, allow_pickle=False) as archive:
            assert not any(array.dtype.hasobject for array in archive.values())


@pytest.mark.parametrize("missing_record", [{"other": 1}, dict.fromkeys(COLUMNS)])
def test_runs_without_a_value_do_not_change_the_dtype(missing_record, tmp_path):
    actual = run_and_load(
        lambda key, repeat: COLUMNS if repeat == 1 else missing_record, 3, tmp_path
    )
    expected = pd.DataFrame(COLUMNS).reindex([-1, 0, 1, 2, -1]).reset_index(drop=True)
    pd.testing.assert_frame_equal(actual[list(COLUMNS)], expected, check_exact=True)


def test_pandas_scalars_broadcast_into_typed_columns(tmp_path):
    names = ["zoned", "offset", "naive", "duration", "period", "interval"]

    def get_scalars(key, repeat):
        return {name: COLUMNS[name][repeat] for name in [*names, "boolean"]} | {"row": [0, 1]}

    actual = run_and_load(get_scalars, 3, tmp_path)
    expected = pd.DataFrame(COLUMNS).iloc[[0, 0, 1, 1, 2, 2]].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual[names], expected[names])
    np.testing.assert_array_equal(actual["boolean"], [1, 1, 0, 0, np.nan, np.nan])


@pytest.mark.parametrize("zones", [["Europe/Berlin", "Asia/Tokyo"], ["dateutil/Europe/Berlin"]])
def test_mixed_and_unnamed_time_zones_become_utc(zones, tmp_path):
    def convert_times(key, repeat):
        return {"time": TIMES.tz_convert(zones[repeat])}

    actual = run_and_load(convert_times, len(zones), tmp_path)
    expected = pd.concat([pd.Series(TIMES, name="time")] * len(zones), ignore_index=True)
    pd.testing.assert_series_equal(actual["time"], expected)


def test_times_with_and_without_a_zone_cannot_share_a_column():
    with pytest.raises(gj.InputError, match="with and without a time zone"):
        gj.study(lambda key: [{"t": TIMES}, {"t": TIMES.tz_convert(None)}], jit=False)
