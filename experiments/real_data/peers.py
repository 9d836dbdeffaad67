"""scikit-learn's regressors, tuned by cross-validation on the training rows."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Float

from experiments.real_data.jobs import Job

# Kernel methods cost O(rows³), so they are fitted to at most this many evenly spaced rows.
MAX_KERNEL_ROWS = 1000


def fit_and_predict(job: Job, target: str) -> dict[str, Float[np.ndarray, " row"]]:
    """Return each regressor's test predictions of `target`, keyed by the regressor's name."""
    from sklearn.preprocessing import StandardScaler

    x_train, x_test = (
        part[[*job.sensors, *job.conditions]].to_numpy() for part in (job.train, job.test)
    )
    y = np.log10(job.train[target].to_numpy()) if job.log else job.train[target].to_numpy()
    feature_sets = {"": (x_train, x_test)}
    if x_train.shape[1] >= 100:
        feature_sets[" on SNV"] = _apply_snv(x_train), _apply_snv(x_test)
    predictions = {}
    for suffix, (train, test) in feature_sets.items():
        scaler = StandardScaler().fit(train)
        for name, model in _build_models(job, train.shape[1]).items():
            subsample = slice(
                None, None, -(-len(y) // MAX_KERNEL_ROWS) if name in ("SVR", "GP") else 1
            )
            with warnings.catch_warnings(action="ignore"):
                model.fit(scaler.transform(train)[subsample], ((y - y.mean()) / y.std())[subsample])
            value = y.mean() + y.std() * model.predict(scaler.transform(test)).ravel()
            predictions[name + suffix] = 10**value if job.log else value
    return predictions


def _apply_snv(x: Float[np.ndarray, "row channel"]) -> Float[np.ndarray, "row channel"]:
    return (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)


def _build_models(job: Job, feature_count: int) -> dict[str, Any]:
    from sklearn import cross_decomposition, ensemble, linear_model, neural_network, svm
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels
    from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit

    def build_grid_search(model: Any, **grid: Any) -> Any:
        folds = TimeSeriesSplit(4) if job.time else KFold(5)
        return GridSearchCV(model, grid, scoring="neg_mean_squared_error", cv=folds)

    length_scales = np.full(feature_count, 3.0) if feature_count < 100 else 10.0
    kernel = kernels.ConstantKernel() * kernels.RBF(length_scales) + kernels.WhiteKernel(0.01)
    return {
        "OLS": linear_model.LinearRegression(),
        "PLS": build_grid_search(
            cross_decomposition.PLSRegression(), n_components=range(1, min(feature_count, 20) + 1)
        ),
        "SVR": build_grid_search(
            svm.SVR(),
            C=[1, 10, 100, 1000],
            gamma=np.geomspace(1e-3, 1, 4) / feature_count,
            epsilon=[0.01, 0.1],
        ),
        "GP": GaussianProcessRegressor(kernel),
        "ExtraTrees": ensemble.ExtraTreesRegressor(random_state=0),
        "boosting": ensemble.HistGradientBoostingRegressor(random_state=0),
        "MLP": neural_network.MLPRegressor(
            hidden_layer_sizes=(32,), solver="lbfgs", alpha=0.1, max_iter=500, random_state=0
        ),
    }
