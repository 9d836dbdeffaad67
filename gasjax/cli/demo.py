"""The demo: calibrate a simulated array, and plot its test predictions."""

from pathlib import Path

import numpy as np

from gasjax import plot
from gasjax.api.calibration import calibrate
from gasjax.datasets import simulated_array
from gasjax.files import atomic_write

GASES = ["gas1", "gas2"]


def run_demo(figure_path: Path) -> None:
    print(
        "Simulated data: 8 metal-oxide sensors, 2 gases up to 500 ppm, signal-to-noise ratio 100.\n"
    )
    table = simulated_array(rows=600, snr=100.0)
    train, test = table[:400], table[400:]

    model = calibrate(train, GASES, "s1:s8", method="local-linear")
    print(model.summary())
    predictions = model.predict(test)
    print(
        f"\nPredictions for {len(test)} new mixtures\n{predictions.head().round(1).to_string()}\n"
    )
    for gas in GASES:
        rmse = np.sqrt(np.mean((predictions[gas] - test[gas]) ** 2))
        coverage = test[gas].between(predictions[f"{gas}_low"], predictions[f"{gas}_high"]).mean()
        print(
            f"{gas}: test RMSE {rmse:.1f}; the 95% intervals hold {coverage:.0%} of the true values"
        )

    figure = plot.parity(test, predictions, GASES)
    figure.suptitle("Local-linear calibration of a simulated array, in ppm, with 95% intervals")
    with atomic_write(figure_path) as stream:
        figure.savefig(stream, format="png", dpi=110)
    print(f"\nWrote {figure_path}")
