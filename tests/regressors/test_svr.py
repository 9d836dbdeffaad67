import itertools
import os
import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pytest
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

import gasjax as gj

pytestmark = pytest.mark.usefixtures("x64")


def make_data(row_count=60, input_count=2):
    """A sixth of the rows duplicate the x of another row, and half of those also its y."""
    rng, duplicate_count = np.random.default_rng(0), row_count // 6
    x = rng.integers(0, 16, (row_count, input_count)) / 16
    x[-duplicate_count:] = x[:duplicate_count]
    y = np.sin(4 * x[:, 0]) * x[:, 1] + rng.normal(0, 0.03, row_count)
    y[-duplicate_count // 2 :] = y[duplicate_count // 2 : duplicate_count]
    return x, y


@eqx.filter_jit
def predict_rows(fitted, x):
    return jax.vmap(fitted.predict)(x)[:, 0]


@pytest.mark.parametrize(
    ("kernel", "gamma"), [("rbf", 100.0), ("linear", 1.0), ("polynomial", 1.0)]
)
def test_predictions_match_libsvm(kernel, gamma):
    # libsvm keeps the kernel in float32, which is inaccurate at a high C. For these x the linear
    # and polynomial kernels are exact in float32, and the RBF matrix is well-conditioned.
    (x, y), test_x = make_data(), np.random.default_rng(1).uniform(size=(100, 2))
    for C, epsilon in itertools.product((0.01, 1, 100, 10_000), (0, 0.02, 5)):
        fitted = gj.SVR(C, gamma, epsilon, kernel, 2, scaled=False).fit(gj.Rows(x, y[:, None]))
        options = {"C": C, "gamma": gamma, "epsilon": epsilon, "degree": 2, "coef0": 1}
        reference = svm.SVR(
            kernel=kernel[:4] if kernel == "polynomial" else kernel, tol=1e-7, **options
        ).fit(x, y)
        assert fitted.status == 0
        assert abs(predict_rows(fitted, test_x) - reference.predict(test_x)).max() < 1e-4 * np.ptp(
            y
        ), options
        assert (fitted.support == 0) == (epsilon == 5)


def test_objective_is_at_most_libsvm_objective_at_high_c():
    (x, y), C = make_data(), 10_000
    fitted = gj.SVR(C, 3.0, 0.02, scaled=False).fit(gj.Rows(x, y[:, None]))
    reference = svm.SVR(C=C, gamma=3.0, epsilon=0.02, tol=1e-5).fit(x, y)

    def compute_primal_objective(beta, centres, predictions):
        loss = np.maximum(abs(predictions - y) - 0.02, 0).sum()
        return beta @ rbf_kernel(centres, gamma=3.0) @ beta / 2 + C * loss

    libsvm_objective = compute_primal_objective(
        reference.dual_coef_[0], reference.support_vectors_, reference.predict(x)
    )
    beta = np.asarray(fitted.coefficients[0])
    dual_objective = beta @ y - 0.02 * abs(beta).sum() - beta @ rbf_kernel(x, gamma=3.0) @ beta / 2
    assert abs(beta.sum()) < 1e-6
    assert abs(beta).max() <= C
    assert (
        dual_objective
        <= compute_primal_objective(beta, x, predict_rows(fitted, x))
        <= min(libsvm_objective, dual_objective * (1 + 1e-6))
    )


def test_row_weights_match_libsvm_sample_weights():
    (x, y), weights = make_data(), np.arange(60) % 4 * 0.7
    fitted = gj.SVR(1, 100.0, 0.02, scaled=False).fit(gj.Rows(x, y[:, None], weights))
    reference = svm.SVR(C=1, gamma=100.0, epsilon=0.02, tol=1e-7).fit(x, y, weights)
    np.testing.assert_allclose(predict_rows(fitted, x), reference.predict(x), atol=1e-5)


def test_status_flags_unconverged_solve():
    x, y = make_data()
    assert gj.SVR(1, 100.0, 0.02, scaled=False, tolerance=-1).fit(gj.Rows(x, y[:, None])).status


@pytest.mark.parametrize(("rank", "tolerance"), [(200, 1e-3), (40, 0.02)])
def test_low_rank_kernel_approximates_libsvm(rank, tolerance):
    (x, y), active = make_data(1500, 3), np.arange(1500) % 5 > 0
    fitted = gj.SVR(3, 1.5, 0.02, scaled=False, rank=rank).fit(gj.Rows(x, y[:, None], active))
    reference = svm.SVR(C=3, gamma=1.5, epsilon=0.02, tol=1e-6).fit(x[active], y[active])
    assert (fitted.status, len(fitted.centres)) == (0, 6 * rank)
    assert np.std(predict_rows(fitted, x) - reference.predict(x)) < tolerance * np.ptp(y)
    assert 0 <= fitted.omitted_trace_fraction < 0.01


@pytest.mark.parametrize("threads", ["1", None])
@pytest.mark.optimized
def test_repeated_batches_do_not_hang(threads):
    program = """
import jax, numpy as np, gasjax as gj
jax.config.update("jax_enable_x64", True)
x = np.random.default_rng(0).uniform(size=(64, 2))
rows = gj.Rows(x, np.sin(3 * x[:, :1]))
batch = jax.jit(jax.vmap(lambda C: gj.SVR(C).fit(rows).converged))
assert all(batch(np.geomspace(0.1, 100, 8)).all() for _ in range(500))
"""
    environment = {k: v for k, v in os.environ.items() if k != "OPENBLAS_NUM_THREADS"}
    environment |= {"OPENBLAS_NUM_THREADS": threads} if threads else {}
    assert (
        subprocess.run([sys.executable, "-c", program], env=environment, timeout=300).returncode
        == 0
    )


@pytest.mark.parametrize("options", [{"C": 0}, {"epsilon": -1}, {"kernel": "poly"}, {"rank": 0}])
def test_error_names_invalid_option(options):
    with pytest.raises(gj.InputError, match=f"{next(iter(options))} must be"):
        gj.SVR(**options)
