"""The peer of each method: an equivalent built from SciPy, scikit-learn and similar libraries.

A peer that repeats a task for each channel, member or candidate runs a subset, and its time is
extrapolated linearly. The same applies to subsets of rows, which favours a peer whose cost is
superlinear.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import scipy.optimize
import scipy.stats
from jaxtyping import Array, Float
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler
from sklearn.svm import SVR
from statsmodels.nonparametric.kernel_regression import KernelReg

import gasjax as gj
from experiments.benchmarks.searches import search_rbf_with_pygad
from experiments.benchmarks.timing import time_calls

type Matrix = Float[np.ndarray, "row column"]
MAX_CHANNELS, MEMBER_COUNT, CANDIDATE_COUNT = 4, 2, 12
MAX_KERNEL_ROWS, MAX_SVR_ROWS, SEARCH_TRAIN_ROWS, MAX_NETWORK_ROWS = 300, 1000, 400, 20_000


class PeerFit(NamedTuple):
    """A fitted peer. `seconds` covers a full fit; `predict_multiplier` scales `predict`'s time."""

    name: str
    seconds: float
    predict: Callable[[Matrix], Any]
    predict_multiplier: float = 1.0


def _time_warm_call(function: Callable[[], Any]) -> tuple[float, Any]:
    first_timing = time_calls(function, 0)
    warm_timing = first_timing if first_timing.cold > 1 else time_calls(function, 2)
    return warm_timing.warm, warm_timing.result


def _fit_linear(c: Matrix, y: Matrix, gasjax_fit: Any) -> PeerFit:
    def fit_and_invert() -> Callable[[Matrix], Matrix]:
        regression = LinearRegression().fit(c, y)
        inverse = np.linalg.pinv(regression.coef_).T
        return lambda y_test: (y_test - regression.intercept_) @ inverse

    return PeerFit("scikit-learn, NumPy", *_time_warm_call(fit_and_invert))


def _fit_regressor(
    model: Any, c: Matrix, y: Matrix, max_rows: int | None = None
) -> tuple[float, Callable]:
    scaled_model = TransformedTargetRegressor(model, transformer=StandardScaler())
    seconds, fitted = _time_warm_call(lambda: scaled_model.fit(y[:max_rows], c[:max_rows]))
    return seconds * len(c) / len(c[:max_rows]), fitted.predict


def _build_pca_steps(y: Matrix) -> list:
    return [StandardScaler(), PCA(min(y.shape[1], 8))]


def _fit_pls(c: Matrix, y: Matrix, gasjax_fit: Any) -> PeerFit:
    component_counts = [n for n in (1, 2, 3, 4, 6, 8, 12, 20) if n <= y.shape[1]]
    search = GridSearchCV(PLSRegression(), {"n_components": component_counts})
    seconds, fitted = _time_warm_call(lambda: search.fit(y, c if c.shape[1] > 1 else c[:, 0]))
    return PeerFit("scikit-learn", seconds, fitted.best_estimator_.predict)


def _fit_polynomial(c: Matrix, y: Matrix, gasjax_fit: Any) -> PeerFit:
    """For each of gasjax's degrees, RidgeCV scores every penalty from one factorization."""
    penalties = len(c) * np.geomspace(1e-1, 1e-9, 5)
    models = [
        make_pipeline(MinMaxScaler((-1, 1)), PolynomialFeatures(degree), RidgeCV(penalties))
        for degree in range(1, gasjax_fit.pipeline.regressor.highest_degree + 1)
    ]
    seconds, fits = _time_warm_call(lambda: [model.fit(y, c) for model in models])
    return PeerFit("scikit-learn", seconds, max(fits, key=lambda fit: fit[-1].best_score_).predict)


def _fit_network_ensemble(c: Matrix, y: Matrix, steps: list) -> PeerFit:
    members = [
        (
            str(seed),
            MLPRegressor(
                hidden_layer_sizes=8, activation="tanh", solver="lbfgs", random_state=seed
            ),
        )
        for seed in range(MEMBER_COUNT)
    ]
    model = make_pipeline(*steps, _wrap_multi_output(VotingRegressor(members), c))
    seconds, predict = _fit_regressor(model, c, y, MAX_NETWORK_ROWS)
    multiplier = gj.MLP().members / MEMBER_COUNT
    return PeerFit("scikit-learn", multiplier * seconds, predict, multiplier)


def _wrap_multi_output(model: Any, c: Matrix) -> Any:
    return MultiOutputRegressor(model) if c.shape[1] > 1 else model


def _fit_rbf(c: Matrix, y: Matrix, gasjax_fit: Any) -> PeerFit:
    """Select the kernel width on at most 1,000 rows, as gasjax does, then refit on all rows."""
    features = Nystroem(n_components=min(100, len(c) // 2), random_state=0)
    model = make_pipeline(*_build_pca_steps(y), features, RidgeCV(np.geomspace(1, 1e-9, 7)))
    search = GridSearchCV(model, {"nystroem__gamma": np.geomspace(3e-3, 10, 9) / y.shape[1]})
    search_seconds, _ = _time_warm_call(lambda: search.fit(y[:1000], c[:1000]))
    seconds, predict = _fit_regressor(search.best_estimator_, c, y)
    return PeerFit("scikit-learn", search_seconds + seconds, predict)


def _fit_genetic_rbf(c: Matrix, y: Matrix, gasjax_fit: Any) -> PeerFit:
    """Search with PyGAD on 128 rows of two components, then refine the best genes with SciPy."""
    pca_seconds, pca = _time_warm_call(
        lambda: make_pipeline(StandardScaler(), PCA(min(2, y.shape[1]))).fit(y)
    )

    def compute_features(y: Matrix) -> Matrix:
        return np.resize(pca.transform(y).T, (2, len(y))).T / (2 * y.shape[1]) ** 0.5

    x, target = compute_features(y[:MAX_NETWORK_ROWS]), scipy.stats.zscore(c[:MAX_NETWORK_ROWS, 0])
    search_seconds, search_result = _time_warm_call(
        lambda: search_rbf_with_pygad(x[:128], target[:128])
    )
    apply_network, genes, _ = search_result

    def compute_residuals(candidate: np.ndarray) -> np.ndarray:
        return apply_network(candidate[None], x)[0] - target

    training_seconds, solution = _time_warm_call(
        lambda: scipy.optimize.least_squares(compute_residuals, genes, max_nfev=50)
    )
    seconds = pca_seconds + c.shape[1] * (search_seconds + training_seconds * len(c) / len(x))

    def predict_first_gas(y_test: Matrix) -> Matrix:
        return (
            c[:, :1].mean()
            + c[:, :1].std() * apply_network(solution.x[None], compute_features(y_test)).T
        )

    return PeerFit("PyGAD, SciPy", seconds, predict_first_gas, c.shape[1])


def _fit_svr(c: Matrix, y: Matrix, gasjax_fit: Any) -> PeerFit:
    """Random search over gasjax's ranges, extrapolated to its swarm's number of evaluations."""
    scaler = StandardScaler().fit(y)
    x, target = scaler.transform(y) / y.shape[1] ** 0.5, scipy.stats.zscore(c[:, 0])
    space = {
        name: scipy.stats.loguniform(bounds.lower, bounds.upper)
        for name, bounds in gj.SVR.space().items()
    }
    search = RandomizedSearchCV(
        SVR(), space, n_iter=CANDIDATE_COUNT, cv=3, random_state=0, refit=False
    )
    search_seconds, _ = _time_warm_call(
        lambda: search.fit(x[: SEARCH_TRAIN_ROWS * 3 // 2], target[: SEARCH_TRAIN_ROWS * 3 // 2])
    )
    fit_seconds, model = _time_warm_call(
        lambda: SVR(**search.best_params_).fit(x[:MAX_SVR_ROWS], target[:MAX_SVR_ROWS])
    )
    evaluation_count = 12 * len(gasjax_fit.found.best)
    seconds = c.shape[1] * (
        search_seconds * evaluation_count / CANDIDATE_COUNT
        + fit_seconds * len(x) / len(x[:MAX_SVR_ROWS])
    )

    def predict_first_gas(y_test: Matrix) -> Matrix:
        scaled = model.predict(scaler.transform(y_test) / y.shape[1] ** 0.5)
        return c[:, :1].mean() + c[:, :1].std() * scaled[:, None]

    return PeerFit("libsvm", seconds, predict_first_gas, c.shape[1])


def _compute_log_exposure(p: np.ndarray, c: Matrix) -> np.ndarray:
    """Compute ln E as in `PowerLaw`. `p` holds ln b for each gas, then the exponent ratios."""
    doses, ratios = c.T * np.exp(p[: c.shape[1], None]), p[c.shape[1] :]
    exposure = 1 + doses[-1]
    for dose, ratio in zip(doses[-2::-1], ratios, strict=True):
        exposure = dose + exposure**ratio
    return np.log(exposure)


def _compute_power_law(p: np.ndarray, c: Matrix) -> np.ndarray:
    return np.expm1(p[-1] * _compute_log_exposure(p[:-1], c)) / p[-1]


def _compute_absorption(p: np.ndarray, c: Matrix) -> np.ndarray:
    dose: np.ndarray = c @ np.exp(p[:-1])
    return -np.expm1(-(dose ** p[-1]))


# For each law: its curve, and the number of exponents after ln b as a function of the gas count.
LAWS: dict[str, tuple[Callable[[np.ndarray, Matrix], np.ndarray], Callable[[int], int]]] = {
    "power-law": (_compute_power_law, lambda gas_count: gas_count),
    "log-law": (_compute_log_exposure, lambda gas_count: gas_count - 1),
    "ndir": (_compute_absorption, lambda gas_count: 1),
    "electrode": (lambda p, c: np.log1p(c @ np.exp(p)), lambda gas_count: 0),
}


def _build_law_peer(name: str) -> Callable[[Matrix, Matrix, Any], PeerFit]:
    """Fit the same equation with MINPACK, from one initial guess scaled to the data."""
    curve, count_exponents = LAWS[name]

    def fit_law(c: Matrix, y: Matrix, gasjax_fit: Any) -> PeerFit:
        initial_shape = [*-np.log(c.max(axis=0)), *[0.8] * count_exponents(c.shape[1])]

        def fit_channel(column: np.ndarray) -> Any:
            def compute_residuals(p: np.ndarray) -> np.ndarray:
                return p[0] + p[1] * curve(p[2:], c) - column

            initial_parameters = [column.min(), np.ptp(column), *initial_shape]
            return scipy.optimize.least_squares(
                compute_residuals, initial_parameters, method="lm", x_scale="jac"
            )

        sampled_channels = y.T[np.unique(np.linspace(0, y.shape[1] - 1, MAX_CHANNELS).astype(int))]
        seconds, fits = _time_warm_call(
            lambda: [fit_channel(column) for column in sampled_channels]
        )
        return PeerFit(
            "SciPy, optimistix",
            seconds * y.shape[1] / len(fits),
            build_optimistix_inverter(gasjax_fit.forward),
        )

    return fit_law


def _fit_kernel_regression(c: Matrix, y: Matrix, gasjax_fit: Any) -> PeerFit:
    x, column = c[:MAX_KERNEL_ROWS], y[:MAX_KERNEL_ROWS, 0]
    seconds, _ = _time_warm_call(lambda: KernelReg(column, x, "c" * c.shape[1], "ll", "cv_ls"))
    seconds *= y.shape[1] * len(c) / len(x)
    return PeerFit(
        "statsmodels, optimistix", seconds, build_optimistix_inverter(gasjax_fit.forward)
    )


def _fit_auto_candidates(c: Matrix, y: Matrix, gasjax_fit: Any) -> PeerFit:
    """Fit four of the roughly eight candidates of `auto`, and predict with the networks."""
    fits = [PEERS[name](c, y, gasjax_fit) for name in ("linear", "pls", "rbf", "bayesian-mlp")]
    return fits[-1]._replace(seconds=sum(fit.seconds for fit in fits))


def build_optimistix_inverter(fitted: Any) -> Callable[[Any], Array]:
    """Build optimistix's Levenberg-Marquardt under jit and vmap, on gasjax's model and weights."""
    fitted = jax.device_put(fitted)
    precision, limits = fitted.noise.precision, fitted.limits
    whitening = (
        np.linalg.cholesky(precision).T if precision.size else np.diag(1 / fitted.noise.deviation)
    )
    solver: optimistix.LevenbergMarquardt = optimistix.LevenbergMarquardt(rtol=1e-3, atol=1e-3)

    def compute_residuals(unit_point: Array, y: Array) -> Array:
        return whitening @ (fitted.model.response(limits.from_unit(unit_point), {}) - y)

    def invert_reading(y: Array) -> Array:
        initial_point = jnp.full(len(limits.lower), 0.5)
        solution: optimistix.Solution = optimistix.least_squares(
            compute_residuals, solver, initial_point, y, max_steps=60, throw=False
        )
        return limits.from_unit(solution.value)

    return jax.jit(jax.vmap(invert_reading))


PEERS: dict[str, Callable[[Matrix, Matrix, Any], PeerFit]] = {
    "linear": _fit_linear,
    "polynomial": _fit_polynomial,
    "pls": _fit_pls,
    "power-law": _build_law_peer("power-law"),
    "log-law": _build_law_peer("log-law"),
    "local-linear": _fit_kernel_regression,
    "local-linear-posterior": _fit_kernel_regression,
    "ndir": _build_law_peer("ndir"),
    "mlp": lambda c, y, gasjax_fit: _fit_network_ensemble(c, y, [StandardScaler()]),
    "pca-mlp": lambda c, y, gasjax_fit: _fit_network_ensemble(
        c, y, [*_build_pca_steps(y), StandardScaler()]
    ),
    "bayesian-mlp": lambda c, y, gasjax_fit: _fit_network_ensemble(c, y, [StandardScaler()]),
    "electrode": _build_law_peer("electrode"),
    "rbf": _fit_rbf,
    "ga-rbf": _fit_genetic_rbf,
    "svr": _fit_svr,
    "auto": _fit_auto_candidates,
}
