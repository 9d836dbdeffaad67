"""The files of a UCI data set, from a local copy or from its zip archive in the user's cache."""

import contextlib
import fnmatch
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from gasjax.errors import InputError

UCI_URL = "https://archive.ics.uci.edu/static/public/"
DIRECTORY_ENTRY_SIGNATURE = b"PK\x01\x02"
# Parsers raise ValueError. For a corrupt archive, zipfile raises any of the others: RuntimeError
# if the damage sets the flag for encryption or selects an unknown compression method.
CONTENT_ERRORS = (
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
)

type OptionalPath = str | os.PathLike[str] | None
type Streams = dict[str, IO[bytes]]


class UciArchive(NamedTuple):
    """A zip archive. `url_path` is relative to `UCI_URL`, and starts with the data set's number."""

    url_path: str
    sha256: str | None = None


@contextlib.contextmanager
def open_dataset(
    path: OptionalPath, archive: UciArchive, pattern: str, description: str
) -> Iterator[Streams]:
    """Yield the files that match `pattern`, by name, from `path` or else from the download.

    A `ValueError` in the body means that the content is not `description`. A download that cannot
    be read is deleted from the cache, unless its checksum has shown that it is intact.
    """
    source = _download_archive(archive) if path is None else Path(path).expanduser()
    try:
        with contextlib.ExitStack() as stack:
            if not (streams := _open_streams(source, pattern, stack)):
                raise ValueError(f"it has no {pattern}")
            yield streams
    except (OSError, *CONTENT_ERRORS) as error:
        if isinstance(error, OSError):
            message = f"Cannot read {source}: {error.strerror or error}."
        else:
            message = f"{source} is not {description}: {str(error).strip() or 'it is truncated'}."
        if path is None and archive.sha256 is None:
            with contextlib.suppress(OSError):
                source.unlink()
                message += " The download was deleted. Try again, or give a local copy as path."
        raise InputError(message) from error


def _download_archive(archive: UciArchive) -> Path:
    import pooch  # in a notebook, the import prints a warning about progress bars

    url, filename = UCI_URL + archive.url_path, f"uci-{archive.url_path.split('/')[0]}.zip"
    checksum = archive.sha256 and f"sha256:{archive.sha256}"
    try:
        return Path(pooch.retrieve(url, checksum, filename, pooch.os_cache("gasjax")))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot download {url} ({error}). Give a local copy as path.") from error


def _open_streams(source: Path, pattern: str, stack: contextlib.ExitStack) -> Streams:
    if source.suffix.lower() != ".zip":
        paths = source.glob(pattern) if source.is_dir() else [source]
        return {path.name: stack.enter_context(path.open("rb")) for path in paths}
    zip_file, streams = stack.enter_context(zipfile.ZipFile(source)), {}
    for member in zip_file.infolist():
        # With a corrupt comment length, zipfile reads the following entries as this one's comment.
        if member.comment.startswith(DIRECTORY_ENTRY_SIGNATURE):
            raise ValueError("its list of members is corrupt")
        if fnmatch.fnmatch(name := Path(member.filename).name, pattern):
            streams[name] = stack.enter_context(zip_file.open(member))
        else:
            # Opening compares the two copies of the name, so a corrupt one cannot hide a file.
            with contextlib.suppress(RuntimeError):
                zip_file.open(member).close()
    return streams
