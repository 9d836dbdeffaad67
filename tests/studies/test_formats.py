"""Studies that earlier releases stored still load and resume."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gasjax as gj

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Release 0.1.0 stored this study on Python 3.15, and failed to load its pickled time columns.
FORMAT_1_STUDY = FIXTURES / "v1-python3.15/study"
FORMAT_2_STUDY = FIXTURES / "v2/study"
GRID = {"spec": {"soft": gj.SVR(C=1.0), "hard": gj.SVR(C=5.0)}, "scale": [0.5, 4]}
FIXED = {"offsets": np.array([10.0, 20.0])}
# The function of both fixtures. Any edit to it changes the fingerprint.
SOURCE = """
import pandas as pd
lazy import math

def describe_run(key, spec, scale, offsets, repeat):
    times = pd.to_datetime([f"2024-06-0{repeat + 1} 12:00", None], utc=True)
    return {
        "gas": ["co", "nö2"],
        "x": offsets + spec.C * scale + math.factorial(repeat),
        "zoned": times.tz_convert("Europe/Berlin"),
        "offset": times.tz_convert("-03:30"),
    }
"""
needs_same_bytecode = pytest.mark.skipif(
    sys.version_info[:2] != (3, 15), reason="the fixtures hold a hash of Python 3.15 bytecode"
)


def define_function():
    namespace = {"__name__": "__main__"}
    exec(SOURCE, namespace)
    return namespace["describe_run"]


def create_expected_table(scales, repeats):
    rows = [
        (label, scale, repeat, gas, offset + penalty * scale + [1, 1, 2][repeat], time)
        for label, penalty in [("soft", 1), ("hard", 5)]
        for scale in scales
        for repeat in range(repeats)
        for gas, offset, time in [("co", 10, f"2024-06-0{repeat + 1} 12:00"), ("nö2", 20, None)]
    ]
    table = pd.DataFrame(rows, columns=["spec", "scale", "repeat", "gas", "x", "time"])
    times = pd.to_datetime(table.pop("time"), utc=True).dt
    return table.assign(zoned=times.tz_convert("Europe/Berlin"), offset=times.tz_convert("-03:30"))


@pytest.mark.parametrize("directory", [FORMAT_1_STUDY, FORMAT_2_STUDY])
def test_stored_study_loads_with_its_time_zones(directory):
    pd.testing.assert_frame_equal(gj.load_study(directory), create_expected_table([0.5, 4.0], 2))


def test_format_2_loads_every_column_encoding():
    expected = {
        "plain": [1.5, np.nan],
        "text": pd.array(["a", None], "string"),
        "masked": pd.array([True, None], "boolean"),
        "categorical": pd.Categorical(["b", None], ["b", "a"], ordered=True),
        "period": pd.PeriodIndex(["2024-01", None], freq="M"),
        "interval": pd.interval_range(0, 2),
    }
    actual = gj.load_study(FIXTURES / "v2/study-dtypes").drop(columns="repeat")
    pd.testing.assert_frame_equal(actual, pd.DataFrame(expected))


@needs_same_bytecode
@pytest.mark.parametrize("fixture_directory", [FORMAT_1_STUDY, FORMAT_2_STUDY])
def test_stored_study_resumes_and_extends(fixture_directory, tmp_path):
    directory = shutil.copytree(fixture_directory, tmp_path / "study")
    options = {"fixed": FIXED, "jit": False, "folder": directory}
    changed_grid = GRID | {"spec": GRID["spec"] | {"soft": gj.SVR(C=2.0)}}
    with pytest.raises(gj.InputError, match="labels of spec stand for other values"):
        gj.study(define_function(), 2, changed_grid, **options)
    max(directory.glob("chunks/*.npz")).unlink()
    for scales, repeats in [([0.5, 4], 2), ([0.5, 1.0, 4], 3)]:
        actual = gj.study(define_function(), repeats, GRID | {"scale": scales}, **options)
        pd.testing.assert_frame_equal(actual, create_expected_table(scales, repeats))
        pd.testing.assert_frame_equal(gj.load_study(directory), actual)
    assert json.loads((directory / "study.json").read_text())["version"] == 2


def test_pickled_column_of_format_1_runs_no_code(tmp_path):
    class CreatesFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    directory = shutil.copytree(FORMAT_1_STUDY, tmp_path / "study")
    path = min(directory.glob("chunks/*.npz"))
    arrays = {"runs": [0], "run_of_row": [0], "names": ["x"], "column0": np.array([CreatesFile()])}
    np.savez(path, **arrays)
    with pytest.raises(gj.InputError, match="'x' was stored as pickled objects"):
        gj.load_study(directory)
    assert not (tmp_path / "created").exists()
