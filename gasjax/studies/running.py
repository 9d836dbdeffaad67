"""The public functions that run a study and load a stored one."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gasjax.errors import InputError, check_choice, check_count, check_seed
from gasjax.runtime.precision import Precision
from gasjax.runtime.progress import DELAY_SECONDS, create_bar
from gasjax.studies.cluster import open_cluster_pool
from gasjax.studies.fingerprint import compute_fingerprint
from gasjax.studies.grid import RunIndices, StudyGrid
from gasjax.studies.manifest import SettingsMismatchError, StudyManifest, extend_manifest
from gasjax.studies.records import concatenate_tables
from gasjax.studies.runner import StudyChunk
from gasjax.studies.schedule import compute_chunks, open_local_pool
from gasjax.studies.store import StudyStore
from gasjax.studies.task import StudyTask

RESTART_ADVICE = "Pass another folder, or delete this one to start again."

type ChunkTables = list[tuple[RunIndices, pd.DataFrame]]


def study(
    function: Callable[..., Any],
    repeats: int = 1,
    grid: Mapping[str, Any] | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    seed: int = 0,
    folder: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    jit: bool = True,
    precision: Precision = "float64",
    memory: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Call `function(key, **parameters, **fixed)` for each repeat of each point of `grid`.

    Args:
        function: Returns a number, a dict whose values broadcast into rows, or a list of such
            dicts; with `jit=False`, also a DataFrame. If it has a parameter named `repeat`, it
            gets the repeat's index.
        repeats: The number of runs at each grid point.
        grid: For each parameter, its values or a mapping from labels to values. Floats share one
            compiled program. Any other value compiles its own, so it may set a shape or a branch.
        fixed: Keyword arguments that are the same in every run.
        seed: Repeat i gets the key `fold_in(key(seed), i)` at every grid point.
        folder: The directory that stores finished chunks. A later call computes only the missing
            runs, and may add repeats and grid values.
        scheduler: A Dask client, cluster or address. By default the study runs in this process.
        jit: Whether to compile `function`. Pass False if JAX cannot trace it, as when it calls
            `calibrate`.
        precision: "float64" or "float32".
        memory: The working memory of compiled code on each device, in bytes. By default, half of
            the device's memory and at most 1 GiB for each CPU core.
        progress: Whether to show a progress bar on standard error.

    Returns:
        A table with a column for each grid parameter, `repeat`, and the results. Its `attrs` hold
        the `settings`, the number of `runs` and the `environments` that computed them.

    Raises:
        InputError: If an argument or a result is invalid; if a compiled function draws from NumPy
            or `random`; or if `folder` holds results of other settings, code or input files.
    """
    check_seed(seed)
    check_choice("precision", precision, ("float64", "float32"))
    if memory is not None:
        check_count("memory", memory)
    for name, value in (("grid", grid), ("fixed", fixed)):
        if not isinstance(value, Mapping | None):
            raise InputError(
                f'{name} must map names to values, as in grid={{"snr": [4.0, 8.0]}}; it is a '
                f"{type(value).__name__}."
            )
    study_grid = StudyGrid(grid or {}, repeats)
    options = {"seed": seed, "precision": precision, "jit": bool(jit), "memory": memory}
    store = None if folder is None else StudyStore(folder)
    # Creating the task resolves lazy imports, and format 1 hashed them unresolved.
    is_format_1 = store and store.list_chunk_paths() and store.read_manifest().axes is None
    format_1_fingerprint = compute_fingerprint(function, False) if is_format_1 else None
    task = StudyTask.create(function, study_grid, fixed or {}, **options)

    with contextlib.ExitStack() as stack:
        if store:
            stack.enter_context(store.acquire_lock())
        manifest, chunks = _resume_study(store, task, format_1_fingerprint)
        is_pending = np.ones(study_grid.run_count, bool)
        for runs, _ in chunks:
            is_pending[runs] = False
        has_inputs = bool(manifest.inputs.files or manifest.inputs.directories)
        if is_pending.any() or has_inputs:
            pool = stack.enter_context(
                open_local_pool(task) if scheduler is None else open_cluster_pool(task, scheduler)
            )
        if has_inputs and (path := pool.find_changed_input(manifest.inputs)):
            raise InputError(
                f"{folder} holds results computed from {path}, which has changed or is missing. "
                + RESTART_ADVICE
            )
        # A finished study is rewritten only if its grid has changed.
        if store and (is_pending.any() or store.read_manifest().layouts != manifest.layouts):
            store.write_manifest(manifest)
        if is_pending.any():
            completed_count = int(np.sum(~is_pending))
            bar = stack.enter_context(_create_progress_bar(manifest, completed_count, progress))
            groups = (runs[is_pending[runs]] for runs in study_grid.list_groups())
            for chunk in compute_chunks(groups, pool):
                _record_chunk(chunk, manifest, store)
                chunks.append((chunk.runs, chunk.table))
                bar.update(len(chunk.runs))
    return _assemble_table(chunks, manifest)


def load_study(folder: str | os.PathLike[str], partial: bool = False) -> pd.DataFrame:
    """Load the table of a stored study.

    Args:
        folder: The directory that was passed to `study`.
        partial: Whether to return the finished runs of an unfinished study.

    Returns:
        The table that `study` returns, with the same `attrs`.

    Raises:
        InputError: If the study is unreadable, or is unfinished and `partial` is False.
    """
    store = StudyStore(folder)
    manifest = store.read_manifest()
    chunks = store.read_chunks(manifest)
    completed_count = sum(len(runs) for runs, _ in chunks)
    if completed_count < manifest.run_count and not partial:
        raise InputError(
            f"The study in {folder} has finished {completed_count:,} of {manifest.run_count:,} "
            "runs. Run it again to resume, or pass partial=True."
        )
    return _assemble_table(chunks, manifest)


def _resume_study(
    store: StudyStore | None, task: StudyTask, format_1_fingerprint: str | None
) -> tuple[StudyManifest, ChunkTables]:
    """Return the manifest of `task` and the stored chunks, renumbered for its grid."""
    if store is None or not store.list_chunk_paths():
        if store and store.manifest_path.exists():
            store.read_manifest()  # refuses to overwrite a study.json of another program
        return StudyManifest.from_task(task), []
    stored = store.read_manifest()
    if stored.settings["code"] == format_1_fingerprint:
        stored.settings["code"] = task.function_fingerprint
    chunks = store.read_chunks(stored)
    try:
        manifest = extend_manifest(stored, np.concatenate([runs for runs, _ in chunks]), task)
    except SettingsMismatchError as difference:
        raise InputError(
            f"{store.directory} holds a study with {difference}. {RESTART_ADVICE}"
        ) from None
    layout_index = len(stored.layouts) - 1
    return manifest, [manifest.renumber_chunk(layout_index, *chunk) for chunk in chunks]


def _record_chunk(chunk: StudyChunk, manifest: StudyManifest, store: StudyStore | None) -> None:
    """Update `manifest` in place, and store it before the chunk that depends on it."""
    is_new_environment = chunk.environment not in manifest.environments
    if is_new_environment:
        manifest.environments.append(chunk.environment)
    if store is None:
        return
    previous_inputs = manifest.inputs.to_json()
    manifest.inputs.merge(chunk.inputs)
    if manifest.inputs.modified:
        raise InputError(
            f"The input file {min(manifest.inputs.modified)} changed while the study in "
            f"{store.directory} was running. {RESTART_ADVICE}"
        )
    if is_new_environment or manifest.inputs.to_json() != previous_inputs:
        store.write_manifest(manifest)
    store.write_chunk(manifest, chunk.runs, chunk.table)


def _assemble_table(chunks: ChunkTables, manifest: StudyManifest) -> pd.DataFrame:
    tables = [table for _, table in sorted(chunks, key=lambda chunk: chunk[0].min())]
    table = concatenate_tables(tables).reset_index(drop=True)
    table.attrs = {
        "settings": manifest.settings,
        "runs": manifest.run_count,
        "environments": manifest.environments,
    }
    return table


def _create_progress_bar(manifest: StudyManifest, completed_count: int, is_shown: bool) -> Any:
    return create_bar(
        manifest.settings["function"],
        manifest.run_count,
        initial=completed_count,
        unit="run",
        disable=not is_shown,
        delay=DELAY_SECONDS,
        miniters=1,
        smoothing=0.05,
    )
