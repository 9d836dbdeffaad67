"""A bounded per-user store of compiled programs. Any failure is a cache miss."""

import contextlib
import hashlib
import os
import pickle
import uuid
from pathlib import Path
from typing import Any

MAX_BYTES = 2**28
DIRECTORY_VARIABLE = "GASJAX_CACHE_DIR"
_DIGEST_BYTES = hashlib.sha256().digest_size


def get_directory() -> Path | None:
    """The cache directory, or None if it is disabled or another user could write to it.

    Loading a program runs code, so a shared directory is never used.
    """
    if (name := os.environ.get(DIRECTORY_VARIABLE)) == "":
        return None
    try:
        import platformdirs

        root = Path(name).expanduser() if name else platformdirs.user_cache_path("gasjax")
        (directory := root / "programs").mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except (OSError, RuntimeError):  # read-only, or no home directory
        return None
    is_shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    return None if is_shared else directory


def read_entry(key: str) -> Any:
    """The stored value, or None if it is absent or damaged."""
    if (directory := get_directory()) is None:
        return None
    try:
        content = (directory / key).read_bytes()
        digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if digest != _compute_digest(key, payload):
            return None
        with contextlib.suppress(OSError):
            os.utime(directory / key)  # eviction removes the least recently used
        return pickle.loads(payload)
    except Exception:
        return None


def write_entry(key: str, value: Any) -> None:
    if (directory := get_directory()) is None:
        return
    temporary = directory / f"{uuid.uuid4().hex}.tmp"
    with contextlib.suppress(OSError):
        payload = pickle.dumps(value)
        try:
            temporary.write_bytes(_compute_digest(key, payload) + payload)
            temporary.replace(directory / key)
        finally:
            temporary.unlink(missing_ok=True)
        _evict_entries(directory)


def _compute_digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _evict_entries(directory: Path) -> None:
    with os.scandir(directory) as entries:
        files = [(entry.stat(), entry.path) for entry in entries]
    total_bytes = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total_bytes += status.st_size
        if total_bytes > MAX_BYTES:
            Path(path).unlink(missing_ok=True)
