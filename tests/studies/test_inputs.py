"""Results are not reused after an input file changes."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import gasjax as gj
from gasjax.studies.runner import ChunkRunner


@pytest.fixture(autouse=True)
def input_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("data", "a.csv")
    path.parent.mkdir()
    path.write_text("1")
    return path


def read_number(key, name):
    return float(np.loadtxt(Path("data", f"{name}.csv")))


def sum_files(key):
    return sum(int(path.read_text()) for path in Path("data").glob("*.csv"))


@pytest.mark.parametrize("jit", [True, False])
def test_changed_contents_are_refused_and_a_new_timestamp_is_not(input_path, jit):
    options = {"fixed": {"name": "a"}, "jit": jit}
    gj.study(read_number, **options)  # the next call may then reuse the compiled program
    gj.study(read_number, folder="study", **options)
    input_path.write_text("1")
    assert gj.study(read_number, 2, folder="study", **options)["value"].tolist() == [1, 1]
    status = input_path.stat()
    input_path.write_text("2")
    os.utime(input_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(gj.InputError, match=r"a\.csv, which has changed"):
        gj.study(read_number, 2, folder="study", **options)
    assert gj.study(read_number, **options)["value"].item() == 2
    assert gj.load_study("study")["value"].tolist() == [1, 1]


def test_a_nested_jit_function_reads_a_changed_file_again(input_path):
    read_compiled = jax.jit(lambda key: read_number(key, "a"))
    for value in (1, 2):
        input_path.write_text(str(value))
        assert gj.study(read_compiled)["value"].item() == value


def test_a_new_file_in_a_listed_directory_is_refused_if_it_has_an_input_suffix():
    gj.study(sum_files, jit=False, folder="study")
    Path("data/figure.png").touch()
    assert gj.study(sum_files, jit=False, folder="study")["value"].item() == 1
    Path("data/b.csv").write_text("2")
    with pytest.raises(gj.InputError, match="data, which has changed"):
        gj.study(sum_files, jit=False, folder="study")


def test_a_path_argument_is_tracked_when_a_c_library_reads_it():
    def execute_sql(path, statement):
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute(statement).fetchone()

    def read_version(key, path):
        return execute_sql(path, "pragma user_version")[0]

    options = {"grid": {"path": ["input.db"]}, "jit": False, "folder": "study"}
    execute_sql("input.db", "pragma user_version = 1")
    assert gj.study(read_version, **options)["value"].item() == 1
    execute_sql("input.db", "pragma user_version = 2")
    with pytest.raises(gj.InputError, match=r"input\.db, which has changed"):
        gj.study(read_version, **options)


def test_a_change_during_the_study_stops_it(input_path, single_run_chunks, monkeypatch):
    run_chunk = ChunkRunner.run_chunk

    def run_chunk_then_edit(runner, runs):
        chunk = run_chunk(runner, runs)
        input_path.write_text("22")
        return chunk

    monkeypatch.setattr(ChunkRunner, "run_chunk", run_chunk_then_edit)
    with pytest.raises(gj.InputError, match=r"a\.csv changed while"):
        gj.study(read_number, 3, fixed={"name": "a"}, jit=False, folder="study")
    assert gj.load_study("study", partial=True)["value"].tolist() == [1]


def test_outputs_and_library_files_are_not_inputs(input_path, single_run_chunks):
    def calibrate_and_log(key, repeat):
        Path("scratch.txt").write_text(str(repeat))
        subprocess.run(f"sleep 0.02; echo {repeat} > child.txt", shell=True, check=True)
        with Path("run.log").open("a") as log:
            log.write(Path("scratch.txt").read_text() + Path("child.txt").read_text())
        pd.Timestamp(0, tz=f"Etc/GMT+{repeat + 1}")
        table = pd.DataFrame({"c": np.arange(20.0), "s": np.arange(20.0) + np.cos(np.arange(20))})
        gj.calibrate(table, "c", "s", method="linear").save("model.gasjax")
        return read_number(key, "a")

    for repeats in (2, 3):
        gj.study(calibrate_and_log, repeats, jit=False, folder="study")
    inputs = json.loads(Path("study/study.json").read_text())["inputs"]
    assert (list(inputs["files"]), inputs["directories"]) == ([str(input_path)], {})


def test_a_project_with_relative_paths_resumes_after_a_move(tmp_path_factory, monkeypatch):
    gj.study(sum_files, jit=False, folder="study")
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "project"))
    assert gj.study(sum_files, 2, jit=False, folder="study")["value"].tolist() == [1, 1]
    Path("data/a.csv").unlink()
    with pytest.raises(gj.InputError, match="is missing"):
        gj.study(sum_files, 2, jit=False, folder="study")
