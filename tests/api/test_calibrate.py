import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import gasjax as gj
from gasjax.api.folding import choose_folds
from gasjax.io.dates import rank_times

TARGETS, SENSORS = ["co", "no2"], ["a", "b", "c", "d"]


def fit_model(
    table, targets=TARGETS, sensors=SENSORS, conditions=("T",), method="linear", **options
):
    return gj.calibrate(table, targets, sensors, conditions, method=method, **options)


def test_predictions_keep_the_index_and_row_order(mixtures):
    model = fit_model(mixtures)
    test_table = (
        mixtures.iloc[::-1].set_axis(list("xy") * 40).drop(columns=TARGETS).astype({"a": object})
    )
    test_table.iloc[3, 1], test_table.iloc[5, 4], test_table.iloc[7, 4] = np.nan, np.nan, 90.0
    predictions = model.predict(test_table)
    assert list(predictions) == ["co", "co_low", "co_high", "no2", "no2_low", "no2_high", "status"]
    assert predictions.index.equals(test_table.index)
    assert predictions["status"].iloc[[0, 3, 5]].tolist() == [
        "ok",
        "missing input",
        "missing input",
    ]
    assert "extrapolated" in predictions["status"].iloc[7]
    assert predictions["co"].isna().tolist() == [row == 5 for row in range(80)]
    np.testing.assert_allclose(predictions["co"][8:], model.predict(mixtures)["co"][::-1][8:])
    assert model.predict(test_table[:0]).shape == (0, 7)
    with pytest.raises(gj.InputError, match="between 0 and 1"):
        model.predict(test_table, level=95)


def test_missing_cell_is_excluded_for_its_sensor_only(mixtures):
    mixtures.loc[::3, "a"] = np.nan
    parameters = fit_model(mixtures).summary().parameters["value"]
    for sensor in "ab":
        rows = mixtures.dropna(subset=sensor)
        expected = LinearRegression().fit(rows[["co", "no2", "T"]], rows[sensor]).coef_
        actual = parameters[sensor][["slope[co]", "slope[no2]", "drift[T]"]]
        np.testing.assert_allclose(actual, expected, rtol=1e-7)


def test_excluded_rows_and_sensors_are_reported(mixtures):
    mixtures.loc[:2, "co"] = np.nan
    with pytest.warns(UserWarning, match="3 of 80 rows|never change"):
        model = fit_model(mixtures.assign(dead=5.0), sensors=[*SENSORS, "dead"])
    assert "3 of 80 rows could not be used, for empty cells in 'co'" in str(model.summary())
    assert "left out: 'dead'" in str(model.summary())
    assert model.sensors == tuple(SENSORS)


def test_uninformative_sensors_raise_a_warning(mixtures):
    mixtures[SENSORS] = np.random.default_rng(0).normal(size=(80, 4))
    with pytest.warns(UserWarning, match="better than by its mean"):
        fit_model(mixtures)


@pytest.mark.parametrize(
    ("modify", "options", "message"),
    [
        (lambda t: t, {"sensors": ["a", "B"]}, "no column 'B'. Did you mean 'b'"),
        (
            lambda t: t.assign(a=t["a"].astype(object).mask(t.index == 7, "ERR")),
            {},
            "'a', row 7: 'ERR' is text",
        ),
        (lambda t: t[:4], {}, "Too few rows: linear needs at least 5 here, and there are 4"),
        (lambda t: t[:0], {}, "Too few rows"),
        (lambda t: t.assign(a=t["a"][:3]), {}, "Too few rows in column 'a'"),
        (lambda t: t.assign(a=np.nan), {}, "Column 'a' is empty"),
        (lambda t: t.assign(b=t["a"]), {"sensors": ["a", "b"]}, "do not determine"),
        (lambda t: t.assign(co=5), {}, "Target 'co' is constant"),
        (lambda t: t.assign(T=5), {}, "Condition 'T' is constant"),
        (lambda t: t, {"sensors": "a"}, r"fewer sensors \(1\) than gases \(2\)"),
        (lambda t: t, {"sensors": "a", "method": "pls"}, "fewer sensors"),
        (lambda t: t.assign(no2=2 * t["co"]), {}, "'co', 'no2' always change together"),
        (lambda t: t.assign(b=t["b"].mask(t.index == 2, np.inf)), {}, "'b', row 2 is infinite"),
        (lambda t: t, {"sensors": ["a", "co"]}, "'co' is named twice"),
        (lambda t: t.assign(status=t["co"]), {"targets": "status"}, "Rename that target"),
        (lambda t: pd.concat([t, t["a"]], axis=1), {}, "2 columns are named 'a'"),
        (lambda t: t.assign(a=pd.Timestamp("2024")), {}, "not numbers"),
        (lambda t: t.assign(day=None), {"groups": "day"}, "needs its group"),
        (lambda t: t.assign(co=t.index % 4), {"method": "mlp"}, "only 4 different values"),
        (lambda t: t.assign(co=-t["co"]), {"method": "electrode"}, "If they are logarithms"),
        (lambda t: t, {"method": "magic"}, "method must be one of linear"),
        (lambda t: t, {"method": gj.PowerLaw()}, r"Invert\(law\)"),
        (lambda t: "run.csv", {}, "Expected a DataFrame"),
        (lambda t: t.assign(a=t["a"].mask(t.index == 7, -200)), {}, "'a', row 7: -200 looks like"),
    ],
)
def test_invalid_table_error_names_the_cause(mixtures, modify, options, message):
    with pytest.raises(gj.InputError, match=message):
        fit_model(modify(mixtures), **options)


def test_non_finite_law_is_rejected(mixtures):
    class NonFiniteLaw(gj.AbstractLaw):
        gain: float = gj.param(1.0)

        def response(self, c, conditions):
            return self.gain * (-1 - c[0]) ** 0.5

    with pytest.raises(gj.InputError, match="unusable"):
        fit_model(mixtures, "co", "a", (), gj.Invert(NonFiniteLaw()))


def test_forward_validation_detects_drift_and_widens_intervals():
    rng = np.random.default_rng(0)
    c = rng.uniform(0, 100, 400)
    y = c + 0.05 * np.arange(400) + rng.normal(0, 0.5, 400)
    table = pd.DataFrame({"c": c, "y": y, "when": pd.date_range("2024", periods=400, freq="h")})
    shuffled_table = table.sample(frac=1, random_state=0)
    shuffled, forward = (
        fit_model(shuffled_table, "c", "y", (), time=time) for time in (None, "when")
    )
    shuffled_scores, forward_scores = (
        model.summary().validation.loc["c"] for model in (shuffled, forward)
    )
    assert forward_scores["rmse"] > 1.2 * shuffled_scores["rmse"]
    assert shuffled_scores["widening"] == 1 < forward_scores["widening"]
    widths = [
        np.diff(m.predict(table[:1])[["c_low", "c_high"]]).item() for m in (shuffled, forward)
    ]
    assert widths[1] / widths[0] == pytest.approx(forward_scores["widening"])

    # Rows in recording order give the same validation without a time column.
    summary_without_time = fit_model(table, "c", "y", ()).summary()
    assert "look like a recording" in summary_without_time.folds
    assert summary_without_time.validation.loc["c", "rmse"] == pytest.approx(forward_scores["rmse"])


@pytest.mark.parametrize(("method", "levels"), [("polynomial", 3), ("bayesian-mlp", 4)])
def test_intervals_hold_between_few_levels(method, levels):
    rng = np.random.default_rng(0)
    standards, between = np.resize(np.linspace(0, 100, levels), 48), rng.uniform(0, 100, 300)
    table, test_table = (
        pd.DataFrame({"c": c, "y": np.sqrt(30 + c) + rng.normal(0, 0.01, len(c))})
        for c in (standards, between)
    )
    predictions = fit_model(table, "c", "y", (), method).predict(test_table)
    assert test_table["c"].between(predictions["c_low"], predictions["c_high"]).mean() > 0.85


def test_fold_selection_distinguishes_recordings_from_sorted_tables():
    def describe_folds(c):
        y = np.sqrt(abs(c)) + np.random.default_rng(1).normal(0, 0.01, c.shape)
        return choose_folds(gj.Samples(c, y), [], None)[2]

    random_walk = np.random.default_rng(0).normal(size=(200, 1)).cumsum(axis=0)
    assert "recording" in describe_folds(random_walk)
    assert "repeats" in describe_folds(np.sort(random_walk, axis=0))
    assert "repeats" in describe_folds(np.random.default_rng(0).permutation(random_walk))
    assert "repeats" in describe_folds(np.tile(np.repeat(np.linspace(0, 3000, 9), 10), 5)[:, None])


def test_dates_are_ranked_or_rejected():
    assert rank_times(pd.Series(["13/01/2024", "02/01/2024", "01/02/2024"])).tolist() == [2, 1, 3]
    assert rank_times(pd.Series(["2024-02-01", "2024-01-02"])).tolist() == [2, 1]
    for times in (["2024-02", "2024-01"], ["20240201T1300", "20240102T1300"]):
        assert rank_times(pd.Series(times)).tolist() == [2, 1]
    with pytest.raises(gj.InputError, match="day first or month first"):
        rank_times(pd.Series(["02/01/2024", "01/02/2024"]))
    with pytest.raises(gj.InputError, match="'soon' is not a time"):
        rank_times(pd.Series(["2024-02-01", "soon"]))


def test_predictions_are_independent_of_table_length_with_few_compilations(
    mixtures, monkeypatch, compilations
):
    monkeypatch.setattr("gasjax.api.model.CHUNK_CELLS", 1)
    monkeypatch.setattr("gasjax.api.model.MIN_CHUNK_ROWS", 3000)
    model, test_table = fit_model(mixtures), mixtures.copy()
    test_table.loc[::2, "b"] = np.nan
    expected = model.predict(test_table)
    compilations.clear()
    for length in np.geomspace(10, 8000, 50).astype(int):
        rows = np.arange(length) % len(test_table)
        pd.testing.assert_frame_equal(
            model.predict(test_table.iloc[rows]), expected.iloc[rows], rtol=1e-9
        )
    assert len(compilations) <= 2


class IterativeLinearLaw(gj.LinearLaw):
    """A subclass is not assumed to be linear, so it is inverted iteratively."""


def test_closed_form_inversion_matches_iterative_inversion(mixtures):
    test_table = mixtures.assign(a=mixtures["a"].mask(mixtures.index % 9 == 0))
    test_table.loc[:3, SENSORS] *= 3
    closed_form, iterative = (
        fit_model(mixtures, method=gj.Invert(law)).predict(test_table)
        for law in (gj.LinearLaw(), IterativeLinearLaw())
    )
    pd.testing.assert_frame_equal(closed_form, iterative, atol=0.01)
