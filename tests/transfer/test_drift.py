import numpy as np
import pandas as pd
import pytest

import gasjax as gj


def simulate_table(seed, row_count, offset=0.0, gain=1.0):
    rng = np.random.default_rng(seed)
    c = rng.uniform(0, 100, (row_count, 1))
    y = offset + gain * c * [1, 2, 0.5] + rng.normal(size=(row_count, 3))
    return pd.DataFrame(y, columns=["x", "y", "z"]).assign(c=c)


@pytest.fixture(
    scope="module",
    params=["linear", "pls", gj.Auto(["linear", "pls"])],
    ids=["linear", "pls", "auto"],
)
def model(request):
    return gj.calibrate(simulate_table(0, 400), "c", "x:z", method=request.param)


def test_drift_is_detected_without_references(model):
    table = pd.concat(
        [simulate_table(1, 200), simulate_table(2, 100, np.array([0, 0, 3.0]))], ignore_index=True
    )
    result = model.drift(table.drop(columns="c"), window=100)
    assert result["drifted"].to_dict() == {0: False, 100: False, 200: True}
    assert result["misfit"][0] == pytest.approx(1, abs=0.35)
    assert model.drift(table.assign(day=table.index // 200), "day")["rows"].tolist() == [200, 100]


@pytest.mark.parametrize("gain", [1.0, 0.7])
def test_recalibration_restores_accuracy_and_coverage(model, gain, tmp_path):
    before, errors, is_covered = (
        model.predict(test_table := simulate_table(1, 500, 10.0, gain)),
        [],
        [],
    )
    for seed in range(2, 22):
        corrected = model.recalibrate(simulate_table(seed, 6, 10.0, gain), gain=gain != 1)
        result = corrected.predict(test_table)
        errors.append(result["c"] - test_table["c"])
        is_covered.append(test_table["c"].between(result["c_low"], result["c_high"]))
    assert np.sqrt(np.mean(np.square(errors))) < 0.6 / gain
    assert 0.92 < np.mean(is_covered) < 0.99
    assert abs(before["c"] - test_table["c"]).mean() > 5
    assert model.predict(test_table).equals(before)

    corrected.save(tmp_path / "m")
    assert gj.load(tmp_path / "m").predict(test_table).equals(result)
    recalibrated_twice = corrected.recalibrate(simulate_table(21, 6, 10.0, gain), gain=gain != 1)
    assert recalibrated_twice.predict(test_table).equals(result)
    assert str(recalibrated_twice.summary()).count("Recalibrated") == 1


def test_unusable_references_are_rejected(model):
    for references, gain, message in [
        (simulate_table(1, 5).assign(c=np.nan), False, "Column 'c' is empty"),
        (
            simulate_table(1, 5).assign(**dict.fromkeys(model.sensors, np.nan)),
            False,
            "No reference row",
        ),
        (simulate_table(1, 5).assign(c=3.0), True, "gain=True needs 3 or more"),
        (simulate_table(1, 5, gain=-1.0), True, r"gain(=| of )-\d"),
    ]:
        with pytest.raises(gj.InputError, match=message):
            model.recalibrate(references, gain)
