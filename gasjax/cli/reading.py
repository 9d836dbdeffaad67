"""The options of every command that reads a table, and the reading itself."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from gasjax.cli.support import split_list
from gasjax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def _declare_option(*declarations: str, help: str) -> Any:
    return typer.Option(*declarations, help=help, rich_help_panel="Reading the table")


class Reader(NamedTuple):
    """The keyword arguments of `read_table` as command-line options."""

    missing: Annotated[
        str | None, _declare_option(help="Numbers or words that mark a missing value.")
    ] = None
    names: Annotated[
        str, _declare_option(help="Names for all columns, if the file has no header.")
    ] = ""
    header: Annotated[
        bool | None, _declare_option(help="Whether a first line of numbers holds names.")
    ] = None
    decimal: Annotated[
        str | None, _declare_option(help="The decimal mark, for numbers such as 1,250.")
    ] = None
    dayfirst: Annotated[
        bool | None,
        _declare_option("--dayfirst/--monthfirst", help="The order in dates such as 01/02/2024."),
    ] = None
    encoding: Annotated[
        str | None, _declare_option(help="Such as cp1252, if the file is not Unicode.")
    ] = None
    sheet: Annotated[str | None, _declare_option(help="A workbook's sheet, by name.")] = None
    skip_lines: Annotated[str, _declare_option(help="Lines to leave out, counted from 1.")] = ""

    def read(
        self, path: Path, requested: Sequence[str], verbatim: Sequence[str] = ()
    ) -> "pd.DataFrame":
        """Read the `requested` columns, and print the reader's notes to standard error."""
        from gasjax.io.reading import Options, read_indexed_table

        if not all(line.isdecimal() for line in split_list(self.skip_lines)):
            raise InputError(f"--skip-lines takes line numbers, not {self.skip_lines!r}.")
        parsed_lists: dict[str, Any] = {
            "missing": None if self.missing is None else split_list(self.missing),
            "names": split_list(self.names),
            "skip_lines": [int(line) for line in split_list(self.skip_lines)],
        }
        table, notes, _ = read_indexed_table(
            path, requested, Options(**self._asdict() | parsed_lists), verbatim
        )
        for note in notes:
            print(f"Note: {note}", file=sys.stderr)
        return table

    def read_standards(
        self, path: Path, roles: tuple[list[str], ...], time: str | None, groups: str | None
    ) -> "pd.DataFrame":
        """Read the columns of a calibration. `time` is one name, or two as in "DATE,TIME"."""
        requested = [name for role in roles for name in role]
        requested += [*split_list(time or ""), *([groups] if groups else [])]
        return self.read(
            path, requested, [groups] if groups and requested.count(groups) == 1 else []
        )


def with_reader(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the first parameter of `command` with the fields of `Reader`, for typer."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        command(Reader(*(arguments.pop(name) for name in Reader._fields)), **arguments)

    _, *own_parameters = inspect.signature(command).parameters.values()
    reader_parameters = inspect.signature(Reader).parameters.values()
    run_command.__signature__ = inspect.Signature([*own_parameters, *reader_parameters])  # type: ignore[attr-defined]
    run_command.__annotations__ = command.__annotations__ | Reader.__annotations__
    return run_command
