"""A progress bar that appears only if the work lasts longer than two seconds.

Nested steps each own a fraction of the bar, so no caller needs to know the total.
"""

import contextlib
import contextvars
import sys
import threading
from collections.abc import Iterator
from typing import Any

DELAY_SECONDS = 2.0
# A terminal redraws one line, and a log file keeps every line.
REDRAW_SECONDS, LOG_SECONDS = 0.2, 10.0


class Step:
    """A part of the work, which owns the fraction `remaining` of the bar."""

    def __init__(self, completed: list[float], remaining: float):
        self.completed, self.remaining = completed, remaining

    def split(self, fraction: float) -> "Step":
        part = self.remaining * fraction
        self.remaining -= part
        return Step(self.completed, part)

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        token = _CURRENT_STEP.set(self)
        try:
            yield
        finally:
            _CURRENT_STEP.reset(token)
        if self.remaining:
            self.completed.append(self.remaining)


_CURRENT_STEP: contextvars.ContextVar[Step | None] = contextvars.ContextVar("step", default=None)


def reserve_step(fraction: float) -> contextlib.AbstractContextManager:
    """A `with` block that advances the bar by `fraction` of the enclosing step's remainder."""
    parent = _CURRENT_STEP.get()
    return contextlib.nullcontext() if parent is None else parent.split(fraction).activate()


def is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def create_bar(description: str, total: float, **options: Any) -> Any:
    """A tqdm bar on standard error."""
    from tqdm import tqdm

    interval = REDRAW_SECONDS if is_interactive() else LOG_SECONDS
    return tqdm(desc=description, total=total, mininterval=interval, **options)


@contextlib.contextmanager
def show_progress(description: str, enabled: bool) -> Iterator[None]:
    """Draw the steps inside the block. A thread does it, since compiling reports nothing."""
    if not enabled:
        yield
        return
    completed: list[float] = []
    finished = threading.Event()

    def draw_bar() -> None:
        if finished.wait(DELAY_SECONDS):
            return
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
        with create_bar(description, 1.0, bar_format=layout) as bar:
            bar.start_t -= DELAY_SECONDS
            is_last = False
            while True:
                bar.n = min(sum(completed), 1.0)
                if is_last:
                    return
                bar.refresh()
                is_last = finished.wait(bar.mininterval)

    # The copied context directs a notebook's output to the cell that is running.
    thread = threading.Thread(target=contextvars.copy_context().run, args=[draw_bar], daemon=True)
    thread.start()
    try:
        with Step(completed, 1.0).activate():
            yield
    finally:
        finished.set()
        thread.join()
