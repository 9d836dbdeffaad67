"""A file as UTF-8 text, and its lines as records of cells."""

import contextlib
import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import charset_normalizer

from gasjax.errors import InputError

# Among all code pages, the few words of a table are misidentified more often than not.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
MAX_RECORD_LINES = 100
MAX_LINE_CHARACTERS = 2**24

type Cells = list[str]
type Record = tuple[int, Cells]


class Source(NamedTuple):
    """UTF-8 text, with what its origin says of the table. `note` states an assumption."""

    content: Path | bytes
    note: str = ""
    names: Sequence[str] = ()
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None

    def open_binary(self) -> BinaryIO:
        content = self.content
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)

    def read_text(self, size: int = -1) -> str:
        """Return the text up to the end of the line that contains character number `size`."""
        with io.TextIOWrapper(self.open_binary(), "utf-8-sig", newline="") as stream:
            text, rest = stream.read(size), stream.readline(MAX_LINE_CHARACTERS)
        if len(rest) == MAX_LINE_CHARACTERS:
            raise InputError(f"A line has over {MAX_LINE_CHARACTERS:,} characters.")
        return text + rest


def transcode(source: Source, encoding: str | None) -> Source:
    """Convert `source` to UTF-8 from `encoding`, or from the one that the library identifies."""
    with source.open_binary() as stream:
        content = stream.read()
    if encoding:
        try:
            return Source(content.decode(encoding).encode())
        except LookupError:
            raise InputError(f"encoding={encoding!r} is unknown. Name one such as gbk.") from None
    match = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=1.0).best()
    if match is None:
        raise InputError(
            'This is not a text file, or it needs its encoding, as in encoding="gbk" (--encoding).'
        )
    note = (
        "It is in a legacy encoding, which was taken to be cp1252. If that garbles its text, "
        'name the encoding, as in encoding="gbk" (--encoding), or save it as UTF-8.'
    )
    return Source(str(match).encode(), note if match.encoding == "cp1252" else "")


def split_lines(text: str, blanked: Collection[int] = ()) -> list[str]:
    """Split at CR LF, LF CR, CR and LF, and empty the lines with the `blanked` numbers."""
    text = text.replace("\ufeff", "").replace("\0", "\ufffd")  # a NUL ends a number in pandas
    lines = re.split(r"\r*\n\r?|\r", text) if "\r" in text else text.split("\n")
    lines = lines if lines[-1] else lines[:-1]
    return ["" if number in blanked else line for number, line in enumerate(lines, 1)]


def split_records(lines: Sequence[str], separator: str) -> Iterator[Record]:
    """Yield the number of each record's first line, and its cells."""
    index = 0
    while index < len(lines):
        if '"' in lines[index]:
            cells, line_count = _split_quoted(lines[index : index + MAX_RECORD_LINES], separator)
        else:
            cells, line_count = lines[index].split(separator.strip(" ") or None), 1
        yield index + 1, [*map(str.strip, cells)]
        index += line_count


def _split_quoted(lines: Sequence[str], separator: str) -> tuple[Cells, int]:
    """Return the cells and line count of the first record. A stray quotation mark is text."""

    def create_reader(strict: bool) -> Any:
        spaced = (" ".join(line.split()) if separator == " " else line for line in lines)
        ended = (f"{line.rstrip(' ')}\n" for line in spaced)
        return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)

    with contextlib.suppress(csv.Error):
        cells = next(reader := create_reader(strict=False))
        if reader.line_num == 1 and not cells[-1].endswith("\n"):
            return cells, 1
        cells = next(reader := create_reader(strict=True))
        # A quoted line break is real unless two of the joined lines are whole rows by themselves.
        widths = [line.count(separator) + 1 for line in lines[: reader.line_num]]
        if sum(width >= len(cells) for width in widths) < 2:
            return cells, reader.line_num
    cells = lines[0].split(separator.strip(" ") or None)
    return [re.sub(r'^ *"(.*)" *$', r"\1", cell) for cell in cells], 1
