"""A stored study extends to more repeats and grid values."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gasjax as gj


def draw_normals(key, scale, size):
    return {"x": scale * jax.random.normal(key, (size or 1,))}


def assert_studies_equal(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    assert actual.attrs == expected.attrs


def test_extended_compiled_study_equals_a_new_one(tmp_path):
    gj.study(draw_normals, 3, {"scale": [0.5, 4], "size": [2, 3]}, folder=tmp_path)
    original_chunks = {path: path.read_bytes() for path in tmp_path.glob("chunks/*")}
    grid = {"scale": np.array([0.5, 2.0, 4.0]), "size": [3, None, 2]}
    expected = gj.study(draw_normals, 5, grid)
    assert_studies_equal(gj.study(draw_normals, 5, grid, folder=tmp_path), expected)
    assert_studies_equal(gj.load_study(tmp_path), expected)
    assert all(path.read_bytes() == data for path, data in original_chunks.items())


EXTENSIONS = st.lists(
    st.tuples(st.integers(0, 1), st.integers(0, 1), st.integers(0, 1), st.randoms()),
    min_size=2,
    max_size=3,
)


@settings(max_examples=10, derandomize=True, database=None, deadline=None)
@given(EXTENSIONS)
def test_any_sequence_of_extensions_computes_each_run_once(tmp_path_factory, extensions):
    directory = tmp_path_factory.mktemp("extended")
    log_path = directory / "calls.log"

    def log_call(key, name, scale, repeat):
        with log_path.open("a") as log:
            print(name, scale, repeat, file=log)
        return {"call": f"{name} {scale} {repeat}"}

    names, scales, repeats = ["a"], [0.5], 1
    for new_name_count, new_scale_count, new_repeat_count, generator in extensions:
        names += [f"name{len(names)}"] * new_name_count
        scales += [len(scales) + 0.5] * new_scale_count
        repeats += new_repeat_count
        generator.shuffle(names)
        generator.shuffle(scales)
        grid = {"name": names, "scale": scales}
        actual = gj.study(log_call, repeats, grid, jit=False, folder=directory)
        rows = [(n, s, r, f"{n} {s} {r}") for n in names for s in scales for r in range(repeats)]
        expected = pd.DataFrame(rows, columns=["name", "scale", "repeat", "call"])
        pd.testing.assert_frame_equal(actual, expected)
        pd.testing.assert_frame_equal(gj.load_study(directory), expected)
    assert sorted(log_path.read_text().splitlines()) == sorted(expected["call"])


def test_a_value_that_failed_can_be_removed_from_the_grid(tmp_path):
    def run_study(divisors):
        grid = {"divisor": divisors}
        return gj.study(lambda key, divisor: 8 // divisor, grid=grid, jit=False, folder=tmp_path)

    run_study([1, 2])
    with pytest.raises(ZeroDivisionError):
        run_study([4, 0, 1, 2])
    assert gj.load_study(tmp_path, partial=True)["divisor"].tolist() == [4, 1, 2]
    assert run_study([1, 2, 4])["value"].tolist() == [8, 4, 2]
    assert gj.load_study(tmp_path)["value"].tolist() == [8, 4, 2]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"a": [1, 3], "b": {"x": 1}}, "a = 2, which grid lacks"),
        ({"a": [1, 2, 2.5], "b": {"x": 1}}, "would now get it as floats"),
        ({"a": [1, 2], "b": {"x": 2, "y": 1}}, "labels of b stand for other values"),
        ({"a": [1, 2], "b": {"x": 1}, "c": [0]}, "its parameters are"),
    ],
)
def test_a_grid_that_changes_stored_runs_is_refused(grid, message, tmp_path):
    def add_values(key, a, b, c=0):
        return a + b + c

    original = gj.study(add_values, 1, {"a": [1, 2], "b": {"x": 1}}, jit=False, folder=tmp_path)
    with pytest.raises(gj.InputError, match=message):
        gj.study(add_values, 1, grid, jit=False, folder=tmp_path)
    assert_studies_equal(gj.load_study(tmp_path), original)
