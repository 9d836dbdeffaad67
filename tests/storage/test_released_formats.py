"""Model files of released formats load, and can be saved in the current format."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gasjax as gj

FIXTURES = Path(__file__).parents[1] / "fixtures"


def parametrize_files(pattern):
    paths = sorted(FIXTURES.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}-{p.stem}")


def read_manifest(path):
    with zipfile.ZipFile(path) as file:
        return json.loads(file.read("manifest.json"))


def read_array(path, name):
    with zipfile.ZipFile(path) as file:
        return np.load(io.BytesIO(file.read(name)))


def test_every_method_has_a_fixture_in_the_current_format():
    paths = list(FIXTURES.glob("v2/*.gasjax"))
    assert {path.stem for path in paths} == set(gj.METHODS)
    assert {read_manifest(path)["version"] for path in paths} == {2}


@parametrize_files("v*/*.gasjax")
def test_file_gives_its_stored_predictions_and_prints_its_summary(path):
    model = gj.load(path)
    predictions = model.predict(pd.read_csv(path.with_name("readings.csv")))
    pd.testing.assert_frame_equal(predictions, pd.read_csv(path.with_suffix(".csv")), atol=1e-3)
    text = str(model.summary())
    assert text.startswith(f"{path.stem}: co from ")
    assert "Validation" in text
    assert "Calibrated range" in text


@parametrize_files("v1/*.gasjax")
def test_v1_file_keeps_its_rows(path):
    record = read_manifest(path)["contents"]["dict"]["model"]["fields"]["record"]["fields"]
    labels, summary = record["labels"]["tuple"], gj.load(path).summary()
    assert len(labels) == 40
    assert list(summary.known.index) == list(summary.held_out.index) == labels
    np.testing.assert_array_equal(summary.known, read_array(path, "model.record.known.npy"))
    held_out = read_array(path, "model.record.held_out.value.npy")
    np.testing.assert_array_equal(summary.held_out[["co"]], held_out)
    error_fractions = pd.Series(read_array(path, "model.record.shares.npy")[:, 0], labels)
    assert list(summary.worst_rows.index) == list(error_fractions.nlargest(10).index)


@parametrize_files("v1/*.gasjax")
def test_v1_file_can_be_saved_as_format_2(path, tmp_path):
    model, readings = gj.load(path), pd.read_csv(path.with_name("readings.csv"))
    expected, expected_summary = model.predict(readings), model.summary()
    for include_rows in (True, False):
        model.save(output_path := tmp_path / "model.gasjax", include_rows=include_rows)
        assert read_manifest(output_path)["version"] == 2
        loaded = gj.load(output_path)
        pd.testing.assert_frame_equal(loaded.predict(readings), expected, check_exact=True)
        summary = loaded.summary()
        assert summary.notes == expected_summary.notes
        for name in ("validation", "candidates", "ranges", "parameters"):
            assert getattr(summary, name).equals(getattr(expected_summary, name)), name
        for name in ("known", "held_out", "worst_rows"):
            table = getattr(summary, name)
            assert table.equals(getattr(expected_summary, name)) if include_rows else table.empty
        assert str(summary).startswith(expected_summary.title)
