import zipfile

import pandas as pd
import pytest

import gasjax as gj


def test_air_quality_has_the_published_counts(data):
    table = gj.datasets.air_quality(data / "air-quality")
    assert table.shape == (9357, 14)
    assert table["time"][0] == pd.Timestamp("2004-03-10 18:00")
    assert table["time"].is_monotonic_increasing
    assert table.drop(columns="time").min(axis=None) > -10
    assert len(table.dropna(subset=["CO(GT)", *gj.datasets.AIR_SENSORS])) == 7344


def test_drift_has_the_published_counts(data):
    table = gj.datasets.sensor_drift(data / "drift")
    assert table["batch"].value_counts().to_dict() == {1: 445, 2: 1244}
    assert table.iloc[0, :5].tolist() == [1, 1, 10, 15596.1621, 1.868245]


def test_batches_are_sorted_and_incomplete_files_are_refused(tmp_path):
    line = "3;25.0 " + " ".join(f"{n}:-{n}.5" for n in range(1, 129)) + " \n"
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        for batch in (10, 2):
            file.writestr(f"Dataset/batch{batch}.dat", line)
    table = gj.datasets.sensor_drift(tmp_path / "a.zip")
    assert table[["batch", "gas", "ppm", "s16_fall0.1"]].to_numpy().tolist() == [
        [b, 3, 25, -128.5] for b in (2, 10)
    ]
    (tmp_path / "batch1.dat").write_text(line + line[: line.index(" 40:")])
    with pytest.raises(gj.InputError, match="130 values on every line"):
        gj.datasets.sensor_drift(tmp_path)
    with pytest.raises(gj.InputError, match=r"has no AirQualityUCI\.csv"):
        gj.datasets.air_quality(tmp_path / "a.zip")
