import functools
import importlib.metadata
import json
import shutil
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gasjax as gj
from gasjax.studies import runner
from gasjax.studies.fingerprint import compute_fingerprint
from gasjax.version import __version__

GRID = {"size": [2, 3], "scale": [0.5, 4]}


def draw_normals(key, size, scale):
    return {"index": range(size), "x": scale * jax.random.normal(key, (size,))}


@pytest.mark.parametrize("jit", [True, False])
def test_study_matches_a_python_loop(jit):
    actual = gj.study(draw_normals, 5, GRID, seed=7, jit=jit)
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        rows = [
            (size, scale, repeat, index, scale * x)
            for size in GRID["size"]
            for scale in GRID["scale"]
            for repeat in range(5)
            for index, x in enumerate(
                jax.random.normal(jax.random.fold_in(jax.random.key(7), repeat), (size,)).tolist()
            )
        ]
    expected = pd.DataFrame(rows, columns=["size", "scale", "repeat", "index", "x"])
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-14)
    (environment,) = actual.attrs["environments"]
    assert (environment["jax"], actual.attrs["settings"]["seed"]) == (jax.__version__, 7)


def test_the_table_does_not_depend_on_chunks_or_memory(request):
    expected = gj.study(draw_normals, 70, GRID)
    request.getfixturevalue("single_run_chunks")
    assert gj.study(draw_normals, 70, GRID, memory=64).equals(expected)


def test_float_parameters_share_one_trace():
    traces = []

    def count_traces(key, size, scale, data):
        traces.append(size)
        return data[:size].sum() * scale

    grid = {"scale": np.linspace(1, 2, 300), "size": [1, 2]}
    actual = gj.study(count_traces, grid=grid, fixed={"data": np.array([1.0, 10.0])})
    assert sorted(traces) == [1, 2]
    np.testing.assert_allclose(actual["value"], np.outer(grid["scale"], [1, 11]).ravel())


def test_records_broadcast_into_labelled_rows(tmp_path, single_run_chunks):
    def return_mixed_records(key, spec, hidden, repeat):
        errors = {"gas": np.array(["=co", "nö2"])[:, None], "fold": [0, 1], "e": repeat + spec.C}
        return [errors, {"converged": repeat > 0, "note": None}]

    grid = {"spec": {"soft": gj.SVR(C=1.0), "hard": gj.SVR(C=5.0)}, "hidden": [(3, 2), None]}
    actual = gj.study(return_mixed_records, 2, grid, folder=tmp_path)
    assert actual.shape == (2 * 2 * 2 * 5, 8)
    last_rows = actual[-5:].drop(columns="note").astype(object).fillna("-").to_numpy().tolist()
    assert last_rows[1] == ["hard", "None", 1, "=co", 1, 6, "-"]
    assert last_rows[4] == ["hard", "None", 1, "-", "-", "-", 1]
    pd.testing.assert_frame_equal(gj.load_study(tmp_path), actual, check_exact=True)


def test_uncompiled_function_may_return_tables_of_any_length(tmp_path):
    def select_rows(key, table, repeat):
        return table[:repeat]

    table = pd.DataFrame({"s": ["a", None], "t": pd.to_datetime(["2024-01-01", "2024-01-02"])})
    actual = gj.study(select_rows, 3, fixed={"table": table}, jit=False, folder=tmp_path)
    assert actual["repeat"].tolist() == [1, 2, 2]
    pd.testing.assert_frame_equal(actual[["s", "t"]], table.iloc[[0, 0, 1]].reset_index(drop=True))
    pd.testing.assert_frame_equal(gj.load_study(tmp_path), actual)


def test_threads_stay_within_the_memory_budget():
    active_runs, concurrency = [], []

    def record_concurrency():
        active_runs.append(1)
        concurrency.append(len(active_runs))
        time.sleep(0.02)
        active_runs.pop()

    def sort_large_array(key):
        jax.debug.callback(record_concurrency)
        return jnp.sort(jax.random.normal(key, (100_000,)))[7]

    gj.study(sort_large_array, 6, memory=1_000_000)
    assert concurrency == [1] * 6


def test_a_failed_study_resumes_where_it_stopped(tmp_path, single_run_chunks):
    log, failure_flag = tmp_path / "log", tmp_path / "failure_flag"

    def fail_at_repeat_3(key, repeat):
        if repeat == 3 and failure_flag.exists():
            raise ZeroDivisionError
        with log.open("a") as file:
            file.write(str(repeat))
        return 2 * repeat

    run_study = functools.partial(
        gj.study, fail_at_repeat_3, 5, folder=tmp_path / "study", jit=False
    )
    failure_flag.touch()
    with pytest.raises(ZeroDivisionError, match="'repeat': 3"):
        run_study()
    with pytest.raises(gj.InputError, match="3 of 5 runs"):
        gj.load_study(tmp_path / "study")
    assert len(gj.load_study(tmp_path / "study", partial=True)) == 3
    failure_flag.unlink()
    assert run_study()["value"].tolist() == run_study()["value"].tolist() == [0, 2, 4, 6, 8]
    assert log.read_text() == "01234"


def add_scale(key, scale, data):
    return scale + data.sum()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed = 0, not 1"),
        ({"repeats": 1}, "repeats = 2, not 1"),
        ({"precision": "float32"}, "precision"),
        ({"grid": {"scale": [1.0, 3.0]}}, "another grid"),
        ({"fixed": {"data": np.array([0, 1e-9])}}, "other fixed"),
        ({"function": lambda key, scale, data: scale}, "another function"),
    ],
)
def test_other_settings_are_refused(change, message, tmp_path):
    settings = {"function": add_scale, "repeats": 2, "grid": {"scale": [1.0, 2.0]}}
    settings |= {"fixed": {"data": np.zeros(2)}, "folder": tmp_path}
    first = gj.study(**settings)
    with pytest.raises(gj.InputError, match=message):
        gj.study(**settings | change)
    assert gj.load_study(tmp_path).equals(first)


NOTEBOOK_SOURCE = """
import jax, gasjax as gj
OFFSET = 1.0
class Law(gj.AbstractLaw):
    gain: float = gj.param(2.0, lower=0)
    def response(self, c, conditions):
        return self.gain * c
@jax.jit
def apply_law(x):
    return Law().response(x, {}) + 0.25
def main(key):
    return [apply_law(OFFSET) for _ in range(1)]
"""


def execute_notebook(text):
    namespace = {"__name__": "__main__"}
    exec(text, namespace)
    return namespace


@pytest.mark.parametrize(
    "edit", [("1.0", "1.5"), ("0.25", "0.5"), ("2.0", "3.0"), ("=0", "=1"), ("* c", "/ c")]
)
def test_fingerprint_changes_with_any_referenced_code(edit):
    before = compute_fingerprint(execute_notebook(NOTEBOOK_SOURCE)["main"])
    assert (
        compute_fingerprint(execute_notebook("# a comment\n" + NOTEBOOK_SOURCE)["main"]) == before
    )
    assert compute_fingerprint(execute_notebook(NOTEBOOK_SOURCE.replace(*edit))["main"]) != before


def test_a_changed_global_compiles_again_and_is_not_resumed(tmp_path):
    namespace = execute_notebook(NOTEBOOK_SOURCE)
    assert gj.study(namespace["main"], folder=tmp_path)["value"].item() == 2.25
    namespace["OFFSET"] = 2.0
    assert gj.study(namespace["main"])["value"].item() == 4.25
    with pytest.raises(gj.InputError, match="other code or data"):
        gj.study(namespace["main"], folder=tmp_path)


def test_a_changed_object_compiles_again():
    class Options:
        gain = 1.0

    def get_gain(key, options):
        return options.gain

    options = Options()
    for gain in (2.0, 3.0):
        options.gain = gain
        assert gj.study(get_gain, fixed={"options": options})["value"].item() == gain


def test_store_is_locked_while_a_study_runs(tmp_path):
    errors = []

    def start_second_study():
        with pytest.raises(gj.InputError, match="Another study is running") as error:
            gj.study(draw_normals, 1, GRID, folder=tmp_path)
        errors.append(error)

    def run_second_study_in_thread(key):
        thread = threading.Thread(target=start_second_study)
        thread.start()
        thread.join()
        return 0

    gj.study(run_second_study_in_thread, folder=tmp_path, jit=False)
    assert len(errors) == 1


def test_format_1_loads_and_damaged_files_are_named(tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / "fixtures/v1/study", tmp_path / "study")
    stored = gj.load_study(directory)
    pd.testing.assert_frame_equal(stored, pd.read_csv(directory / "expected.csv"), rtol=1e-14)
    assert stored.attrs["settings"]["seed"] == 3

    chunk = min(directory.glob("chunks/*.npz"))
    chunk.write_bytes(chunk.read_bytes()[:200])
    with pytest.raises(gj.InputError, match=f"{chunk.name} is damaged"):
        gj.load_study(directory)
    manifest = json.loads((directory / "study.json").read_text())
    (directory / "study.json").write_text(json.dumps(manifest | {"version": 3}))
    with pytest.raises(gj.InputError, match="Upgrade gasjax"):
        gj.load_study(directory)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (draw_normals, {}, "missing a required argument"),
        (draw_normals, {"grid": GRID, "repeats": 0}, "repeats must be"),
        (draw_normals, {"grid": GRID, "repeats": 10**9}, "up to 100,000,000"),
        (draw_normals, {"grid": GRID, "seed": -1}, "seed must be"),
        (draw_normals, {"grid": GRID, "fixed": {"size": 2}}, "named twice"),
        (draw_normals, {"grid": GRID | {"size": []}}, "no value"),
        (draw_normals, {"grid": GRID | {"size": [2, 2]}}, "size = 2 twice"),
        (draw_normals, {"grid": GRID | {"size": [gj.PLS()]}}, "mapping from labels"),
        (lambda key, t: 0, {"fixed": {"t": pd.DataFrame()}}, "jit=False"),
        (lambda key: float(jax.random.normal(key)), {}, "jit=False"),
        (lambda key: (1, 2), {}, "must return a dict"),
        (lambda key: {"a": {"b": 1}}, {}, "nested"),
        (lambda key: {"a": jnp.ones(2), "b": jnp.ones(3)}, {}, "broadcast"),
        (lambda key: {"repeat": 1}, {}, "has already"),
        (lambda key: {"t": pd.Timestamp(0)}, {}, "'t' is a Timestamp.*jit=False"),
        (lambda key: pd.DataFrame([[1, 2]], columns=["a", "a"]), {"jit": False}, "two columns"),
        (lambda key: {"a": object()}, {"jit": False}, "numbers or text"),
    ],
)
def test_invalid_studies_raise_input_error(function, options, message):
    with pytest.raises(gj.InputError, match=message):
        gj.study(function, **options)


def test_study_runs_without_installation_metadata(monkeypatch):
    monkeypatch.setattr(importlib.metadata.Distribution, "discover", lambda **options: iter(()))
    with pytest.raises(importlib.metadata.PackageNotFoundError):
        importlib.metadata.version("gasjax")
    runner._get_environment.cache_clear()
    (environment,) = gj.study(lambda key: 1, jit=False).attrs["environments"]
    assert environment["gasjax"] == __version__
