import os

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gasjax as gj
from gasjax.sklearn import GasRegressor

TARGETS, INPUTS = ["co", "no2"], ["a", "b", "c", "d", "T"]
# Each method compiles for many shapes, so the default is one inverse and one direct method.
METHODS = gj.METHODS if os.environ.get("GASJAX_ALL_METHODS") else ["linear", "pls"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", METHODS)
def test_regressor_passes_scikit_learn_estimator_checks(method):
    results = check_estimator(GasRegressor(method), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize("method", ["linear", "pls"])
def test_regressor_predictions_match_calibrate(mixtures, method):
    test_table = mixtures.assign(a=mixtures["a"].mask(mixtures.index == 2)).set_axis(
        range(100, 180)
    )
    expected = gj.calibrate(mixtures, TARGETS, "a:d", "T", method=method).predict(test_table)
    regressor = GasRegressor(method, conditions="T").fit(mixtures[INPUTS], mixtures[TARGETS])
    np.testing.assert_allclose(regressor.predict(test_table[INPUTS]), expected[TARGETS])
    actual = regressor.estimate(test_table[INPUTS])
    assert list(actual) == list(expected)
    assert actual["status"].equals(expected["status"])
    array_regressor = GasRegressor(method, conditions=[4]).fit(
        *map(np.array, (mixtures[INPUTS], mixtures[TARGETS]))
    )
    np.testing.assert_allclose(
        array_regressor.predict(np.array(test_table[INPUTS])), expected[TARGETS]
    )


def test_grid_search_sets_nested_spec_parameters_in_a_pipeline(mixtures):
    pipeline = make_pipeline(StandardScaler(), GasRegressor("polynomial"))
    grid = {"gasregressor__method__regressor__degree": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=GroupKFold(2), error_score="raise")
    search.fit(mixtures[INPUTS], mixtures["co"], groups=np.arange(80) % 4)
    assert repr(search.best_estimator_[-1].method) == "Regress(Polynomial(degree=2))"
    value, error = search.best_estimator_.predict(mixtures[INPUTS], return_std=True)
    assert value.shape == error.shape == (80,)
    assert np.mean(abs(value - mixtures["co"]) < 2 * error) > 0.9
    with pytest.raises(ValueError, match="choices are method__regressor"):
        GasRegressor("pls").set_params(method__components=2)


def test_feature_that_differs_from_the_target_in_letter_case_is_used(mixtures):
    features = mixtures[["a", "b", "c", "d"]].rename(columns={"a": "CO"})
    regressor = GasRegressor("pls").fit(features, mixtures["co"])
    assert regressor.sensors_ == ("CO", "b", "c", "d")


def test_integer_conditions_are_positions_in_a_dataframe(mixtures):
    features = mixtures[["a", "b", "T", "c"]]
    assert GasRegressor("linear", [2]).fit(features, mixtures["co"]).conditions_ == ("T",)
    with pytest.raises(gj.InputError, match="position 4; X has 4 columns"):
        GasRegressor("linear", [4]).fit(features, mixtures["co"])
