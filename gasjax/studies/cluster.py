"""A worker pool on a Dask cluster. Results return to the client, so no shared disk is needed."""

import contextlib
import functools
import pickle
import threading
import uuid
from collections.abc import Iterator
from typing import Any

from gasjax.errors import InputError
from gasjax.runtime.precision import Precision, precision
from gasjax.studies.fingerprint import compute_fingerprint
from gasjax.studies.grid import RunIndices
from gasjax.studies.inputs import InputFiles
from gasjax.studies.runner import ChunkRunner, StudyChunk
from gasjax.studies.schedule import WorkerPool
from gasjax.studies.task import StudyTask

CONNECT_TIMEOUT_SECONDS = 20
# A second chunk is queued for each thread, so that none is idle while a result is transferred.
CHUNKS_PER_THREAD = 2
MAX_IDLE_RUNNERS = 4

_RUNNERS: dict[str, ChunkRunner] = {}
_RUNNERS_LOCK = threading.Lock()


@contextlib.contextmanager
def open_cluster_pool(task: StudyTask, scheduler: Any) -> Iterator[WorkerPool]:
    try:
        import distributed

        from gasjax.studies.pickling import pickle_task
    except ImportError:
        raise InputError('scheduler needs Dask: pip install "gasjax[dask]".') from None

    with contextlib.ExitStack() as stack:
        client = scheduler
        if not isinstance(client, distributed.Client):
            try:
                client = distributed.Client(
                    scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
                )
            except (OSError, TypeError, ValueError) as error:
                raise InputError(f"Cannot connect to scheduler={scheduler!r}: {error}") from error
            stack.enter_context(client)
        # Unlike scattered data, the result of a submitted call is recomputed if its worker dies.
        pickled_task = client.submit(bytes, pickle_task(task), pure=False)
        executor = client.get_executor(pure=False)
        stack.callback(executor.shutdown, wait=False)
        task_id = uuid.uuid4().hex
        yield WorkerPool(
            functools.partial(executor.submit, run_chunk, task_id, pickled_task, task.precision),
            lambda: CHUNKS_PER_THREAD * max(sum(client.nthreads().values()), 1),
            lambda inputs: executor.submit(InputFiles.find_changed_path, inputs).result(),
        )


def run_chunk(
    task_id: str, pickled_task: bytes, precision_name: Precision, runs: RunIndices
) -> StudyChunk:
    """Compute `runs` on a worker, which unpickles each task only once."""
    with _RUNNERS_LOCK:
        if task_id not in _RUNNERS:
            for expired_id in list(_RUNNERS)[:-MAX_IDLE_RUNNERS]:
                del _RUNNERS[expired_id]
            with precision(precision_name):  # or JAX would unpickle float64 arrays as float32
                _RUNNERS[task_id] = ChunkRunner(_unpickle_task(pickled_task))
        runner = _RUNNERS[task_id]
    return runner.run_chunk(runs)


def _unpickle_task(pickled_task: bytes) -> StudyTask:
    try:
        task: StudyTask = pickle.loads(pickled_task)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"A worker lacks the study's code ({error}). Install it there, or start the workers "
            "in its directory."
        ) from None
    # An importable function is pickled by reference, so the worker runs its own copy.
    name = getattr(task.function, "__qualname__", "<")
    is_by_reference = "<" not in name and task.function.__module__ != "__main__"
    if is_by_reference and compute_fingerprint(task.function) != task.function_fingerprint:
        raise InputError(
            f"A worker has another version of {name} than the client. Update its code, and "
            "restart the workers."
        )
    return task
