"""The paper's results, and the Bayes limits of its simulations."""

import pandas as pd

# gases, SNR, model: for each gas in turn, the training mean and SD, then the test mean and SD.
_TABLES_2_AND_4 = {
    (1, 4, "log"): [(184.78, 24.96, 185.55, 29.75)],
    (1, 4, "power"): [(32.47, 1.10, 32.68, 1.46)],
    (1, 4, "nonparametric"): [(31.58, 1.16, 32.03, 1.31)],
    (1, 8, "log"): [(169.98, 21.22, 170.19, 25.09)],
    (1, 8, "power"): [(23.05, 0.84, 23.06, 0.99)],
    (1, 8, "nonparametric"): [(22.28, 1.00, 22.63, 1.06)],
    (2, 4, "log"): [(50.92, 8.23, 51.56, 8.36), (80.52, 17.87, 81.88, 18.19)],
    (2, 4, "power"): [(43.11, 1.46, 43.29, 1.74), (51.46, 2.07, 51.75, 2.02)],
    (2, 4, "nonparametric"): [(42.06, 1.49, 42.61, 1.76), (51.29, 2.20, 51.79, 2.04)],
    (2, 8, "log"): [(36.99, 4.59, 36.97, 4.44), (61.17, 10.97, 60.85, 10.28)],
    (2, 8, "power"): [(30.43, 1.08, 30.72, 1.17), (36.53, 1.31, 36.90, 1.45)],
    (2, 8, "nonparametric"): [(29.71, 1.06, 30.37, 1.16), (36.18, 1.34, 36.81, 1.50)],
}
# Not from the paper: the RMSE of the posterior mean under the true law, noise and prior, keyed by
# (gas count, SNR), over 100,000 samples. No estimator has a lower expected squared error.
BAYES_LIMITS = {(1, 4): [25.15], (1, 8): [18.07], (2, 4): [35.40, 38.46], (2, 8): [25.73, 28.06]}

SIMULATION_RMSE = pd.DataFrame(
    [
        {"gases": gases, "snr": snr, "model": model, "split": split, "gas": gas}
        | {"paper_rmse": values[offset], "paper_sd": values[offset + 1]}
        for (gases, snr, model), by_gas in _TABLES_2_AND_4.items()
        for gas, values in enumerate(by_gas, 1)
        for split, offset in (("train", 0), ("test", 2))
    ]
    + [
        {"gases": gases, "snr": snr, "model": "posterior", "split": "test", "gas": gas}
        | {"bayes_limit": limit}
        for (gases, snr), limits in BAYES_LIMITS.items()
        for gas, limit in enumerate(limits, 1)
    ]
)

# recording, model, response: training RMSE of ethylene and the other gas, then their test RMSE.
_TABLES_5_AND_6 = {
    ("CO", "log", "relative"): (16.23, 97.52, 14.02, 150.02),
    ("CO", "power", "relative"): (6.82, 173.64, 6.23, 161.07),
    ("CO", "nonparametric", "relative"): (5.63, 105.12, 3.94, 117.25),
    ("CO", "nonparametric", "raw"): (1.56, 53.68, 2.09, 79.09),
    ("methane", "log", "relative"): (12.43, 24.98, 11.01, 27.34),
    ("methane", "power", "relative"): (6.03, 87.20, 5.47, 64.34),
    ("methane", "nonparametric", "relative"): (2.93, 55.93, 3.21, 70.61),
    ("methane", "nonparametric", "raw"): (0.83, 17.33, 0.85, 21.54),
}
RECORDING_RMSE = pd.DataFrame(
    [
        (recording, model, response, split, gas, values[2 * i + j])
        for (recording, model, response), values in _TABLES_5_AND_6.items()
        for i, split in enumerate(("train", "test"))
        for j, gas in enumerate(("ethylene", recording))
    ],
    columns=["recording", "model", "response", "split", "gas", "paper_rmse"],
)
