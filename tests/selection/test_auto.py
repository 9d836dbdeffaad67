import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import dummy, linear_model, model_selection

import gasjax as gj
from gasjax.selection.stacking import select_weights

FOLD_LABELS = np.arange(200) % 5


def test_selection_prefers_the_simpler_candidate_and_averages_independent_errors():
    first, second = np.random.default_rng(0).normal(size=(2, 200))

    def list_weights(*errors):
        return select_weights(np.array(errors), FOLD_LABELS, forward=False).tolist()

    assert list_weights(first, 0.995 * first) == [1, 0]
    assert list_weights(first, 0.7 * first) == [0, 1]
    assert list_weights(first, second, 5 * first) == [0.5, 0.5, 0]


def test_auto_selects_an_accurate_method_and_reports_it(mixtures, tmp_path):
    model = gj.calibrate(mixtures, ["co", "no2"], "a:d", "T")
    summary = model.summary()
    errors = summary.candidates.xs("error", axis=1, level=1)
    assert (summary.validation["rmse"] < 1.15 * errors.min()).all()
    assert (summary.validation["rmse"] < 0.5 * errors.loc["linear"]).all()
    assert "For 'co', auto chose" in str(summary)
    model.save(tmp_path / "m")
    assert gj.load(tmp_path / "m").predict(mixtures).equals(model.predict(mixtures))
    assert (model.cross_sensitivities() > 0).all(axis=None)


def test_auto_selects_a_law_for_few_standards_and_rejects_unsupported_inputs():
    table = pd.DataFrame({"c": np.repeat([0.0, 10, 20, 40], 6)})
    table["y"] = 2 * table["c"] + np.random.default_rng(0).normal(0, 0.5, 24)
    spec = gj.Auto(["linear", "rbf"])
    weights = gj.calibrate(table, "c", "y", method=spec).summary().candidates["c", "weight"]
    assert weights["linear"] == 1
    with pytest.raises(gj.InputError, match="only 3 different values"):
        gj.calibrate(table[:18], "c", "y", method=gj.Auto(["rbf"]))
    with jax.enable_x64(True):
        samples = gj.Samples(table[["c"]], table[["y"]])
        assert spec.fit(samples).estimate([30.0]).value[0] == pytest.approx(15, abs=0.3)
        with pytest.raises(gj.InputError, match="cannot be compiled"):
            jax.jit(spec.fit)(samples)


def test_compare_matches_scikit_learn_and_detects_ties(mixtures):
    table = mixtures.assign(day=mixtures.index % 5)
    linear_spec = gj.Regress(gj.Polynomial(1))
    methods = {"linear": linear_spec, "duplicate": linear_spec, "polynomial": "polynomial"}
    results = gj.compare(table, "co", "a:d", methods=methods, groups="day").set_index("method")
    for label, estimator in (
        ("linear", linear_model.LinearRegression()),
        ("mean (baseline)", dummy.DummyRegressor()),
    ):
        predictions = model_selection.cross_val_predict(
            estimator,
            table[list("abcd")],
            table["co"],
            cv=model_selection.PredefinedSplit(table["day"]),
        )
        errors = predictions - table["co"]
        expected = [
            (errors**2).mean() ** 0.5,
            errors.abs().median(),
            (errors / table["co"]).abs().median(),
            errors.mean(),
        ]
        np.testing.assert_allclose(
            results.loc[label, "rmse":"bias"].astype(float), expected, atol=1e-6
        )
    assert results["verdict"].tolist() == ["best", "worse", "worse", "worse"]
    assert "whole groups" in results.attrs["folds"]
    duplicate_results = gj.compare(
        table, "co", "a:d", methods=[linear_spec, linear_spec], groups="day"
    )
    assert duplicate_results["verdict"].tolist() == ["best", "tie", "worse"]


def test_compare_counts_failed_predictions(mixtures):
    mixtures.loc[::10, "a"] = np.nan
    results = gj.compare(mixtures, ["co", "no2"], "a:d", "T", methods=["linear", "pls"])
    failed = results.groupby("method")["failed"].max()
    assert (failed["linear"], failed["pls"]) == (0, 8)
