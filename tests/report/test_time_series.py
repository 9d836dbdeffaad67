import numpy as np
import pandas as pd
import pytest

import gasjax as gj

HOURS = np.r_[0:40, 70:100, 120, 140:170]


def create_predictions(index):
    value = np.arange(len(index), dtype=float)
    columns = {"co": value, "co_low": value - 1, "co_high": value + 1, "status": "ok"}
    return pd.DataFrame(columns, index)


def get_piece_lengths(line):
    """The number of points in each connected piece of a line."""
    is_finite = np.isfinite(line.get_ydata())
    return np.unique(np.cumsum(~is_finite)[is_finite], return_counts=True)[1].tolist()


@pytest.mark.parametrize(
    "index",
    [
        HOURS,
        HOURS * 1e-3,
        pd.to_datetime(HOURS, unit="h"),
        pd.to_datetime(HOURS, unit="h", utc=True).tz_convert("Europe/Rome"),
    ],
    ids=["integer", "float", "datetime", "time zone"],
)
def test_lines_and_band_are_interrupted_at_gaps(index):
    predictions = create_predictions(index).sample(frac=1, random_state=0)
    (axes,) = gj.plot.time_series(predictions, "co", truth=predictions).axes
    assert len(axes.lines) == 2
    for line in axes.lines:
        assert get_piece_lengths(line) == [40, 30, 1, 30]
        values = line.get_ydata()
        assert values[np.isfinite(values)].tolist() == list(range(len(HOURS)))
        assert values[line.get_markevery()].tolist() == [70]
    assert len(axes.collections[0].get_paths()) == 4


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (np.r_[0:50, 50:3050:60], [100]),
        (np.floor(1.4 * np.arange(100)), [100]),
        (np.random.default_rng(0).uniform(0.2, 3, 100).cumsum(), [100]),
        (np.repeat(np.r_[0:10, 50:60], 3), [30, 30]),
        ((24 * np.arange(10)[:, None] + [0, 1, 2]).ravel(), [3] * 10),
        ([0, 1, 100], [2, 1]),
        (["a", "b", "z"], [3]),
        ([5], [1]),
    ],
    ids=["rate change", "rounded", "irregular", "repeated", "bursts", "short", "text", "one row"],
)
def test_gaps_are_relative_to_the_local_sampling_interval(index, expected):
    (axes,) = gj.plot.time_series(create_predictions(index), "co").axes
    assert get_piece_lengths(axes.lines[0]) == expected


def test_time_of_another_length_is_rejected():
    with pytest.raises(gj.InputError, match="time has 2 rows, but predictions has 3"):
        gj.plot.time_series(create_predictions(range(3)), "co", pd.Series([0, 1]))
