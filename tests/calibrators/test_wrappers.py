import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit

import gasjax as gj
from gasjax.optimize.search.grid import Grid
from gasjax.optimize.search.space import Range


def test_tuning_matches_scikit_learn_grid_search(x64):
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    x = rng.uniform(size=(60, 2))
    y = np.sin(5 * x[:, :1]) + rng.normal(0, 0.1, (60, 1))
    space = {"C": Range(0.1, 100, log=True), "regressor.gamma": Range(0.1, 100, log=True)}
    spec = gj.Tuned(gj.Regress(gj.SVR(scaled=False)), space, Grid(4, 4))
    result = spec.tune(gj.Samples(y, x, folds=gj.Folds(labels, 3)))
    grid = dict.fromkeys(("C", "gamma"), np.geomspace(0.1, 100, 4))
    expected = GridSearchCV(
        svm.SVR(epsilon=0.03, tol=1e-7),
        grid,
        scoring="neg_mean_squared_error",
        cv=PredefinedSplit(labels),
    ).fit(x, y[:, 0])
    np.testing.assert_allclose([*result.point.values()], [*expected.best_params_.values()])
    np.testing.assert_allclose(result.fitness * y.std(), np.sqrt(-expected.best_score_), rtol=1e-4)


def test_tuned_law_is_validated_by_nested_cross_validation():
    class Power(gj.AbstractLaw):
        gain: float = gj.param(1.0, linear=True)
        exponent: float = gj.param(1.0, fixed=True)

        def response(self, c, conditions):
            return self.gain * c[0] ** self.exponent

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"c": np.sort(rng.uniform(1, 10, 30))}).eval("y = 2 * c**0.6")
    table["y"] += rng.normal(0, 0.02, 30)
    spec = gj.Tuned(gj.Invert(Power()), {"exponent": Range(0.2, 1.5)})
    model = gj.calibrate(table, "c", "y", method=spec)
    summary = model.summary()
    assert summary.parameters.loc[("tuned", "exponent"), "value"] == pytest.approx(0.6, abs=0.01)
    samples = gj.Samples(table[["c"]], table[["y"]], folds=gj.Folds.by_mixture(table[["c"]].values))
    with jax.enable_x64(True):
        fold_errors = [
            (
                spec.fit(samples.reweight(train)).estimate_many(table[["y"]]).value[:, 0]
                - table["c"]
            )[test]
            for train, test in zip(*samples.folds.splits(), strict=True)
        ]
    assert summary.validation.loc["c", "rmse"] == pytest.approx(
        (pd.concat(fold_errors) ** 2).mean() ** 0.5
    )


def test_tuning_gives_estimates_in_every_time_series_fold(mixtures):
    spec = gj.Tuned(gj.Regress(gj.SVR()), {"C": Range(1, 100)}, Grid(2, 1))
    table = mixtures.reset_index()
    summary = gj.calibrate(table, "co", ["a", "b"], method=spec, time="index").summary()
    assert summary.validation.loc["co", "failed"] == 0


@pytest.mark.parametrize(
    ("build_spec", "message"),
    [
        (lambda: gj.Tuned(gj.SVR(), gj.SVR.space()), "takes a calibrator"),
        (lambda: gj.LogScale(gj.PowerLaw()), "takes a calibrator"),
        (lambda: gj.Tuned(gj.Regress(gj.SVR()), {"C": (1, 2)}), "names to ranges"),
        (
            lambda: gj.Tuned(gj.Regress(gj.SVR()), {"c": Range(1, 2)}),
            "regressor.C, regressor.gamma",
        ),
    ],
)
def test_invalid_arguments_are_rejected(build_spec, message):
    with pytest.raises(gj.InputError, match=message):
        build_spec()


def test_log_scale_regression_matches_regression_of_logs_and_keeps_blanks():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"c": np.geomspace(1e-6, 1e-1, 40)})
    table["y"] = np.log10(table["c"]) + rng.normal(0, 0.05, 40)
    options = {"method": gj.Regress(gj.Polynomial(1)), "log": True}
    model = gj.calibrate(table, "c", "y", **options)
    predictions = model.predict(table)
    expected = LinearRegression().fit(table[["y"]], np.log10(table["c"])).predict(table[["y"]])
    np.testing.assert_allclose(np.log10(predictions["c"]), expected, atol=1e-5)
    np.testing.assert_allclose(
        predictions["c_high"] * predictions["c_low"], predictions["c"] ** 2, rtol=1e-5
    )
    assert model.summary().validation.loc["c", "rmse"] == pytest.approx(0.05, rel=0.3)
    assert "errors in log10" in str(model.summary())

    table.loc[:2] = 0.0, -7.0
    assert gj.calibrate(table, "c", "y", **options).summary().validation.loc["c", "rows"] == 40
    assert not jax.config.jax_enable_x64
