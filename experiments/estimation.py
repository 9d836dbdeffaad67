"""Point estimates from a fitted or unfitted calibrator, for studies that need no intervals."""

from jaxtyping import Array, Float, PRNGKeyArray

import gasjax as gj

type Calibrator = gj.AbstractCalibrator | gj.AbstractFittedCalibrator


def estimate_concentrations(
    calibrator: Calibrator, train: gj.Samples, test: gj.Samples, key: PRNGKeyArray
) -> Float[Array, "row gas"]:
    """Estimate the rows of `test`, first fitting `calibrator` to `train` if it is unfitted."""
    if isinstance(calibrator, gj.AbstractCalibrator):
        return calibrator.fit_and_estimate(train, test, key=key)
    return gj.map_rows(calibrator.estimate, test.responses, test.conditions).value
