import numpy as np
import pandas as pd
import pytest

import gasjax as gj


@pytest.fixture
def recording():
    """Set points that change every 100 s, and reach the sensor after 10 s (a) and 20 s (b)."""
    time = np.arange(0, 500, 0.5)
    a, b = np.array([0, 4, 0, 0, 2.0]), np.array([0, 0, 3, 0, 1.0])

    def sample_levels(levels, delay):
        return levels[np.maximum(time - delay, 0).astype(int) // 100]

    reading = np.where(time < 300, 10, 20) * (1 + sample_levels(a, 10) + 10 * sample_levels(b, 20))
    return pd.DataFrame(
        {"t": time, "a": sample_levels(a, 0), "b": sample_levels(b, 0), "s": reading}
    )


def prepare_two_gases(table, **options):
    options = {"settle": 30, "delays": {"a": 10, "b": 20}} | options
    return gj.prepare_recording(table, "t", ["a", "b"], "s", **options)


def test_delays_align_readings_with_set_points(recording):
    every_row = prepare_two_gases(recording[:600], settle=0, window=0.5)
    np.testing.assert_allclose(every_row["s"], 10 * (1 + every_row["a"] + 10 * every_row["b"]))
    assert every_row["t"].tolist() == list(np.arange(20, 300, 0.5))


def test_transients_are_discarded(recording):
    steady = prepare_two_gases(recording)
    assert steady[["t", "a", "b", "segment"]].to_numpy().tolist() == [
        [50, 0, 0, 0],
        [140, 4, 0, 1],
        [250, 0, 3, 2],
        [350, 0, 0, 3],
        [450, 2, 1, 4],
    ]
    with_datetimes = recording.assign(t=pd.to_datetime(recording["t"], unit="s"))
    assert prepare_two_gases(with_datetimes)["s"].equals(steady["s"])


def test_baseline_is_the_previous_blank(recording):
    relative = prepare_two_gases(recording, relative=True)["s"]
    np.testing.assert_allclose(relative[[0, 1, 3, 4]], [np.nan, 5, 2, 13])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (slice(None, None, -1), {}, "time runs backwards"),
        (slice(None), {"settle": 500}, "nothing is left.* longest segment lasts 99.5"),
        (slice(None), {"settle": -1}, "settle=-1 must be"),
        (slice(None), {"window": 0}, "window=0 must be"),
        (slice(None), {"delays": {"a": 1000}}, "No row has a known value"),
        (slice(None), {"delays": {"c": 1}}, "not targets"),
        (slice(220, 600), {"relative": True}, "no steady segment is clean air"),
    ],
)
def test_invalid_recording_error_names_the_cause(recording, rows, options, message):
    with pytest.raises(gj.InputError, match=message):
        prepare_two_gases(recording[rows], **options)


@pytest.mark.parametrize(
    "perturb",
    [
        lambda c: c + 1e-13 * (c.index >= 330),
        lambda c: c + np.random.default_rng(0).uniform(-1e-13, 1e-13, len(c)),
        lambda c: c.where(c.index % 2 == 0, c.astype("float32")),
    ],
    ids=["step", "jitter", "float32"],
)
def test_rounding_errors_in_set_points_do_not_split_segments(recording, perturb):
    recording["a"] *= 1.1
    expected = prepare_two_gases(recording, relative=True)
    actual = prepare_two_gases(recording.assign(a=perturb(recording["a"])), relative=True)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12, atol=0)


def prepare_set_point(values, settle=30):
    table = pd.DataFrame({"t": np.arange(len(values)), "c": values, "s": 1.0})
    return gj.prepare_recording(table, "t", "c", "s", settle=settle)["c"].tolist()


def test_distinct_levels_are_kept_across_many_decades():
    levels = [0, 1e-9, 2e-9, 0, 1e-9, 0.1, 0.10001]
    assert prepare_set_point(np.repeat(levels, 50)) == levels


def test_slow_ramp_is_not_merged_into_one_level():
    ramp = 1 + 1e-7 * np.arange(100)
    assert prepare_set_point(ramp, settle=0) == ramp.tolist()


def test_ramps_overshoot_and_short_pulses_are_not_noise():
    ramp, pulses = np.linspace(0, 50, 100), np.repeat([0, 20] * 5, 10)
    overshoot = 50 + np.resize([1, -1], 10) / np.arange(1, 11)
    values = np.r_[[0] * 50, ramp, overshoot, [50] * 50, pulses, [80] * 50]
    assert prepare_set_point(values) == [0, 50, 80]


@pytest.mark.parametrize(
    ("add_noise", "first_row"),
    [
        (lambda c, noise: c + 0.1 * noise, 0),
        (lambda c, noise: c * (1 + 0.002 * noise), 100),
        (lambda c, noise: np.round(c + 0.03 * noise * (c == 100), 1), 300),
    ],
    ids=["every row", "exact blanks", "quantized"],
)
def test_noisy_readback_is_rejected_with_its_column_and_row(add_noise, first_row):
    levels = [0, 50, 0, 100, 20]
    readback = add_noise(np.repeat(levels, 100), np.random.default_rng(0).normal(size=500))
    with pytest.raises(gj.InputError, match=f"'c', row {first_row}: the set point is noisy"):
        prepare_set_point(readback, settle=60)
    assert prepare_set_point(readback.round(-1), settle=60) == levels


def test_sensor_independent_of_the_gases_is_faulty(mixtures):
    table = mixtures.assign(b=np.random.default_rng(1).standard_cauchy(80), d=1.0)
    assert gj.faulty_sensors(table, ["co", "no2"], ["a", "b", "c", "d"]) == ["b", "d"]


def test_real_recording_gives_the_expected_segments(data):
    table = gj.read_table(data / "dynamic-mixtures" / "ethylene_CO_sensor1.csv")
    delays = {"CO_ppm": 17.82, "ethylene_ppm": 26.73}
    steady = gj.prepare_recording(
        table, "time_s", list(delays), "sensor1", settle=50, delays=delays
    )
    assert steady["ethylene_ppm"].tolist() == [0, 0, 16.67, 0, 16.67, 0, 10, 0, 6.67, 0]
    assert steady["CO_ppm"].tolist() == [0, 533.33] + [0] * 8
    plateau = table["sensor1"][table["time_s"].between(576.74, 626.735)]
    assert steady["sensor1"][4] == pytest.approx(plateau.mean(), rel=1e-5)
