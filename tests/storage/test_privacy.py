"""By default, a model file holds no row labels and no calibration rows."""

import functools
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gasjax as gj
from gasjax.storage import archive

V1_PATH = Path(__file__).parents[1] / "fixtures" / "v1" / "linear.gasjax"
TARGETS = ["co", "no2"]


def read_members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def read_arrays(path):
    members = read_members(path)
    return {name: np.load(io.BytesIO(members[name])) for name in members if name.endswith(".npy")}


def contains_text(path, text):
    """Search the raw file and its unpacked members. NumPy stores text as UTF-32."""
    contents = [path.read_bytes(), *read_members(path).values()]
    return any(text.encode(codec) in part for part in contents for codec in ("utf-8", "utf-32-le"))


def count_revealed_rows(arrays, rows):
    """How many of `rows` each array reveals, by name. Arrays that reveal none are omitted.

    An array reveals a row if it holds one of its cells, a vector within 0.02% of the range of
    each column, or a multiple of the standardized row. The minima and maxima of the columns are
    exempt, and so is a row that has no other cells, because the file holds the calibrated range.
    """
    is_interior = (rows > rows.min(axis=0)) & (rows < rows.max(axis=0))
    tolerances = 2e-4 * np.ptp(rows, axis=0)
    standardized = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    directions = standardized / np.linalg.norm(standardized, axis=1, keepdims=True)

    def count_rows(array):
        is_found = (np.isin(rows, array) & is_interior).any(axis=1)
        for axis in np.flatnonzero(np.equal(array.shape, rows.shape[1])):
            for vector in np.moveaxis(array, axis, -1).reshape(-1, rows.shape[1]):
                is_found |= (abs(rows - vector) < tolerances).all(axis=1)
                is_found |= abs(directions @ vector) > (1 - 1e-13) * np.linalg.norm(vector)
        return np.sum(is_found & is_interior.any(axis=1))

    return {name: count for name, array in arrays.items() if (count := count_rows(array))}


@pytest.fixture
def patients(mixtures):
    return mixtures.set_axis(pd.Index([f"patient-{n}" for n in range(80)], name="patient-id"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("robust", [False, True])
def test_default_save_holds_no_row_label(patients, tmp_path, robust):
    patients.loc["patient-7", "co"] += 60
    patients.loc["patient-9", "a":"d"] = np.nan
    model = gj.calibrate(patients, TARGETS, "a:d", "T", method="linear", robust=robust)
    assert "patient-7" in str(model.summary())
    assert any("patient-7" in note for note in model.summary().notes) == robust
    model.save(path := tmp_path / "model.gasjax")
    assert not contains_text(path, "patient")
    assert ("robust fit" in str(gj.load(path).summary())) == robust
    model.save(path, include_rows=True)
    assert contains_text(path, "patient-7")
    assert str(gj.load(path).summary()) == str(model.summary())


def test_default_save_of_a_v1_file_holds_no_row_label(tmp_path):
    members = read_members(V1_PATH)
    manifest = json.loads(members[archive.MANIFEST])
    record = manifest["contents"]["dict"]["model"]["fields"]["record"]["fields"]
    record["labels"]["tuple"] = [f"patient-{n}" for n in record["labels"]["tuple"]]
    record["notes"]["tuple"] = [
        "The robust fit set 2 of 40 rows aside, and the intervals are not for rows like them: "
        "'patient-3', 'patient-7'."
    ]
    members[archive.MANIFEST] = json.dumps(manifest).encode()
    del members[archive.CHECKSUM]
    members[archive.CHECKSUM] = archive.compute_checksums(members)
    with zipfile.ZipFile(v1_path := tmp_path / "v1.gasjax", "w") as file:
        for name, content in members.items():
            file.writestr(name, content)

    model = gj.load(v1_path)
    assert model.summary().known.index[3] == "patient-3"
    assert "'patient-3', 'patient-7'" in str(model.summary())
    model.save(path := tmp_path / "v2.gasjax")
    assert not contains_text(path, "patient")
    assert "set 2 of 40 rows aside" in str(gj.load(path).summary())


def test_default_save_of_a_v1_file_drops_its_calibration_rows(tmp_path):
    """The probes of format 1 are calibration readings."""
    v1_arrays = read_arrays(V1_PATH)
    gj.load(V1_PATH).save(path := tmp_path / "v2.gasjax")
    for name in ("model.probes.npy", "model.record.known.npy"):
        cells = v1_arrays[name]
        cells = cells[(cells > cells.min(axis=0)) & (cells < cells.max(axis=0))]
        assert cells.size
        assert not any(np.isin(array, cells).any() for array in read_arrays(path).values())


@functools.cache
def calibrate_simulated_array(method, channel_count):
    rng = np.random.default_rng(0)
    references = rng.uniform(0, 100, (80, 2))
    doses = references @ rng.uniform(0.01, 0.1, (2, channel_count))
    readings = (1 + doses) ** 0.7 + rng.normal(0, 0.03, doses.shape)
    sensors = [f"s{n}" for n in range(channel_count)]
    table = pd.DataFrame(np.hstack([references, readings]), columns=[*TARGETS, *sensors])
    return gj.calibrate(table, TARGETS, sensors, method=method), references, readings


@pytest.mark.parametrize(
    ("method", "channel_count"),
    [("linear", 4), ("linear", 300), ("pls", 4), ("pls", 300), ("polynomial", 4), ("power-law", 4)],
)
def test_default_save_holds_no_calibration_reading(method, channel_count, tmp_path):
    model, _, readings = calibrate_simulated_array(method, channel_count)
    model.save(path := tmp_path / "model.gasjax")
    assert count_revealed_rows(read_arrays(path), readings) == {}


@pytest.mark.parametrize(
    ("method", "channel_count"),
    [
        ("linear", 4),
        ("pls", 4),
        ("pls", 300),
        ("polynomial", 4),
    ],
)
def test_default_save_holds_no_reference_row(method, channel_count, tmp_path):
    model, references, _ = calibrate_simulated_array(method, channel_count)
    model.save(path := tmp_path / "model.gasjax")
    assert count_revealed_rows(read_arrays(path), references) == {}
    model.save(path, include_rows=True)
    assert len(references) in count_revealed_rows(read_arrays(path), references).values()


def test_nonlinear_law_stores_reference_rows_only_as_starting_points(tmp_path):
    """`Model.save` documents up to 16 mixtures for each gas, from which predictions start."""
    model, references, _ = calibrate_simulated_array("power-law", 4)
    model.save(path := tmp_path / "model.gasjax")
    row_counts = count_revealed_rows(read_arrays(path), references)
    assert row_counts.pop("fitted.starts.npy", 0) <= 16 * len(TARGETS)
    assert row_counts == {}


def test_row_counter_detects_copied_shifted_and_standardized_rows():
    rows = np.random.default_rng(0).normal(5, 2, (30, 300))
    arrays = {
        "row": rows[7],
        "shifted": rows[:3] + 1e-4,
        "factor": 0.2 * ((rows - rows.mean(axis=0)) / rows.std(axis=0, ddof=1))[::-1].T,
        "mean": rows.mean(axis=0),
        "range": np.stack([rows.min(axis=0), rows.max(axis=0)]),
        "correlation": np.corrcoef(rows.T),
    }
    assert count_revealed_rows(arrays, rows) == {"row": 1, "shifted": 3, "factor": 30}
