import numpy as np
import pandas as pd
import pytest

import gasjax as gj


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (["S1:s10"], ["s1", "s2", "s10"]),
        (["s?", "co"], ["s1", "s2", "co"]),
        (["s2", "S*"], ["s2", "s1", "s10"]),
        (["a:b"], ["a:b"]),
        (["*[V]"], ["x [V]"]),
        (["5001:4999.7"], ["5000.00", "5000.50"]),
        (["5000"], ["5000"]),
    ],
)
def test_ranges_and_patterns_select_columns(tmp_path, columns, expected):
    (tmp_path / "t.csv").write_text(
        "co,s1,s2,s10,a:b,x [V],4999.50,5000.00,5000.50\n" + "1,2,3,4,5,6,7,8,9\n"
    )
    assert list(gj.read_table(tmp_path / "t.csv", columns)) == expected


@pytest.mark.parametrize(
    ("sensors", "message"), [("z*", "selects no column"), ("a:z", "range 'a:z'.*no column 'z'")]
)
def test_selector_without_a_match_is_refused(mixtures, sensors, message):
    with pytest.raises(gj.InputError, match=message):
        gj.calibrate(mixtures, "co", sensors)


def test_rbf_calibrates_thousands_of_channels_that_are_mostly_noise(tmp_path):
    rng, wavenumbers = np.random.default_rng(0), np.arange(2000) / 10 + 4000
    c = rng.uniform(0, 1, 260)
    y = np.exp(-c[:, None] * np.exp(-(((wavenumbers - 4100) / 15) ** 2))) + rng.normal(
        0, 0.003, (260, 2000)
    )
    table = pd.DataFrame(y, columns=wavenumbers).assign(co2=c)
    model = gj.calibrate(table[:60], "co2", "*", method="rbf")
    table[60:].rename(columns=lambda n: n if n == "co2" else f"{n:.2f}").to_csv(tmp_path / "t.csv")
    predictions = model.predict(gj.read_table(tmp_path / "t.csv", "4000:4200"))
    assert np.std(predictions["co2"] - c[60:]) < 0.015
    assert (predictions["status"] != "ok").mean() <= 0.02
