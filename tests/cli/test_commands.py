import io
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gasjax as gj
from gasjax.cli import app

FIT_COMMAND = (
    "fit run.csv --targets co,no2 --sensors a,b,c,d --conditions T --method linear -o m.gasjax"
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, mixtures):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    mixtures.to_csv("run.csv", index=False)
    with mock.patch.dict(os.environ):  # commands set the directory of the compilation cache
        yield tmp_path


def run_cli(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def run_subprocess(command, stdout=subprocess.PIPE, check=True):
    program = "from gasjax.cli import app; app()"
    return subprocess.run(
        [sys.executable, "-c", program, *command.split()],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        check=check,
    )


def test_fit_and_predict_agree_with_python(mixtures):
    assert "slope[no2]" in run_cli(FIT_COMMAND).stdout
    assert run_cli("predict m.gasjax run.csv -o out.csv --level 0.9").stderr.startswith("80 rows; ")
    model = gj.calibrate(mixtures, ["co", "no2"], list("abcd"), "T", method="linear")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), model.predict(mixtures, 0.9))


def test_keep_preserves_text_and_escapes_formulas(mixtures):
    run_cli(FIT_COMMAND)
    mixtures[:3].assign(id=["007", "=1+1", "NA"]).to_csv("new.csv", index=False)
    output = pd.read_csv(
        io.StringIO(run_cli("predict m.gasjax new.csv --keep id,co").stdout),
        dtype=str,
        na_filter=False,
    )
    assert list(output)[:3] == ["id", "co_given", "co"]
    assert output["id"].tolist() == ["007", "'=1+1", "NA"]


def test_reader_options_preserve_every_row(mixtures, working_directory):
    run_cli(FIT_COMMAND)
    expected = run_cli("predict m.gasjax run.csv").stdout
    rows = mixtures.to_csv(sep=";", decimal=",", index=False, header=False).splitlines()
    rows[40:40] = [";;;;;;"]
    (working_directory / "new.csv").write_text(
        "\r\n".join(["Läuf 3", *rows, "Total;1;2"]), "utf-16"
    )
    command = "predict m.gasjax new.csv --names co,no2,a,b,c,d,T"
    assert "--skip-lines 83" in run_cli(command).stderr
    result = run_cli(f"{command} --skip-lines 83")
    assert result.stdout == expected
    assert "Empty rows were passed over, in lines 42" in result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (FIT_COMMAND.replace("a,b", "a,x"), "run.csv: There is no column 'x'"),
        (FIT_COMMAND.replace("run.csv", "text.csv"), "Column 'b', line 5: 'oops' is text"),
        (FIT_COMMAND.replace("run.csv", "short.csv"), "Too few rows"),
        (FIT_COMMAND.replace("run.csv", "flat.csv"), "Target 'co' is constant"),
        (FIT_COMMAND.replace("a,b,c,d", "a"), "fewer sensors"),
        (FIT_COMMAND.replace("run.csv", "absent.csv"), "Cannot read absent.csv"),
        (FIT_COMMAND.replace("m.gasjax", "run.csv"), "would overwrite an input"),
        (FIT_COMMAND.replace("m.gasjax", "nowhere/m.gasjax"), "directory does not exist"),
        (
            FIT_COMMAND.replace("m.gasjax", "~no-such-user/m.gasjax"),
            "Cannot find the home directory",
        ),
        (f"{FIT_COMMAND} --time a,b,c", "--time takes one column, or two"),
        ("predict flat.csv run.csv -o m.gasjax", "flat.csv is damaged, or not a gasjax model"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    mixtures, working_directory, command, message
):
    mixtures.assign(b=mixtures["b"].astype(object).mask(mixtures.index == 3, "oops")).to_csv(
        "text.csv"
    )
    mixtures[:3].to_csv("short.csv")
    mixtures.assign(co=1).to_csv("flat.csv")
    result = run_cli(command)
    assert result.exit_code == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not (working_directory / "m.gasjax").exists()


def test_help_lists_every_method_without_importing_jax():
    assert all(name in run_cli("fit --help").stdout for name in gj.METHODS)
    program = (
        "import sys; from gasjax.cli import app; app(['fit', '--help'], standalone_mode=False); "
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_temperature_options_select_the_column_and_unit(mixtures):
    mixtures.assign(T=mixtures["T"] + 273.15).to_csv("run.csv", index=False)
    command = FIT_COMMAND.replace("linear", "ndir")
    assert "--temperature-unit kelvin" in run_cli(command).stderr
    result = run_cli(f"{command} --temperature T --temperature-unit kelvin")
    assert "'T' was taken as the temperature, in kelvin" in result.stdout


def test_compare_report_recalibrate_and_replicates_write_their_outputs(mixtures, working_directory):
    compared = run_cli("compare run.csv --targets co --sensors a:d --methods linear,pls -o c.csv")
    assert "repeats of a mixture" in compared.stdout
    assert pd.read_csv("c.csv")["method"].tolist() == ["pls", "linear", "mean (baseline)"]
    assert "both named" in run_cli(f"{FIT_COMMAND} --report m.gasjax").stderr
    run_cli(f"{FIT_COMMAND} --robust --report page.html")
    assert "data:image/png" in (working_directory / "page.html").read_text()

    mixtures.assign(a=mixtures["a"] + 2, id=mixtures.index // 2).to_csv("run.csv", index=False)
    assert "drift offset" in run_cli("recalibrate m.gasjax run.csv -o new.gasjax").stdout
    run_cli("predict new.gasjax run.csv --replicates id -o out.csv")
    pairs = pd.read_csv("out.csv").groupby("id")["co"]
    assert (pairs.nunique() == 1).all()
    assert abs(pairs.first().mean() - mixtures["co"].mean()) < 2


def test_demo_prints_scores_and_writes_a_figure(working_directory):
    result = run_subprocess("demo")
    assert "Simulated" in result.stdout
    assert "test RMSE" in result.stdout
    assert (working_directory / "gasjax-demo.png").read_bytes().startswith(b"\x89PNG")


def test_commands_calibrate_the_real_sixteen_sensor_array(real_mixtures):
    train, test = real_mixtures
    assert (len(train), len(test)) == (193, 131)
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    sensors = ",".join(gj.datasets.SENSORS)
    run_subprocess(
        f"fit train.csv --targets methane,ethylene --sensors {sensors} "
        "--method local-linear -o m.gasjax"
    )
    run_subprocess("predict m.gasjax test.csv -o out.csv")
    gases = ["methane", "ethylene"]
    errors = pd.read_csv("out.csv")[gases].clip(lower=0).to_numpy() - test[gases].to_numpy()
    assert np.all(np.sqrt(np.mean(errors**2, axis=0)) <= [4.0, 0.55])


@pytest.mark.parametrize(("table", "output"), [("~/run.csv", "run.csv"), ("run.csv", "~/run.csv")])
def test_output_never_overwrites_an_input_in_the_home_directory(
    table, output, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    original = (tmp_path / "run.csv").read_bytes()
    run_cli(FIT_COMMAND)
    result = run_cli(f"predict m.gasjax {table} -o {output}")
    assert result.exit_code == 1
    assert "would overwrite an input" in result.stderr
    assert (tmp_path / "run.csv").read_bytes() == original


def test_output_options_expand_the_home_directory(working_directory, monkeypatch):
    home = working_directory / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    run_cli(FIT_COMMAND.replace("-o m.gasjax", "--output=~/m.gasjax"))
    run_cli("predict ~/m.gasjax run.csv --output=~/x.csv")
    assert len(pd.read_csv(home / "x.csv")) == 80


def test_read_only_output_is_refused_before_the_table_is_read(working_directory):
    output_path = working_directory / "m.gasjax"
    output_path.write_text("original")
    output_path.chmod(0o444)
    result = run_cli(FIT_COMMAND.replace("run.csv", "absent.csv"))
    assert result.stderr == "Error: Cannot write m.gasjax: the file is read-only.\n"
    assert (result.exit_code, output_path.read_text()) == (1, "original")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["predict m.gasjax run.csv", FIT_COMMAND, "--help"])
def test_full_disk_on_standard_output_prints_one_line(command):
    run_cli(FIT_COMMAND)
    with Path("/dev/full").open("wb") as full_device:
        result = run_subprocess(command, stdout=full_device, check=False)
    assert result.stderr == "Error: Cannot write to standard output: No space left on device.\n"
    assert result.returncode == 1


@pytest.mark.parametrize(("option", "expected"), [("day", "day"), ("day,clock", ["day", "clock"])])
@pytest.mark.parametrize(
    ("command", "function_name"),
    [(FIT_COMMAND, "calibrate"), ("compare run.csv --targets co --sensors a", "compare")],
)
def test_time_option_passes_one_name_or_a_list_of_two(
    mixtures, command, function_name, option, expected
):
    mixtures.assign(day="2024-06-01", clock="12:00:00").to_csv("run.csv", index=False)
    with mock.patch.object(gj, function_name, side_effect=gj.InputError("stop")) as function:
        run_cli(f"{command} --time {option}")
    assert function.call_args.kwargs["time"] == expected
    assert set(option.split(",")) <= set(function.call_args.args[0])
