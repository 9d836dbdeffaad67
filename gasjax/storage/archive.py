"""The model file: a zip of a JSON manifest and named arrays. Reading it runs no code."""

import contextlib
import hashlib
import io
import json
import os
import urllib.parse
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from gasjax.errors import InputError
from gasjax.files import atomic_write
from gasjax.storage.migrations import VERSION, Contents, migrate_contents
from gasjax.storage.nodes import Node, build_modules, build_node

FORMAT = "gasjax-model"
MANIFEST, CHECKSUM = "manifest.json", "SHA256SUMS"
MAX_BYTES = 2**31
MAX_MANIFEST_BYTES = 2**24


def write_archive(path: str | os.PathLike[str], contents: Contents) -> None:
    members: dict[str, bytes] = {}
    manifest = {"format": FORMAT, "version": VERSION, "contents": _encode(contents, "", members)}
    members = {MANIFEST: json.dumps(manifest, indent=1).encode()} | members
    members[CHECKSUM] = compute_checksums(members)
    _check_size("The model", sum(map(len, members.values())), len(members[MANIFEST]))
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as file:
        for name, member in members.items():
            file.writestr(zipfile.ZipInfo(name), member)


def read_archive(path: str | os.PathLike[str], user_types: Iterable[type]) -> Contents:
    """The contents in the current format, whichever released format the file has."""
    source = Path(path).expanduser()
    _check_size(str(path), source.stat().st_size - 2 * MAX_MANIFEST_BYTES, 0)
    with zipfile.ZipFile(source) as file:
        unpacked_bytes = sum(member.file_size for member in file.infolist())
        _check_size(str(path), unpacked_bytes, file.getinfo(MANIFEST).file_size)
        manifest = json.loads(file.read(MANIFEST))
        if manifest["format"] != FORMAT:
            raise ValueError(f"format={manifest['format']!r}")
        if (version := manifest["version"]) not in range(1, VERSION + 1):
            raise InputError(
                f"{path} has format version {version}, and this gasjax reads versions 1 to "
                f"{VERSION}. Upgrade gasjax."
            )
        members = {name: file.read(name) for name in file.namelist()}
    if members.pop(CHECKSUM) != compute_checksums(members):
        raise InputError(f"{path} was edited or damaged after it was saved: its checksums differ.")
    contents = migrate_contents(_decode(manifest["contents"], members), version)
    return build_modules(contents, user_types)


def compute_checksums(members: dict[str, bytes]) -> bytes:
    """The SHA-256 of each member, as `sha256sum` lists them. This is no signature."""
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    return "".join(lines).encode()


@contextlib.contextmanager
def translate_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert any exception that a damaged file causes to an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        detail = (str(error).splitlines() or [type(error).__name__])[0][:200]
        raise InputError(f"{path} is damaged, or not a gasjax model file ({detail}).") from error


def _check_size(subject: str, byte_count: int, manifest_byte_count: int) -> None:
    if byte_count > MAX_BYTES or manifest_byte_count > MAX_MANIFEST_BYTES:
        raise InputError(
            f"{subject} is larger than a model file may be: {MAX_BYTES >> 30} GiB, with a "
            f"manifest of {MAX_MANIFEST_BYTES >> 20} MiB."
        )


def _encode(value: Any, prefix: str, members: dict[str, bytes]) -> Any:
    """The JSON form of `value`. Each array is added to `members`, named by its path in the tree."""

    def encode_items(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        return {key: _encode(item, f"{prefix}{_escape_key(key)}.", members) for key, item in items}

    match value:
        case np.ndarray() | np.generic() | jax.Array():
            array = np.asarray(value)
            # NPY needs pickle for objects, and stores an extension dtype (bfloat16) as raw bytes.
            if array.dtype.hasobject or array.dtype.isbuiltin == 2:
                raise InputError(f"Cannot save {prefix[:-1]}, an array of dtype={array.dtype}.")
            np.lib.format.write_array(buffer := io.BytesIO(), array, allow_pickle=False)
            members[f"{prefix}npy"] = buffer.getvalue()
            return {"array": f"{prefix}npy"}
        case eqx.Module():
            node = build_node(value)
            return {"type": node.tag, "fields": encode_items(node.fields.items())}
        case dict() if all(isinstance(key, str) for key in value):
            return {"dict": encode_items(value.items())}
        case tuple() | list():
            kind = "tuple" if isinstance(value, tuple) else "list"
            return {kind: list(encode_items(enumerate(value)).values())}
        case None | bool() | int() | float() | str():
            return value
    raise InputError(
        f"Cannot save {prefix[:-1]}, which is a {type(value).__name__}. A model file holds only "
        "arrays, numbers, text and modules of those."
    )


def _escape_key(key: str | int) -> str:
    """Percent-encode `key` and its dots, so that each path gives a unique, flat member name."""
    return urllib.parse.quote(str(key), safe="").replace(".", "%2E")


def _decode(value: Any, members: dict[str, bytes]) -> Any:
    def decode_items(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(item, members) for key, item in items.items()}

    match value:
        case {"array": name}:
            return np.lib.format.read_array(io.BytesIO(members.pop(name)), allow_pickle=False)
        case {"dict": items}:
            return decode_items(items)
        case {"tuple": items}:
            return tuple(_decode(item, members) for item in items)
        case {"list": items}:
            return [_decode(item, members) for item in items]
        case dict():
            return Node(value["type"], decode_items(value["fields"]))
    return value
