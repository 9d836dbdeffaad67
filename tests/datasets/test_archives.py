import functools
import hashlib
import http.server
import io
import threading
import zipfile

import pytest

import gasjax as gj
from gasjax.datasets import archives, uci_270, uci_322

DRIFT_ROW = "3;25.0 " + " ".join(f"{n}:1" for n in range(1, 129)) + "\n"
RECORDING = "Time (seconds), CO conc (ppm)\n" + "0.00 " * 18 + "7.25\n"


def build_zip(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in members.items():
            file.writestr(zipfile.ZipInfo(name), content, compression)
    return buffer.getvalue()


def overwrite_byte(content, index, value):
    return content[:index] + bytes([value]) + content[index + 1 :]


DRIFT_ZIP = build_zip({"batch1.dat": DRIFT_ROW, "batch2.dat": DRIFT_ROW})
FIRST_MEMBER_OFFSET = 30 + len("batch1.dat")


@pytest.fixture
def served_path(tmp_path, monkeypatch):
    """The file that a loopback server offers in place of UCI's archives."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
    for module in (uci_270, uci_322):
        monkeypatch.setattr(module, "ARCHIVE", module.ARCHIVE._replace(url_path="uci.zip"))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(archives, "UCI_URL", f"http://127.0.0.1:{server.server_port}/")
        yield tmp_path / "uci.zip"
        server.shutdown()


def test_download_is_verified_and_cached(served_path, monkeypatch):
    served_path.write_bytes(build_zip({"ethylene_CO.txt": RECORDING}))
    with pytest.raises(gj.InputError, match="SHA256"):
        gj.datasets.dynamic_mixtures("CO")
    digest = hashlib.sha256(served_path.read_bytes()).hexdigest()
    monkeypatch.setattr(uci_322, "ARCHIVE", uci_322.ARCHIVE._replace(sha256=digest))
    downloaded = gj.datasets.dynamic_mixtures("CO")
    served_path.unlink()
    assert downloaded["s16"].tolist() == [7.25]
    assert gj.datasets.dynamic_mixtures("CO").equals(downloaded)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"<html>Down for maintenance</html>", id="html"),
        pytest.param(DRIFT_ZIP[:-40], id="truncated"),
        pytest.param(overwrite_byte(DRIFT_ZIP, FIRST_MEMBER_OFFSET, 255), id="corrupt-member"),
        pytest.param(build_zip({"README": ""}), id="other-archive"),
        pytest.param(build_zip({"batch1.dat": "1 2 3"}), id="other-content"),
    ],
)
def test_invalid_download_is_not_cached(served_path, content):
    served_path.write_bytes(content)
    with pytest.raises(gj.InputError, match=r"is not the drift data: .* download was deleted"):
        gj.datasets.sensor_drift()
    served_path.write_bytes(DRIFT_ZIP)
    assert gj.datasets.sensor_drift()["batch"].tolist() == [1, 2]
    served_path.unlink()
    assert gj.datasets.sensor_drift()["batch"].tolist() == [1, 2]


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_corrupt_local_archive_is_refused_and_kept(tmp_path, compression):
    content, path = build_zip({"batch1.dat": DRIFT_ROW}, compression), tmp_path / "a.zip"
    path.write_bytes(overwrite_byte(content, FIRST_MEMBER_OFFSET + 4, 255))
    with pytest.raises(gj.InputError, match=r"a\.zip.*: (?!None)"):
        gj.datasets.sensor_drift(path)
    assert path.exists()


def test_no_corrupt_byte_loses_or_changes_a_member(tmp_path):
    members, path = {"batch1.dat": b"1" * 50, "batch2.dat": b"2" * 50}, tmp_path / "a.zip"
    content, refused_count = build_zip(members), 0
    for index, value in enumerate(content):
        path.write_bytes(overwrite_byte(content, index, value ^ 0x41))
        try:
            with archives.open_dataset(path, uci_270.ARCHIVE, "batch*.dat", "the data") as streams:
                actual = {name: stream.read() for name, stream in streams.items()}
        except gj.InputError:
            refused_count += 1
        else:
            assert actual == members, f"index={index}"
    assert refused_count > len(content) / 3
