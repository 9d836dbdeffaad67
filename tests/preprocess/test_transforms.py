import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn import decomposition, preprocessing

import gasjax as gj

pytestmark = pytest.mark.usefixtures("x64")


@eqx.filter_jit
def fit_and_apply(transform, x, y, weights=None):
    fitted = transform.fit(gj.Rows(x, y, weights))
    return fitted, jax.vmap(fitted.apply)(x)


def simulate_spectra(row_count=80, channel_count=40):
    """A large baseline, two weak bands and noise. The target is the weaker band."""
    rng, axis = np.random.default_rng(0), np.linspace(0, 1, channel_count)
    amounts = rng.normal(size=(row_count, 3))
    shapes = [1 + axis, 0.1 * np.exp(-((axis - 0.3) ** 2) / 0.01), 0.02 * np.sin(9 * axis)]
    return 5 + amounts @ shapes + rng.normal(0, 1e-4, (row_count, channel_count)), amounts[:, 2:]


@pytest.mark.parametrize("shape", [(80, 12), (15, 40)])
@pytest.mark.parametrize("matrix", ["correlation", "covariance"])
def test_pca_matches_scikit_learn(matrix, shape):
    x, y = simulate_spectra(*shape)
    fitted, scores = fit_and_apply(gj.PCA(4, matrix), x, y)
    scaled = preprocessing.scale(x, with_std=matrix == "correlation")
    reference = decomposition.PCA(4, svd_solver="full").fit(scaled)
    signs = np.sign(np.sum(fitted.axes * reference.components_, axis=1))
    np.testing.assert_allclose(scores * signs, reference.transform(scaled), atol=1e-8)
    np.testing.assert_allclose(
        fitted.contributions, reference.explained_variance_ratio_, atol=1e-12
    )
    np.testing.assert_allclose(fitted.variances, scores.var(axis=0), rtol=1e-5)
    np.testing.assert_allclose(fitted.loadings, np.corrcoef(scores.T, x.T)[:4, 4:], atol=1e-6)


def test_pca_validation_keeps_a_weak_signal_that_a_variance_share_drops():
    x, y = simulate_spectra()
    by_share, scores = fit_and_apply(gj.PCA(0.85), x, y)
    assert by_share.count == decomposition.PCA(0.85).fit(preprocessing.scale(x)).n_components_ == 1
    assert not scores[:, 1:].any()
    assert 3 <= fit_and_apply(gj.PCA(), x, y)[0].count <= 6


def test_pca_variance_share_can_keep_more_than_20_components():
    x = np.random.default_rng(0).normal(size=(200, 40))
    fitted, _ = fit_and_apply(gj.PCA(0.85), x, x[:, :1])
    assert fitted.count == decomposition.PCA(0.85).fit(preprocessing.scale(x)).n_components_ > 20


def test_pca_gives_no_component_for_collinear_or_constant_inputs():
    x = np.random.default_rng(0).normal(size=(30, 2))
    fitted, scores = fit_and_apply(gj.PCA(4), np.column_stack([x, 3 * x[:, 0], [0.1] * 30]), x)
    assert fitted.count == 2
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("transform", "reference"),
    [
        (gj.Standardize(), preprocessing.scale),
        (gj.MinMax(), lambda x: preprocessing.minmax_scale(x, (-1, 1))),
        (gj.SNV(), lambda x: scipy.stats.zscore(x, axis=1, ddof=1)),
    ],
)
def test_scalers_match_reference_implementations(transform, reference):
    x, y = simulate_spectra()
    np.testing.assert_allclose(fit_and_apply(transform, x, y)[1], reference(x), atol=1e-10)


@pytest.mark.parametrize("transform", [gj.Standardize(), gj.MinMax(), gj.PCA(), gj.PCA(0.9999)])
def test_weight_zero_equals_deleting_the_row(transform):
    (x, y), kept = simulate_spectra(), np.arange(80) < 60
    corrupted = np.where(kept[:, None], x, 1e3 * x[::-1])
    _, masked = fit_and_apply(transform, corrupted, np.where(kept[:, None], y, 1e9), kept)
    np.testing.assert_allclose(
        masked[kept], fit_and_apply(transform, x[kept], y[kept])[1], atol=1e-7
    )


def test_bands_match_the_trapezoidal_rule():
    axis, x = np.array([9.0, 7, 6, 4, 3, 1]), np.random.default_rng(0).uniform(0.1, 1, (3, 6))
    rows = gj.Rows(x, x[:, :1])
    expected = [-np.trapezoid(x[0, band], axis[band]) for band in (slice(3, 6), slice(3))]
    np.testing.assert_allclose(gj.Bands([(1, 4), (9, 5)], axis).fit(rows).apply(x[0]), expected)
    np.testing.assert_allclose(gj.Bands(2, axis).fit(rows).apply(x[0]), expected)
    with pytest.raises(gj.InputError, match="fewer than 2 channels"):
        gj.Bands([(1, 2)], axis)


def test_absorbance_clips_the_transmittance_at_the_floor():
    fitted = gj.Absorbance().fit(gj.Rows(np.eye(2), np.eye(2)))
    np.testing.assert_allclose(fitted.apply(np.array([0.1, -0.01])), [1, 3])


def test_summary_reports_pca_components_and_loadings():
    x, y = simulate_spectra(channel_count=8)
    table = pd.DataFrame(x, columns=list("abcdefgh")).assign(fat=y)
    method = gj.Regress(gj.Polynomial(1), [gj.PCA()])
    summary = gj.calibrate(table, "fat", list("abcdefgh"), method=method).summary()
    assert summary.components["cumulative"].iloc[-1] == pytest.approx(1)
    assert list(summary.loadings.index) == list("abcdefgh")
    assert list(summary.loadings) == list(summary.components.query("kept").index)
    assert summary.loadings["PC1"].min() > 0.99
    assert "Principal components" in str(summary)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: gj.PCA(1.5), "share between 0 and 1"),
        (lambda: gj.PCA(matrix="cov"), "matrix must be one of"),
        (lambda: gj.PCA(5).fit(gj.Rows(np.eye(3), np.eye(3))), "only 3 inputs"),
        (lambda: gj.SNV().fit(gj.Rows(np.eye(2), np.eye(2))), "needs a spectrum"),
        (lambda: gj.Regress(gj.PLS(), [gj.PCA]), "instances of transforms"),
    ],
)
def test_invalid_settings_raise_an_error_with_the_cause(construct, message):
    with pytest.raises(gj.InputError, match=message):
        construct()
