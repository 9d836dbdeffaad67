import jax
import numpy as np
import pytest
import statsmodels.api as sm
from jax import Array

import gasjax as gj

pytestmark = pytest.mark.usefixtures("x64")
LEVELS = np.repeat([0.0, 5, 15, 40, 70, 100], 5)[:, None]
NOISE = np.random.default_rng(0).normal(size=LEVELS.shape)


class Freundlich(gj.AbstractLaw):
    k: Array = gj.param(1.0, lower=0)
    power: Array = gj.param(0.5)

    def response(self, c, conditions):
        return (self.k * c[0]) ** self.power


def test_power_law_matches_the_published_equation():
    b1, b2, beta1, beta2, c1, c2 = 0.4, 0.3, 0.8, 0.9, 120.0, 35.0
    law = gj.PowerLaw(gain=beta1, sensitivity=[b1, b2], ratio=[beta2 / beta1], exponent=beta1)
    mixture_response = (b1 * c1 + (1 + b2 * c2) ** (beta2 / beta1)) ** beta1
    expected = {(c1, c2): mixture_response, (0, 0): 1, (c1, 0): (1 + b1 * c1) ** beta1}
    for c, y in (expected | {(0, c2): (1 + b2 * c2) ** beta2}).items():
        assert law.response(np.array(c, float), {}) == pytest.approx(y)


def test_log_law_matches_the_published_equation():
    a0, b0, a1, b1, c1, c2 = 2.0, 0.7, 1.5, 0.4, 120.0, 35.0
    expected = a0 - b0 * np.log(c1 + np.exp((a0 - (a1 - b1 * np.log(c2 + 0.5))) / b0))
    baseline = a1 - b1 * np.log(0.5)
    law = gj.LogLaw(baseline, -b0, [np.exp((baseline - a0) / b0), 2.0], [b1 / b0])
    assert law.response(np.array([c1, c2]), {}) == pytest.approx(expected)


def test_linear_parameters_and_errors_match_statsmodels(mixtures):
    samples = gj.Samples(mixtures[["co", "no2"]], mixtures[["a", "b"]], {"T": mixtures["T"]})
    report = gj.Invert(gj.LinearLaw()).fit(samples).report_parameters()["channel"]
    ols = sm.OLS(mixtures["b"], sm.add_constant(mixtures[["co", "no2", "T"]])).fit()
    parameters = [report[name] for name in ("intercept", "slope", "drift")]
    np.testing.assert_allclose(np.hstack([p.value[1] for p in parameters]), ols.params, rtol=1e-8)
    np.testing.assert_allclose(np.hstack([p.error[1] for p in parameters]), ols.bse, rtol=1e-7)


def test_blank_estimates_are_symmetric_for_a_law_with_infinite_slope_at_zero():
    fitted = gj.Invert(Freundlich()).fit(gj.Samples(LEVELS, (3 * LEVELS) ** 0.4 + 0.02 * NOISE))
    assert fitted.model.law.power[0] == pytest.approx(0.4, abs=0.005)
    blanks = fitted.estimate_many([[-0.03], [0.03]])
    assert not blanks.status.any()
    assert blanks.value[0] < 0 < blanks.value[1]
    assert blanks.value.sum() == pytest.approx(0, abs=0.02 * blanks.value[1, 0])


@pytest.mark.parametrize("law", [gj.PowerLaw, gj.LogLaw])
def test_three_gases_are_recovered_from_raw_readings_in_any_unit(law):
    rng = np.random.default_rng(1)
    extra_parameters = [
        {"exponent": e} if law is gj.PowerLaw else {} for e in (0.6, -0.4, 0.3, 0.8)
    ]
    sensitivities = 0.003 + 0.08 * np.vstack([np.eye(3), np.full(3, 0.3)])
    sensors = [
        law(5000.0, -300.0, b, rng.uniform(0.8, 1.2, 2), **extra)
        for b, extra in zip(sensitivities, extra_parameters, strict=True)
    ]
    c = rng.uniform(0, 100, (1500, 3)) * (rng.uniform(size=(1500, 3)) > 0.1)
    y = jax.vmap(lambda c: gj.LawModel.known(sensors, 3).response(c, {}))(c)
    for unit in (1e-9, 1.0, 1e6):
        fitted = gj.Invert(law()).fit(gj.Samples(c * unit, y))
        np.testing.assert_allclose(fitted.estimate_many(y[:50]).value / unit, c[:50], atol=1e-4)


def test_vector_response_and_non_static_field_are_rejected():
    class VectorResponse(gj.AbstractLaw):
        gain: Array = gj.param(1.0)

        def response(self, c, conditions):
            return self.gain * c

    class NonStaticField(VectorResponse):
        column: str = "T"

    with pytest.raises(gj.InputError, match="must return one number"):
        gj.Invert(VectorResponse()).fit(gj.Samples(LEVELS, LEVELS))
    with pytest.raises(gj.InputError, match=r"NonStaticField.column .*static=True"):
        NonStaticField()


def test_invalid_parameter_declarations_are_rejected():
    with pytest.raises(gj.InputError, match="outside its bounds"):
        gj.param(-1.0, lower=0)
    with pytest.raises(gj.InputError, match="cannot have bounds"):
        gj.param(1.0, lower=0, linear=True)
    with pytest.raises(gj.InputError, match="one for each gas"):
        gj.PowerLaw(sensitivity=[1, 2, 3]).broadcast_parameters(2, 0)
