"""Track the files that a study's function reads, to detect when its results are stale."""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import os
import stat
import sys
import time
import types
import zoneinfo
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import jax
import platformdirs

from gasjax.studies.fingerprint import LIBRARY_DIRECTORIES

AUDIT_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "os.rename"})
# A file that is opened with any of these flags is an output. O_RDWR alone may be an input.
OUTPUT_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL
SYSTEM_DIRECTORIES = ("/proc", "/sys", "/etc", "/usr/share")
# These modules read source code, package metadata and compilation caches.
IGNORED_READERS = (
    "importlib._bootstrap",
    "importlib.metadata",
    "_frozen_importlib",
    "linecache",
    "gasjax.runtime",
    "jax._src.lru_cache",
)


@dataclasses.dataclass(eq=False)
class InputFiles:
    """The SHA-256 of each file that was read, and the entries of each directory that was listed.

    Paths stay as the function gave them, so a project with relative paths can be moved.
    `outputs` are paths that it wrote, which are no inputs. `modified` are files that were seen
    with two different hashes.
    """

    files: dict[str, str] = dataclasses.field(default_factory=dict)
    directories: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    outputs: set[str] = dataclasses.field(default_factory=set)
    modified: set[str] = dataclasses.field(default_factory=set)

    def add_file(self, path: str, digest: str) -> None:
        if self.files.setdefault(path, digest) != digest:
            self.modified.add(path)

    def merge(self, other: Self) -> None:
        self.outputs |= other.outputs
        self.modified |= other.modified
        for path, digest in other.files.items():
            self.add_file(path, digest)
        self.modified -= self.outputs
        self.files = {
            path: digest for path, digest in self.files.items() if path not in self.outputs
        }
        output_directories = {str(Path(path).parent) for path in self.outputs}
        self.directories = {
            path: entries
            for path, entries in (other.directories | self.directories).items()
            if path not in output_directories
        }

    def to_json(self) -> dict[str, Any]:
        return {"files": dict(self.files), "directories": dict(self.directories)}

    def find_changed_path(self) -> str | None:
        """Return the first input that is now different or missing, or None."""
        for path, digest in self.files.items():
            if _hash_file(path) != digest:
                return path
        for path, entries in self.directories.items():
            # A function that reads the CSV files of a directory ignores a new PNG file there.
            suffixes = {
                Path(Path(file).relative_to(path).parts[0]).suffix
                for file in self.files
                if Path(file).is_relative_to(path)
            }
            changed_entries = set(entries) ^ set(_list_directory(path))
            if any(not suffixes or Path(name).suffix in suffixes for name in changed_entries):
                return path
        return None


class InputRecorder:
    """Record the files that the current thread opens or lists, through Python's audit events.

    A file that was modified during the recording is a result of the function, perhaps through a
    subprocess or a C library, and is not recorded. `hash_cache` maps file metadata to hashes.
    """

    def __init__(self, hash_cache: dict[tuple, str | None]):
        self._inputs, self._hash_cache = InputFiles(), hash_cache
        self._creation_time = self._call_start_time = time.time_ns()

    @contextlib.contextmanager
    def record_call(self) -> Iterator[None]:
        _install_audit_hook()
        self._call_start_time = time.time_ns()
        token = _ACTIVE_RECORDER.set(self)
        try:
            yield
        finally:
            _ACTIVE_RECORDER.reset(token)

    def collect_inputs(self, referenced_paths: Iterable[str]) -> InputFiles:
        """Return the recorded inputs that still exist, and the files among `referenced_paths`.

        C libraries such as HDF5 raise no audit event, so a referenced file counts as read.
        """
        for path in referenced_paths:
            with contextlib.suppress(OSError, ValueError, RuntimeError):  # not a path
                expanded_path = Path(path).expanduser()
                if expanded_path.stat().st_size and not _is_ignored_path(expanded_path):
                    self._record_file(expanded_path, self._creation_time)
        recorded, inputs = self._inputs, InputFiles()
        for paths in (recorded.files, recorded.directories):
            for path in [path for path in paths if not Path(path).exists()]:
                del paths[path]
                recorded.modified.discard(path)
        inputs.merge(recorded)
        return inputs

    def handle_event(self, event: str, arguments: tuple, frame: types.FrameType | None) -> None:
        argument = arguments[1] if event == "os.rename" else arguments[0]
        if isinstance(argument, int) or _is_ignored_reader(frame):  # an int is a file descriptor
            return
        path = Path(os.fsdecode(argument or "."))
        if _is_ignored_path(path):
            return
        if event == "os.rename" or (event == "open" and arguments[2] & OUTPUT_FLAGS):
            self._inputs.outputs.add(str(path))
        elif event == "open":
            self._record_file(path, self._call_start_time)
        elif str(path) not in self._inputs.directories:
            self._inputs.directories[str(path)] = _list_directory(path)

    def _record_file(self, path: Path, start_time: int) -> None:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or start_time <= status.st_ctime_ns <= time.time_ns():
            return
        key = path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if key not in self._hash_cache:
            self._hash_cache[key] = _hash_file(path)
        if digest := self._hash_cache[key]:
            self._inputs.add_file(str(path), digest)


_ACTIVE_RECORDER = contextvars.ContextVar[InputRecorder | None]("input_recorder", default=None)


@functools.cache
def _install_audit_hook() -> None:
    sys.addaudithook(_dispatch_audit_event)


def _dispatch_audit_event(event: str, arguments: tuple) -> None:
    if event in AUDIT_EVENTS and (recorder := _ACTIVE_RECORDER.get()):
        token = _ACTIVE_RECORDER.set(None)  # the recorder opens files too
        try:
            # The audited call reports a missing file or an invalid path itself.
            with contextlib.suppress(OSError, ValueError):
                recorder.handle_event(event, arguments, sys._getframe(1))
        finally:
            _ACTIVE_RECORDER.reset(token)


def _is_ignored_reader(frame: types.FrameType | None) -> bool:
    """Check the stack up to the innermost frame outside the standard library."""
    while frame is not None:
        module_name = frame.f_globals.get("__name__") or ""
        if module_name.startswith(IGNORED_READERS):
            return True
        if module_name.partition(".")[0] not in sys.stdlib_module_names:
            break
        frame = frame.f_back
    return False


def _is_ignored_path(path: Path) -> bool:
    directories: tuple[str | Path | None, ...] = (
        *SYSTEM_DIRECTORIES,
        *LIBRARY_DIRECTORIES,
        *zoneinfo.TZPATH,
        Path(__file__).parents[1],
        platformdirs.user_cache_path("gasjax"),
        platformdirs.user_cache_path("matplotlib"),
        jax.config.values["jax_compilation_cache_dir"],
    )
    prefixes = tuple(
        f"{Path(directory).absolute()}{os.sep}" for directory in directories if directory
    )
    return f"{path.absolute()}{os.sep}".startswith(prefixes)


def _hash_file(path: str | Path) -> str | None:
    try:
        with Path(path).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return None


def _list_directory(path: str | Path) -> list[str]:
    try:
        names = (entry.name for entry in Path(path).iterdir())
        return sorted(name for name in names if not name.startswith((".", "__pycache__")))
    except OSError:
        return []
