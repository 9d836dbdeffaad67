"""Property tests: loading returns what was saved."""

import tempfile
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

import gasjax as gj
from gasjax.storage import archive

SEEDED = settings(derandomize=True, database=None, deadline=None)
ROW_COUNT = 24

# Path separators, their escapes, and the words that the manifest and the member names use.
KEYS = st.one_of(
    st.text("a0./\\", max_size=3),
    st.sampled_from(["%2E", "npy", "array", "dict", "type", "fields", archive.MANIFEST]),
    st.text(max_size=6),
)
DTYPES = st.one_of(
    st_numpy.scalar_dtypes(), st_numpy.unicode_string_dtypes(), st_numpy.byte_string_dtypes()
)
ARRAYS = st_numpy.arrays(DTYPES, st_numpy.array_shapes(min_dims=0, min_side=0, max_side=3))
LEAVES = st.one_of(
    ARRAYS,
    ARRAYS.map(np.transpose),
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
)
TREES = st.recursive(
    LEAVES,
    lambda children: st.one_of(
        st.lists(children, max_size=3),
        st.lists(children, max_size=3).map(tuple),
        st.dictionaries(KEYS, children, max_size=3),
    ),
    max_leaves=8,
)


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    match expected:
        case np.ndarray():
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert actual.tobytes() == expected.tobytes()
        case dict():
            assert_identical(list(actual.items()), list(expected.items()))
        case list() | tuple():
            for actual_item, expected_item in zip(actual, expected, strict=True):
                assert_identical(actual_item, expected_item)
        case _:
            assert repr(actual) == repr(expected)  # equal for NaN, and different for ±0.0


@settings(SEEDED, max_examples=100)
@given(st.dictionaries(KEYS, TREES, max_size=4))
@example({"a.b": np.zeros(1), "a": {"b": np.ones(2)}})
@example({"a.0": np.zeros(1), "a": [np.ones(2)]})
@example({".": np.zeros(1), "%2E": np.ones(2), "": {"": np.ones(3)}})
@example({"a\0b": np.zeros(1), "a\0c": np.ones(2)})
@example({"../a": np.zeros(1), "a/b": np.ones(2), "a\\b": np.ones(3)})
def test_contents_round_trip(contents):
    with tempfile.TemporaryDirectory() as directory:
        archive.write_archive(path := Path(directory, "contents"), contents)
        assert_identical(archive.read_archive(path, ()), contents)
        with zipfile.ZipFile(path) as file:
            assert not {"/", "\\"} & set("".join(file.namelist()))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array([None]), "dtype=object"),
        (np.zeros(2, jnp.bfloat16), "dtype=bfloat16"),
        ({1: 2}, "dict"),
        (print, "builtin_function"),
    ],
)
def test_unsupported_value_is_rejected_and_writes_no_file(value, message, tmp_path):
    with pytest.raises(gj.InputError, match=rf"Cannot save outer\.inner.*{message}"):
        archive.write_archive(tmp_path / "contents", {"outer": {"inner": value}})
    assert list(tmp_path.iterdir()) == []


@settings(SEEDED, max_examples=6)
@given(
    st.lists(st.text(min_size=1, max_size=8), min_size=4, max_size=4, unique=True),
    st.lists(st.text(max_size=8) | st.integers(), min_size=ROW_COUNT, max_size=ROW_COUNT),
)
@example(["CO₂ [µg/m³]", "温度.1", "a/b", "../T\0.npy"], ["患者"] * ROW_COUNT)
def test_model_with_arbitrary_names_round_trips(names, labels):
    rng = np.random.default_rng(0)
    c, t = rng.uniform(0, 100, ROW_COUNT), rng.uniform(15, 35, ROW_COUNT)
    readings = np.outer(c, [0.1, 0.2]) + 0.05 * t[:, None] + rng.normal(0, 0.1, (ROW_COUNT, 2))
    table = pd.DataFrame(np.column_stack([c, readings, t]), pd.Index(labels, dtype=object), names)
    model = gj.calibrate(table, names[:1], names[1:3], names[3:], method="linear")
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.gasjax"), include_rows=True)
        loaded = gj.load(path)
    assert [*loaded.targets, *loaded.sensors, *loaded.conditions] == names
    assert list(loaded.summary().known.index) == labels
    assert str(loaded.summary()) == str(model.summary())
    pd.testing.assert_frame_equal(loaded.predict(table), model.predict(table), check_exact=True)
