"""Atomic file output, and the validation of output paths."""

import contextlib
import os
import signal
import stat
import threading
import types
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gasjax.errors import InputError

TEMPORARY_FILE_PATTERN = ".*.tmp"
# By default these end the process without running `finally` blocks. Windows has no SIGHUP.
TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]

_TEMPORARY_PATHS: set[Path] = set()


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~` or `~user`, which a shell leaves alone in `--output=~/x.csv`."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(
            f"Cannot find the home directory in {path}. For a file name that starts with ~, pass "
            "its absolute path."
        ) from None


def resolve_output_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path without symbolic links, or raise InputError if it is unwritable."""
    try:
        target = expand_home(path).resolve()
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: its directory does not exist.")
        mode = target.stat().st_mode
    except FileNotFoundError:
        return target
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    if not stat.S_ISREG(mode):
        raise InputError(f"Cannot write {path}: it is a directory or a device, not a file.")
    # A rename ignores the permissions of its target, and os.access always succeeds for root.
    if not (mode & stat.S_IWUSR and os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: the file is read-only.")
    return target


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary stream whose contents replace `path` only if the block ends without an error.

    The data goes to a temporary file in the same directory. An exception removes that file, and
    so do SIGTERM and SIGHUP while the main thread is writing.

    Args:
        path: The file to create or replace. A replaced file keeps its permissions.

    Returns:
        A context manager that yields the stream.

    Raises:
        InputError: If `path` is read-only or not a regular file, or if writing fails.
    """
    target = resolve_output_path(path)
    try:
        with _reserve_temporary_path(target.parent) as temporary_path:
            with temporary_path.open("xb") as stream:
                with contextlib.suppress(FileNotFoundError):
                    temporary_path.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary_path.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


@contextlib.contextmanager
def _reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield a unique path, which is deleted after the block or on a termination signal.

    The handlers exist only during the block: Python runs them between bytecodes, so permanent
    ones would delay termination until compiled code returns. An application's own handlers stay.
    """
    path = directory / TEMPORARY_FILE_PATTERN.replace("*", uuid.uuid4().hex)
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [
        number
        for number in TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    try:
        _TEMPORARY_PATHS.add(path)
        for number in handled_signals:
            signal.signal(number, _clean_up_and_terminate)
        yield path
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
        _TEMPORARY_PATHS.discard(path)
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)


def _clean_up_and_terminate(signal_number: int, frame: types.FrameType | None) -> None:
    for path in list(_TEMPORARY_PATHS):
        with contextlib.suppress(OSError):
            path.unlink()
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    os._exit(128 + signal_number)  # process 1 of a container survives the default action
