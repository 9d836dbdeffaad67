"""CSV output that is safe against spreadsheet formula injection."""

from typing import BinaryIO

import numpy as np
import pandas as pd
from pandas.api import types

from gasjax.io.names import NUMBER

CHUNK_ROWS = 2**14


def write_csv_stream(table: pd.DataFrame, stream: BinaryIO) -> None:
    """Write UTF-8 CSV without the index, escaping text that a spreadsheet would evaluate."""
    stream.write(f"{','.join(map(_format_text, table.columns))}\n".encode())
    for start in range(0, len(table), CHUNK_ROWS):
        columns = [
            _format_column(column) for _, column in table[start : start + CHUNK_ROWS].items()
        ]
        stream.write(("\n".join(map(",".join, zip(*columns, strict=True))) + "\n").encode())


def _format_column(column: pd.Series) -> list[str]:
    """The cells as `to_csv` writes them, which takes twice as long for floats."""
    if column.dtype == np.float64:
        return [repr(value) if value == value else "" for value in column.tolist()]
    codes, values = pd.factorize(column)
    cells = map(str if types.is_numeric_dtype(column) else _format_text, values)
    return np.array([*cells, ""], object)[codes].tolist()


def _format_text(value: object) -> str:
    """The escaped text, quoted as RFC 4180 requires."""
    text = _escape_formula(value)
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',"\r\n') else text


def _escape_formula(value: object) -> str:
    """Prefix an apostrophe to text that starts like a formula, unless it is a signed number."""
    text = str(value)
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not NUMBER.fullmatch(text) else text
