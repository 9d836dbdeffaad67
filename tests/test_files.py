import signal
import subprocess
import sys

import pytest

import gasjax as gj


def test_read_only_file_is_not_replaced(tmp_path, mixtures):
    path, link = tmp_path / "m.gasjax", tmp_path / "link.gasjax"
    path.write_text("original")
    path.chmod(0o444)
    link.symlink_to(path)
    with pytest.raises(gj.InputError, match="read-only"):
        gj.calibrate(mixtures, "co", "a", method="linear").save(path)
    with pytest.raises(gj.InputError, match="read-only"), gj.atomic_write(link):
        pass
    assert path.read_text() == "original"
    assert sorted(tmp_path.iterdir()) == [link, path]


def test_private_file_stays_private_during_and_after_the_write(tmp_path):
    path = tmp_path / "private"
    path.touch(0o600)
    handler = signal.getsignal(signal.SIGTERM)
    with gj.atomic_write(path) as stream:
        stream.write(b"new")
        assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0o600, 0o600]
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.parametrize(
    ("signal_name", "handler", "expected_code"),
    [
        ("SIGTERM", "signal.SIG_DFL", -15),
        ("SIGHUP", "signal.SIG_DFL", -1),
        ("SIGTERM", "lambda *arguments: sys.exit(7)", 7),
    ],
)
def test_termination_leaves_no_temporary_file(tmp_path, signal_name, handler, expected_code):
    path = tmp_path / "output"
    path.write_text("original")
    program = f"""
import signal, sys
from gasjax.files import atomic_write
signal.signal(signal.{signal_name}, {handler})
with atomic_write(sys.argv[1]) as stream, atomic_write(sys.argv[1] + "2"):
    stream.write(b"partial")
    signal.raise_signal(signal.{signal_name})
"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == expected_code
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "original")
