"""Arrays, mappings, dtypes and indexes as inputs, and the printed form of models."""

import numpy as np
import pandas as pd
import pytest

import gasjax as gj


def fit_linear(table, targets=("co", "no2"), sensors="a:d", conditions="T", **options):
    return gj.calibrate(table, targets, sensors, conditions, method="linear", **options)


def test_arrays_and_numbered_columns_match_named_columns(mixtures):
    named, array = fit_linear(mixtures), mixtures.to_numpy()
    expected = named.predict(mixtures)

    def assert_matches_expected(actual):
        np.testing.assert_allclose(actual.iloc[:, :6], expected.iloc[: len(actual), :6], atol=1e-9)

    for table in (array, pd.DataFrame(array)):
        model = fit_linear(table, [0, 1], range(2, 6), 6)
        assert list(model.predict(table))[:2] == ["0", "0_low"]
        assert_matches_expected(model.predict(table))
    assert_matches_expected(model.predict(array[:, 2:]))
    for readings in (array[:1, 2:], array[0, 2:], mixtures.iloc[0], mixtures.iloc[0].to_dict()):
        assert_matches_expected(named.predict(readings))
    with pytest.raises(gj.InputError, match="needs the columns 'a', 'b', 'c', 'd', 'T', and has 7"):
        named.predict(array)
    with pytest.raises(gj.InputError, match="ambiguous"):
        fit_linear(array, [0, 1], range(3, 7), 2).predict(array[:, 2:])


def test_recording_functions_reject_a_path():
    with pytest.raises(gj.InputError, match="read_table reads a file"):
        gj.prepare_recording("run.csv", "time", "co", "a", settle=1)
    with pytest.raises(gj.InputError, match="read_table reads a file"):
        gj.faulty_sensors("run.csv", "co", "a")


def test_group_column_may_have_index_zero(mixtures):
    array = np.column_stack([np.arange(80) % 5, mixtures])
    assert "groups of '0'" in fit_linear(array, [1, 2], "3:6", 7, groups=0).summary().folds


def test_predictions_are_independent_of_dtype(mixtures):
    counts = (mixtures * 100).round()
    expected = fit_linear(counts).predict(counts)
    for dtype in ("int16", "uint32", "Int64", "float32", "object"):
        assert fit_linear(counts.astype(dtype)).predict(counts.astype(dtype)).equals(expected)


@pytest.mark.parametrize(
    "index",
    [
        ["same"] * 80,
        np.where(np.arange(80) % 2, np.nan, 1.5),
        pd.date_range("2024", periods=80, tz="UTC")[::-1],
        pd.MultiIndex.from_product([range(8), list("abcdefghij")]),
    ],
)
def test_any_index_is_preserved(mixtures, index, tmp_path):
    table = mixtures.set_axis(index)
    fit_linear(table).save(tmp_path / "m.gasjax")
    actual = gj.load(tmp_path / "m.gasjax").predict(table)
    pd.testing.assert_frame_equal(actual, fit_linear(mixtures).predict(mixtures).set_axis(index))


def test_empty_missing_list_keeps_sentinel_values(mixtures, tmp_path):
    mixtures.assign(a=mixtures["a"].mask(mixtures.index == 7, -200)).to_csv(tmp_path / "t.csv")
    assert fit_linear(gj.read_table(tmp_path / "t.csv", missing=[])).record.row_count == 80


def test_repr_is_readable_and_html_is_escaped(mixtures):
    model = fit_linear(mixtures.rename(columns={"co": "<b>co"}), ["<b>co", "no2"])
    assert repr(model).startswith("linear: <b>co, no2 from 4 sensors")
    assert "rmse" in repr(model)
    for page in (model._repr_html_(), model.summary()._repr_html_()):
        assert "<table" in page
        assert "&lt;b&gt;co" in page
        assert "<b>co" not in page
    spec = gj.Regress(gj.SVR(C=5.0), [gj.PCA(2)])
    assert repr(spec) == "Regress(SVR(C=5), preprocessing=[PCA(components=2)])"


@pytest.mark.parametrize("sensors", ["*", "CO:d", ["C*", "b:d"]])
def test_sensor_that_differs_from_a_target_in_letter_case_is_selected(mixtures, sensors):
    table = mixtures.rename(columns={"a": "CO"})
    model = gj.calibrate(table, ["co", "no2"], sensors, "T", method="linear")
    assert sorted(model.sensors) == ["CO", "b", "c", "d"]


def test_date_and_time_columns_order_rows_across_midnight(mixtures):
    stamps = pd.date_range("2024-01-31 23:00", periods=len(mixtures), freq="2min")
    table = mixtures.assign(DATE=stamps.strftime("%Y-%m-%d"), TIME=stamps.strftime("%H:%M:%S"))
    roles = ["co", "no2"], "a:d"
    actual = gj.calibrate(table[::-1], *roles, method="pls", time=["DATE", "TIME"])
    expected = gj.calibrate(mixtures.assign(t=stamps), *roles, method="pls", time="t")
    assert actual.summary().validation.equals(expected.summary().validation)
