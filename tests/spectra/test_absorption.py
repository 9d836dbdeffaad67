import itertools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import gasjax as gj
from gasjax.spectra import Absorption, cross_section, read_hitran, voigt

pytestmark = pytest.mark.usefixtures("x64")

EXTREME_STATES = list(itertools.product((250.0, 600.0), (0.1, 2.0), (0.0, 0.5)))


def test_voigt_matches_scipy():
    rng = np.random.default_rng(0)
    x, width = (
        rng.normal(size=10_000) * 10 ** rng.uniform(-2, 3, 10_000),
        10 ** rng.uniform(-5, 3, 10_000),
    )
    error = voigt(x, 1.0, width) - scipy.special.voigt_profile(x, 1, width)
    assert np.max(abs(error) / scipy.special.voigt_profile(0, 1, width)) < 1e-9


def assert_agrees_with_hapi(hapi, directory, absorption, states):
    hapi.db_begin(str(directory))
    for kelvin, atm, x in states:
        cross_sections = absorption.cross_sections([x, x], kelvin, atm)
        for lines, actual in zip(absorption.gases, cross_sections, strict=True):
            _, expected = hapi.absorptionCoefficient_Voigt(
                SourceTables=lines.name,
                Environment={"T": kelvin, "p": atm},
                Diluent={"air": 1 - x, "self": x},
                WavenumberGrid=absorption.wavenumbers,
                WavenumberWing=absorption.wing,
                WavenumberWingHW=0,
            )
            direct = cross_section(lines, absorption.wavenumbers, kelvin, atm, x, absorption.wing)
            assert np.max(abs(direct - expected)) < 2e-4 * expected.max()
            assert np.max(abs(actual - expected)) < 1e-3 * expected.max()


@pytest.mark.parametrize(("step", "wing"), [(0.01, 25.0), (0.003, 1.0), (0.1, 5.0)])
def test_cross_sections_of_random_lines_match_hapi(
    hapi, line_directory, gases, tmp_path, step, wing
):
    shutil.copytree(line_directory, tmp_path, dirs_exist_ok=True)
    absorption = Absorption(gases, 4980, 5020, step, wing=wing)
    assert_agrees_with_hapi(hapi, tmp_path, absorption, EXTREME_STATES)


def test_cross_sections_of_real_lines_match_hapi(hapi, data, tmp_path):
    for path in (data / "hitran" / "4950-5050").iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    absorption = Absorption(read_hitran(tmp_path), 4950, 5050)
    assert_agrees_with_hapi(hapi, tmp_path, absorption, [(250, 2, 0.5), (600, 0.1, 0)])


def test_gradients_match_finite_differences_and_batches_match_vmap(gases):
    absorption = Absorption(gases, 4990, 5010, 0.02)
    weights = np.random.default_rng(0).uniform(size=absorption.points)

    def compute_fft_loss(state):
        return jnp.exp(-absorption.optical_depth(state[:2], state[2], state[3], 100.0)) @ weights

    def compute_direct_loss(state):
        return (
            1e21 * cross_section(gases[1], absorption.wavenumbers, *state[2:], state[1]) @ weights
        )

    state = np.array([0.2, 0.1, 450.0, 0.8])
    for function in (compute_fft_loss, compute_direct_loss):
        steps = 1e-5 * np.diag(state)
        differences = [(function(state + h) - function(state - h)) / (2 * h.sum()) for h in steps]
        np.testing.assert_allclose(jax.jit(jax.grad(function))(state), differences, rtol=1e-5)

    x, kelvin = np.array([[0.1, 0.2], [0.3, 0.0], [0.0, 0.0]]), np.array([300.0, 500.0, 400.0])
    depths = absorption.optical_depths(x, kelvin, cm=2.0)
    mapped = jax.vmap(absorption.cross_sections)(x, kelvin)
    column_density = 2 * 101325 / (1.380649e-23 * kelvin[:, None]) / 1e6
    expected = column_density * np.einsum("rg,rgp->rp", x, mapped)
    np.testing.assert_allclose(depths, expected, rtol=1e-6, atol=1e-12)
    for kelvin, atm in ((25.0, 1.0), (300.0, 2.5), (300.0, -1.0)):
        assert np.isnan(absorption.optical_depths(x, kelvin, atm)).all()


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ((2000, 2100), "CO2 has no lines near 2000–2100"),
        ((5000, 4900), "stop must be above start"),
        ((4950, 5050, 1e-7), "more than 2,000,000 points"),
        ((4950, 5050, 0), "step must be a number above 0"),
    ],
)
def test_invalid_window_is_refused(gases, window, message):
    with pytest.raises(gj.InputError, match=message):
        Absorption(gases, *window)
