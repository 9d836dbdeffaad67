"""The block structure of a JCAMP-DX 4.24 file (McDonald and Wilks, Appl. Spectrosc. 42, 1988)."""

import math
import re
from dataclasses import dataclass, field

from gasjax.errors import InputError

SPECTRUM_LABELS = ("XYDATA", "XYPOINTS")
OTHER_TABLE_LABELS = ("PEAKTABLE", "PEAKASSIGNMENTS", "RADATA")
# Labels are compared without case, blanks, hyphens, slashes and underscores.
IGNORED_LABEL_CHARACTERS = re.compile(r"[\s/_-]")


@dataclass
class JcampBlock:
    """The records from ##TITLE= to ##END=. `data_lines` has the spectrum, by line number."""

    line_number: int
    records: dict[str, str] = field(default_factory=dict)
    data_lines: dict[int, str] = field(default_factory=dict)
    child_count: int = 0

    @property
    def has_data(self) -> bool:
        return bool(self.data_lines)

    def get_number(self, label: str, default: float | None = None) -> float:
        """Return the value of a numeric record, which is required unless it has a `default`."""
        text = self.records.get(label, "")
        if not text and default is not None:
            return default
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(
                f"The block at line {self.line_number} needs a number in ##{label}=, "
                f"not {text[:40]!r}."
            )
        return value


def parse_spectrum_blocks(text: str) -> list[JcampBlock]:
    """Return the blocks that hold a spectrum, in file order."""
    blocks, open_blocks = _parse_blocks(text)
    for block in open_blocks:
        _check_unterminated_block(block, ends_with_newline=text.endswith(("\n", "\x1a")))
    spectrum_blocks = [block for block in blocks if _is_spectrum(block)]
    if not spectrum_blocks:
        cause = ", only a peak table or an interferogram" * any(map(_has_other_table, blocks))
        raise InputError(f"The file has no JCAMP-DX spectrum (##XYDATA= or ##XYPOINTS=){cause}.")
    return spectrum_blocks


def _parse_blocks(text: str) -> tuple[list[JcampBlock], list[JcampBlock]]:
    """Return all blocks, and those without ##END=. A LINK block nests its children."""
    blocks: list[JcampBlock] = []
    open_blocks: list[JcampBlock] = []
    label = ""
    # Ctrl-Z, the DOS end-of-file mark, also occurs inside files that were concatenated.
    for line_number, raw_line in enumerate(text.replace("\x1a", "").split("\n"), 1):
        line = raw_line.partition("$$")[0].strip()
        if not line.startswith("##"):
            if line and label in SPECTRUM_LABELS:
                open_blocks[-1].data_lines[line_number] = line
            continue
        name, _, value = line[2:].partition("=")
        if not (name := IGNORED_LABEL_CHARACTERS.sub("", name).upper()):
            continue  # ##= is a comment
        label = name
        if label == "END":
            del open_blocks[-1:]
            continue
        if not open_blocks or (label == "TITLE" and "TITLE" in open_blocks[-1].records):
            if open_blocks:
                open_blocks[-1].child_count += 1
            blocks.append(JcampBlock(line_number))
            open_blocks.append(blocks[-1])
        block = open_blocks[-1]
        if label in SPECTRUM_LABELS:
            if block.has_data:
                raise InputError(f"Line {line_number}: the block has a second data table.")
            block.data_lines[line_number] = value.strip()
        # A later table of the block, such as a peak table, may repeat ##NPOINTS= and other labels.
        if not block.has_data or label not in block.records:
            block.records[label] = value.strip()
    return blocks, open_blocks


def _check_unterminated_block(block: JcampBlock, ends_with_newline: bool) -> None:
    """Accept a missing ##END= only where a declared count shows that the block is complete."""
    if block.has_data:
        is_complete = ends_with_newline and bool(block.records.get("NPOINTS"))
    else:
        block_count = block.get_number("BLOCKS", math.inf)
        is_complete = "TITLE" not in block.records or block.child_count >= block_count
    if not is_complete:
        raise InputError(
            f"The block at line {block.line_number} has no ##END=, so the file is truncated."
        )


def _has_other_table(block: JcampBlock) -> bool:
    return _is_peak_block(block) or any(label in block.records for label in OTHER_TABLE_LABELS)


def _is_peak_block(block: JcampBlock) -> bool:
    return "PEAK" in block.records.get("DATATYPE", "").upper()


def _is_spectrum(block: JcampBlock) -> bool:
    """Raise an error for a block that declares points which would otherwise be skipped."""
    if block.has_data:
        return not _is_peak_block(block)
    if _has_other_table(block):
        return False
    if "NTUPLES" in block.records:
        raise InputError(
            f"The block at line {block.line_number} uses ##NTUPLES=, which is not supported. "
            "Export the spectrum as JCAMP-DX 4.24."
        )
    if "FIRSTX" in block.records and not block.child_count:
        raise InputError(
            f"The block at line {block.line_number} has ##FIRSTX= but no ##XYDATA= or "
            "##XYPOINTS=, so the file is damaged."
        )
    return False
