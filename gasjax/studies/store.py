"""A study on disk: the manifest `study.json`, and an NPZ file for each finished chunk."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd

from gasjax.errors import InputError
from gasjax.files import TEMPORARY_FILE_PATTERN, atomic_write, expand_home
from gasjax.studies.columns import decode_column, encode_column
from gasjax.studies.grid import RunIndices
from gasjax.studies.manifest import StudyManifest
from gasjax.studies.migrations import migrate_manifest, read_format_1_columns

FORMAT = "gasjax-study"
VERSION = 2


class StudyStore:
    def __init__(self, directory: str | os.PathLike[str]):
        self.directory = expand_home(directory)
        self.manifest_path = self.directory / "study.json"
        self._chunk_directory = self.directory / "chunks"

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other studies, which would compute and store the same runs."""
        lock = filelock.FileLock(self.directory / ".lock", timeout=0)
        with contextlib.ExitStack() as stack:
            try:
                self._chunk_directory.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock)
                for path in self._chunk_directory.glob(TEMPORARY_FILE_PATTERN):
                    path.unlink()  # left by a process that was killed while writing
            except filelock.Timeout:
                raise InputError(f"Another study is running in {self.directory}.") from None
            except OSError as error:
                raise InputError(f"Cannot write in {self.directory}: {error.strerror}.") from error
            yield

    def list_chunk_paths(self) -> list[Path]:
        return sorted(self._chunk_directory.glob("[0-9]*.npz"))

    def read_manifest(self) -> StudyManifest:
        with _report_read_errors(self.manifest_path, "is not the manifest of a gasjax study"):
            document = json.loads(self.manifest_path.read_bytes())
            if document["format"] != FORMAT:
                raise ValueError(f"format={document['format']!r}")
            if document["version"] == 1:
                document = migrate_manifest(document)
            elif document["version"] != VERSION:
                raise InputError(
                    f"{self.directory} has format version {document['version']}, and this gasjax "
                    f"reads versions up to {VERSION}. Upgrade gasjax."
                )
            return StudyManifest.from_json(document)

    def write_manifest(self, manifest: StudyManifest) -> None:
        document = {"format": FORMAT, "version": VERSION} | manifest.to_json()
        with atomic_write(self.manifest_path) as stream:
            stream.write(json.dumps(document, indent=1).encode())

    def write_chunk(self, manifest: StudyManifest, runs: RunIndices, table: pd.DataFrame) -> None:
        """Store a table that is indexed by run, in the current layout of `manifest`."""
        layout_index = len(manifest.layouts) - 1
        arrays: dict[str, Any] = {"runs": runs, "run_of_row": table.index.to_numpy()}
        columns = [
            {"name": name} | encode_column(column, f"column{index}", arrays)
            for index, (name, column) in enumerate(table.items())
        ]
        arrays["schema"] = np.array(json.dumps({"layout": layout_index, "columns": columns}))
        with atomic_write(self._chunk_directory / f"{runs[0]:09d}-{layout_index}.npz") as stream:
            np.savez(stream, allow_pickle=False, **arrays)

    def read_chunks(self, manifest: StudyManifest) -> list[tuple[RunIndices, pd.DataFrame]]:
        """Return the runs and the table of each chunk, in the current layout of `manifest`."""
        is_complete, chunks = np.zeros(manifest.run_count, bool), []
        for path in self.list_chunk_paths():
            problem = "is damaged. Delete it, and the study computes its runs again"
            with _report_read_errors(path, problem):
                runs, table = manifest.renumber_chunk(*_read_chunk(path))
                if is_complete[runs].any():
                    raise InputError(f"{path} repeats the runs of another file. Delete it.")
                is_complete[runs] = True
            chunks.append((runs, table))
        return chunks


def _read_chunk(path: Path) -> tuple[int, RunIndices, pd.DataFrame]:
    """Return the layout index, runs and table. A resumed study may mix both chunk formats."""
    with np.load(path, allow_pickle=False) as archive:
        if "schema" in archive:
            schema = json.loads(archive["schema"].item())
            layout_index = schema["layout"]
            columns = {
                column["name"]: decode_column(column, f"column{index}", archive)
                for index, column in enumerate(schema["columns"])
            }
        else:
            layout_index, columns = 0, read_format_1_columns(archive)
        return layout_index, archive["runs"], pd.DataFrame(columns, archive["run_of_row"])


@contextlib.contextmanager
def _report_read_errors(path: Path, problem: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        raise InputError(f"{path} {problem}.") from error
