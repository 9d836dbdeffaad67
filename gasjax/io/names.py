"""Matching of column names: case-insensitively, by numeric value, and by range or pattern."""

import difflib
import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence

from gasjax.errors import InputError, format_names

type Name = str | int
type Names = Name | Iterable[Name]

NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


def as_names(names: str | float | Iterable[str | float]) -> tuple[str, ...]:
    """Convert one name or several to a tuple of strings."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (str(names),)
    return tuple(str(name) for name in names)


def format_number_label(value: float) -> str:
    return f"{value:.10g}"


def parse_number(name: str) -> float | None:
    """Return the value of a numeric name, such as a wavenumber, or None for any other name."""
    name = name.strip()
    return float(name.replace(",", ".").replace("−", "-")) if NUMBER.fullmatch(name) else None


def normalize_name(name: str) -> str:
    """Return a key that ignores letter case, extra spaces and the format of a number."""
    number = parse_number(name)
    return " ".join(name.casefold().split()) if number is None else format_number_label(number)


def expand_selectors(
    names: Sequence[str], available: Sequence[str], taken: Iterable[str] = ()
) -> tuple[str, ...]:
    """Replace each range and pattern in `names` with the `available` columns that it selects.

    A name that matches a column is never expanded. Ranges and patterns exclude the `taken` columns.
    """
    keys = [normalize_name(name) for name in available]
    indices_by_key: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        indices_by_key.setdefault(key, []).append(index)

    def find_columns(name: str) -> list[int]:
        """Return the indices of exact matches or, without any, of normalized matches."""
        similar = indices_by_key.get(normalize_name(name), [])
        return [index for index in similar if available[index] == name] or similar

    used = {index for name in (*taken, *names) for index in find_columns(name)}
    expanded = []
    for name in names:
        selected = None if find_columns(name) else _match_selector(name, keys, find_columns)
        if selected is None:
            expanded.append(name)
            continue
        if not (unused := [available[i] for i in selected if keys[i] and i not in used]):
            raise InputError(
                f"{name!r} selects no column. The columns are {format_names(available)}."
            )
        expanded += unused
        used.update(selected)
    return tuple(expanded)


def _match_selector(
    selector: str, keys: list[str], find_columns: Callable[[str], list[int]]
) -> list[int] | None:
    """Return the indices in a numeric range, column range or pattern, or None for a plain name."""
    if selector.count(":") == 1:
        ends = [end.strip() for end in selector.split(":")]
        limits = [number for number in map(parse_number, ends) if number is not None]
        if len(limits) == 2:
            numbered = ((i, parse_number(key)) for i, key in enumerate(keys))
            return [i for i, n in numbered if n is not None and min(limits) <= n <= max(limits)]
        if absent := [end for end in ends if not find_columns(end)]:
            raise InputError(
                f"In the range {selector!r}: {describe_missing_column(absent[0], keys)}"
            )
        first, last = sorted(find_columns(end)[0] for end in ends)
        return list(range(first, last + 1))
    if "*" in selector or "?" in selector:
        # Brackets are escaped, because names often have a unit in them.
        pattern = normalize_name(selector).replace("[", "[[]")
        return [i for i, key in enumerate(keys) if fnmatch.fnmatchcase(key, pattern)]
    return None


def describe_missing_column(name: str, available: Sequence[str]) -> str:
    folded = {other.casefold(): other for other in available}
    similar = difflib.get_close_matches(name.casefold(), folded, n=1)
    hint = f" Did you mean {folded[similar[0]]!r}?" if similar else ""
    return f"There is no column {name!r}.{hint} The columns are {format_names(available)}."


def find_column_indices(
    labels: list[str], names: Sequence[str], key: Callable[[str], str]
) -> list[int]:
    """Return each name's index in `labels`: an exact match, or else one under the key `key`."""

    def group_indices(keys: Iterable[str]) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for index, key in enumerate(keys):
            groups.setdefault(key, []).append(index)
        return groups

    exact = group_indices(labels)
    loose = {} if exact.keys() >= set(names) else group_indices(map(key, labels))
    indices = []
    for name in names:
        matches = exact.get(name) or loose.get(key(name))
        if not matches:
            raise InputError(describe_missing_column(name, labels))
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are named {name!r}.")
        indices.append(matches[0])
    return indices
