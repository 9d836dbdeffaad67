"""Validate output paths, write tables, and report a failure to write standard output."""

import contextlib
import errno
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer.core import TyperGroup

from gasjax.errors import InputError
from gasjax.files import atomic_write, expand_home, resolve_output_path

if TYPE_CHECKING:
    import pandas as pd

WRITE_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


def check_output_paths(output_paths: Sequence[Path], input_paths: Sequence[Path]) -> None:
    """Raise InputError unless the outputs are writable, distinct, and none is an input."""
    sources = [expand_home(path) for path in input_paths]
    targets = [resolve_output_path(path) for path in output_paths]
    for path, target in zip(output_paths, targets, strict=True):
        if targets.count(target) > 1:
            raise InputError(f"Two outputs are both named {path}.")
        if target.exists() and any(each.exists() and each.samefile(target) for each in sources):
            raise InputError(f"The output {path} would overwrite an input.")


def write_csv(table: "pd.DataFrame", output_path: Path | None) -> None:
    """Write `table` to `output_path`, or to standard output if that is None."""
    from gasjax.io.writing import write_csv_stream

    if output_path is not None:
        with atomic_write(output_path) as stream:
            write_csv_stream(table, stream)
    elif sys.stdout is None:
        raise InputError("Cannot write to standard output: it is closed. Pass --output.")
    else:
        write_csv_stream(table, sys.stdout.buffer)
        sys.stdout.flush()


class OutputCheckingGroup(TyperGroup):
    """Reports a failed write to standard output, by a command or by --help, in one line."""

    def invoke(self, ctx: Any) -> Any:
        result = super().invoke(ctx)
        if sys.stdout is not None:
            sys.stdout.flush()  # at exit, it would be too late to report an error
        return result

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            # Errors of named files are InputErrors by now, and typer handles a broken pipe.
            if error.errno not in WRITE_ERROR_NUMBERS or error.filename is not None:
                raise
            # Discard the buffered output, which would fail again when the interpreter exits.
            with contextlib.suppress(OSError, ValueError), Path(os.devnull).open("wb") as null:
                os.dup2(null.fileno(), sys.stdout.fileno())
            print(f"Error: Cannot write to standard output: {error.strerror}.", file=sys.stderr)
            sys.exit(1)
