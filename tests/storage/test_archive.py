"""The archive: user classes, damaged files and interrupted saves."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gasjax as gj
from gasjax.storage import archive

FIXTURES = Path(__file__).parents[1] / "fixtures"


def define_root_law(power):
    class Root(gj.AbstractLaw):
        baseline: float = gj.param(0.0, linear=True)
        gain: float = gj.param(1.0, linear=True)

        def response(self, c, conditions):
            return self.baseline + self.gain * (5 + c[0]) ** power

    return Root


@pytest.fixture
def model_path(tmp_path):
    path = tmp_path / "model.gasjax"
    path.write_bytes((FIXTURES / "v1" / "linear.gasjax").read_bytes())
    return path


def edit_members(path, suffix, change, update_checksums=True):
    with zipfile.ZipFile(path) as file:
        members = {member: file.read(member) for member in file.namelist()}
    checksums = members.pop(archive.CHECKSUM)
    members = {
        member: change(content) if member.endswith(suffix) else content
        for member, content in members.items()
    }
    members[archive.CHECKSUM] = (
        archive.compute_checksums(members) if update_checksums else checksums
    )
    with zipfile.ZipFile(path, "w") as file:
        for member, content in members.items():
            file.writestr(member, content)


def test_user_law_must_be_listed_in_types_and_unchanged(mixtures, tmp_path):
    law, path = define_root_law(0.5), tmp_path / "own.gasjax"
    model = gj.calibrate(mixtures, "co", "a", method=gj.Invert(law()))
    model.save(path)
    assert gj.load(path, types=[law]).predict(mixtures).equals(model.predict(mixtures))
    with pytest.raises(gj.InputError, match=r"types=\[Root\]"):
        gj.load(path)
    with pytest.raises(gj.InputError, match="Root has changed"):
        gj.load(path, types=[define_root_law(0.6)])


def test_truncated_or_corrupted_file_never_gives_wrong_predictions(model_path):
    original, readings = model_path.read_bytes(), pd.read_csv(FIXTURES / "v1" / "readings.csv")
    expected = gj.load(model_path).predict(readings)
    for length in (0, 10, len(original) // 2, len(original) - 5):
        model_path.write_bytes(original[:length])
        with pytest.raises(gj.InputError, match="damaged"):
            gj.load(model_path)
    for position in np.random.default_rng(0).integers(0, len(original), 100):
        model_path.write_bytes(
            original[:position] + bytes([original[position] ^ 0x55]) + original[position + 1 :]
        )
        try:
            model = gj.load(model_path)
        except gj.InputError:
            continue
        assert model.predict(readings).equals(expected)  # the byte was unused zip metadata


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("json", lambda text: text.replace(b'"version": 1', b'"version": 99'), "Upgrade gasjax"),
        ("json", lambda text: text.replace(b"gasjax.LinearLaw", b"os.system"), "your own class"),
        ("json", lambda text: text.replace(b'"slope"', b'"tilt"'), "other fields"),
        ("json", lambda text: b"[]", "damaged"),
        (
            "intercept.npy",
            lambda content: content[:-8] + np.float64(3).tobytes(),
            "no longer gives",
        ),
        ("intercept.npy", lambda content: content.replace(b"'<f8'", b"'|O' "), "damaged"),
    ],
)
def test_invalid_contents_are_rejected(model_path, member, change, message):
    edit_members(model_path, member, change)
    with pytest.raises(gj.InputError, match=message):
        gj.load(model_path)


def test_checksum_detects_an_edit_that_changes_no_estimate(model_path):
    edit_members(
        model_path, "json", lambda text: text.replace(b'"a"', b'"z"'), update_checksums=False
    )
    with pytest.raises(gj.InputError, match="was edited"):
        gj.load(model_path)


def test_oversized_file_is_rejected_before_it_is_read(model_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(gj.InputError, match="larger than"):
        gj.load(model_path)
    with model_path.open("wb") as sparse:
        sparse.truncate(2**26)
    with pytest.raises(gj.InputError, match="larger than"):
        gj.load(model_path)


def test_killed_save_preserves_the_existing_file(model_path):
    original = model_path.read_bytes()
    program = (
        "import os, signal, sys, zipfile; from gasjax.storage import archive;"
        "zipfile.ZipFile.close = lambda _: os.kill(os.getpid(), signal.SIGKILL);"
        "archive.write_archive(sys.argv[1], {'text': 'x' * 10**6})"
    )
    assert subprocess.run([sys.executable, "-c", program, model_path]).returncode == -9
    assert model_path.read_bytes() == original


def test_failed_save_preserves_the_existing_file(model_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    model, original = gj.load(model_path), model_path.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "writestr", raise_disk_full)
    with pytest.raises(gj.InputError, match="No space left"):
        model.save(model_path)
    assert model_path.read_bytes() == original
    assert list(model_path.parent.iterdir()) == [model_path]
