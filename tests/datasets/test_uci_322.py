import numpy as np
import pytest

import gasjax as gj

HEADER = "Time (seconds), CO conc (ppm), Ethylene conc (ppm), sensor readings (16 channels) \n"
ROW = "0.00    0.00    0.00    " + "-1.50  " * 15 + "7.25\n"


@pytest.mark.parametrize(("gas", "first_reading"), [("CO", -50.85), ("methane", -41.98)])
def test_real_recording_has_named_columns(data, gas, first_reading):
    table = gj.datasets.dynamic_mixtures(
        gas, data / "dynamic-mixtures" / f"ethylene_{gas}_head.txt"
    )
    assert list(table) == ["time", gas, "ethylene", *gj.datasets.SENSORS]
    assert table.iloc[0, :4].tolist() == [0, 0, 0, first_reading]


@pytest.mark.optimized
def test_four_million_rows_are_read_and_prepared(tmp_path):
    mixtures = np.random.default_rng(0).integers(1, 20, (420, 2))
    mixtures[::2] = 0
    path = tmp_path / "ethylene_CO.txt"
    with path.open("w") as file:
        file.write(HEADER)
        for segment, (co, ethylene) in enumerate(mixtures):
            row_suffix = (
                f"    {co}.00    {ethylene}.00   " + f" {co + 100 * ethylene}.5" * 16 + "\n"
            )
            file.write(
                row_suffix.join(f"{100 * segment + step / 100:.2f}" for step in range(10_000))
                + row_suffix
            )
    table = gj.datasets.dynamic_mixtures("CO", tmp_path)
    path.unlink()
    assert table.shape == (4_200_000, 19)
    steady_states = gj.prepare_recording(
        table, "time", ["CO", "ethylene"], gj.datasets.SENSORS, settle=50
    )
    np.testing.assert_array_equal(steady_states[["CO", "ethylene"]], mixtures)
    np.testing.assert_allclose(steady_states["s16"], mixtures @ [1, 100] + 0.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER.replace("CO", "Methane") + ROW, "header does not name CO"),
        (HEADER + ROW + ROW[:40], "row 2 is truncated"),
        (HEADER + "1 2 3\n", "3 columns"),
        (HEADER + ROW.replace("7.25", "oops"), "oops"),
    ],
)
def test_invalid_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "ethylene_CO.txt").write_text(content)
    with pytest.raises(gj.InputError, match=message):
        gj.datasets.dynamic_mixtures("CO", tmp_path)
