"""Submit chunks to workers, with chunk sizes that adapt to the measured throughput."""

import collections
import concurrent.futures
import contextlib
import contextvars
import dataclasses
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

from gasjax.runtime import hardware
from gasjax.runtime.batching import plan_heavy_batches
from gasjax.runtime.precision import precision
from gasjax.studies.grid import RunIndices
from gasjax.studies.inputs import InputFiles
from gasjax.studies.runner import ChunkRunner, StudyChunk
from gasjax.studies.task import StudyTask

# A killed study loses its unfinished chunks. The target duration of a chunk is this fraction of
# the elapsed time, clipped to [MIN_CHUNK_SECONDS, MAX_CHUNK_SECONDS].
CHUNK_TIME_FRACTION = 0.01
MIN_CHUNK_SECONDS, MAX_CHUNK_SECONDS = 1.0, 30.0
MAX_CHUNK_RUNS = 2**18
# Polling notices workers that have joined, and on Windows also Ctrl-C.
POLL_INTERVAL_SECONDS = 1.0


class WorkerPool(NamedTuple):
    """Where chunks run. `count_slots` returns how many chunks may be in flight at once.

    `find_changed_input` runs on a worker, because the client may not have the input files.
    """

    submit: Callable[[RunIndices], Future[StudyChunk]]
    count_slots: Callable[[], int]
    find_changed_input: Callable[[InputFiles], str | None] = InputFiles.find_changed_path
    initial_batch_width: int = 1


@contextlib.contextmanager
def open_local_pool(task: StudyTask) -> Iterator[WorkerPool]:
    """Run chunks on daemon threads: compiled code cannot be interrupted, and Ctrl-C must return."""
    runner, threads = ChunkRunner(task), weakref.WeakSet[threading.Thread]()

    def submit(runs: RunIndices) -> Future[StudyChunk]:
        future: Future[StudyChunk] = Future()

        def complete_future() -> None:
            try:
                future.set_result(runner.run_chunk(runs))
            except BaseException as error:
                future.set_exception(error)

        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=[complete_future], daemon=True)
        threads.add(thread)
        thread.start()
        return future

    try:
        with precision(task.precision):  # a change of precision clears JAX's caches, so do it once
            if task.jit:
                batch_width = plan_heavy_batches(task.grid.group_size).width
                yield WorkerPool(submit, hardware.count_workers, initial_batch_width=batch_width)
            else:
                yield WorkerPool(submit, lambda: 1)
    finally:
        runner.is_cancelled = True
        if not isinstance(sys.exception(), KeyboardInterrupt):
            for thread in list(threads):
                thread.join()


@dataclasses.dataclass(eq=False)
class _GroupQueue:
    """The runs of one group that have not been submitted."""

    pending_runs: RunIndices
    batch_width: int
    runs_per_second: float = 0.0
    is_started: bool = False

    @property
    def is_compiling(self) -> bool:
        return self.is_started and not self.runs_per_second

    def pop_chunk(self, target_seconds: float, max_run_count: float) -> RunIndices:
        run_count = min(self.runs_per_second * target_seconds, max_run_count, MAX_CHUNK_RUNS)
        size = self.batch_width * max(1, math.floor(run_count / self.batch_width))
        runs, self.pending_runs = self.pending_runs[:size], self.pending_runs[size:]
        self.is_started = True
        return runs


def compute_chunks(groups: Iterable[RunIndices], pool: WorkerPool) -> Iterator[StudyChunk]:
    """Yield each chunk when it finishes, until all runs of `groups` are complete."""
    queues = collections.deque(
        _GroupQueue(runs, pool.initial_batch_width) for runs in groups if len(runs)
    )
    in_flight: dict[Future[StudyChunk], _GroupQueue] = {}
    start_time = time.monotonic()

    def fill_slots() -> None:
        slot_count = pool.count_slots()
        target_seconds = CHUNK_TIME_FRACTION * (time.monotonic() - start_time)
        target_seconds = min(max(target_seconds, MIN_CHUNK_SECONDS), MAX_CHUNK_SECONDS)
        while queues and len(in_flight) < slot_count:
            # Skipping groups that are still compiling lets several compile in parallel.
            queue = next((queue for queue in queues if not queue.is_compiling), queues[0])
            # The last chunks shrink, so that all workers finish at about the same time.
            max_run_count = len(queue.pending_runs) / slot_count if len(queues) == 1 else math.inf
            in_flight[pool.submit(queue.pop_chunk(target_seconds, max_run_count))] = queue
            if not len(queue.pending_runs):
                queues.remove(queue)

    fill_slots()
    while in_flight:
        done, _ = concurrent.futures.wait(
            in_flight, POLL_INTERVAL_SECONDS, concurrent.futures.FIRST_COMPLETED
        )
        failed = [future for future in done if future.exception()]
        finished = [
            (future.result(), in_flight.pop(future)) for future in done if future not in failed
        ]
        for chunk, queue in finished:
            queue.batch_width = chunk.batch_width
            queue.runs_per_second = len(chunk.runs) / chunk.elapsed_seconds
        if not failed:
            fill_slots()
        yield from (chunk for chunk, _ in finished)
        for future in failed:
            future.result()
