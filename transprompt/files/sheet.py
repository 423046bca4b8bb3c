"""A file's rows, and finding the header in a grid of cells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from transprompt.data.labels import is_blank
from transprompt.data.rows import python_values
from transprompt.errors import InputError
from transprompt.files.names import USUAL_NAMES, name_key
from transprompt.progress import note

HEADER_ROWS = 20
"""The header is looked for in this many rows."""
SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Sheet:
    origin: str
    table: pa.Table
    numbers: Sequence[int]
    """Where the user finds each row."""
    typed: bool = True
    """False for formats in which 1 and "1" look the same."""
    header_guessed: bool = False

    @classmethod
    def of_columns(cls, origin: str, columns: dict[str, list[Any]]) -> Sheet:
        if len({len(values) for values in columns.values()}) > 1:
            raise InputError(f"The columns of {origin} differ in length.")
        table = pa.table({name: _array(values) for name, values in columns.items()})
        return cls(origin, table, range(1, len(table) + 1))

    @classmethod
    def of_frame(cls, frame: Any) -> Sheet:
        """A pandas data frame, or any table that Arrow can read."""
        origin = "The data frame"
        if hasattr(frame, "iloc"):
            columns = [python_values(column, "cells") for _, column in frame.items()]
            return cls.of_columns(origin, dict(zip(_distinct(list(frame.columns), origin), columns, strict=True)))
        return cls.of_columns(origin, pa.table(frame).to_pydict())

    @classmethod
    def of_grid(
        cls, origin: str, grid: Iterable[tuple[int, Sequence[Any]]], wanted: Collection[str], *, typed: bool
    ) -> Sheet:
        """`grid` has numbered rows. `wanted` has names that the user expects in the header."""
        rows = [(number, row) for number, row in grid if row == [""] or not all(map(is_blank, row))]
        if not any(_filled(row) for _, row in rows):
            raise InputError(f"{origin} is empty.")
        if any(len(row) > 1 for _, row in rows):
            rows = [(number, row) for number, row in rows if _filled(row)]
        known = USUAL_NAMES | set(map(name_key, wanted))
        start, has_header = _find_start([row for _, row in rows[:SAMPLE_ROWS]], known)
        if start:
            note(f"{origin}: skipped {start} row(s) above the table, which starts at row {rows[start][0]}.")
        first = rows[start][1]
        header = list(first) if has_header else [""] * len(first)
        body = [(number, row) for number, row in rows[start + has_header :] if list(row) != header or row == [""]]
        if repeats := len(rows) - start - has_header - len(body):
            note(f"{origin}: skipped {repeats} repeat(s) of the header.")
        for number, row in body:
            if _filled(row[len(header) :]):
                raise InputError(
                    f"{origin}: row {number} has {len(row)} fields, but row {rows[start][0]} has {len(header)}. "
                    "Put double quotes around texts that hold the separator."
                )
        columns = [
            (name, list(values))
            for name, *values in zip_longest(header, *(row for _, row in body), fillvalue="")
            if not is_blank(name) or _filled(values) or len(header) == 1
        ]
        names = _distinct([name for name, _ in columns], origin)
        table = pa.table([_array(values) for _, values in columns], names)
        guessed = has_header and not known_names(header, known)
        return cls(origin, table, [number for number, _ in body], typed, guessed)


def is_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")


def known_names(row: Sequence[Any], known: Collection[str]) -> int:
    return sum(isinstance(cell, str) and len(cell) < 500 and name_key(cell) in known for cell in row)


def _find_start(rows: list[Sequence[Any]], known: Collection[str]) -> tuple[int, bool]:
    """The first row of the table, below any title, and whether it is a header."""
    full = min(2, Counter(map(_filled, rows[len(rows) // 2 :])).most_common(1)[0][0])
    first = next(at for at, row in enumerate(rows) if _filled(row) >= full)
    names = []
    for at, row in enumerate(rows[:HEADER_ROWS]):
        if _filled(row) >= full and _is_data(row, rows[at + 1 :], known):
            break
        names.append(known_names(row, known) if _filled(row) >= full or len(row) > 1 or at == 0 else 0)
    if any(names):
        return max(range(len(names)), key=lambda at: (names[at], _filled(rows[at]))), True
    if full < 2:
        # One column: a header is a name, and a text is a sentence.
        named = next((at for at, row in enumerate(rows[:3]) if known_names(row, known)), None)
        if named is not None:
            return named, True
        return first, bool(re.fullmatch(r"[\w#-]{0,30}", str(rows[first][0]), re.ASCII))
    if first >= len(names):
        return first, False
    widest = max(range(first, len(names)), key=lambda at: _filled(rows[at]))
    # An index column has no name, so the header may be one cell short of the rows below it.
    return (first if _filled(rows[widest]) - _filled(rows[first]) <= is_blank(rows[first][0]) else widest), True


def _is_data(row: Sequence[Any], below: list[Sequence[Any]], known: Collection[str]) -> bool:
    """A cell of a header does not come again further down its column, as a label does."""
    others = [other for other in below if other != row]
    return known_names(row, known) < 2 and any(
        not is_blank(cell) and any(len(other) > at and other[at] == cell for other in others)
        for at, cell in enumerate(row)
    )


def _filled(row: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in row)


def _distinct(header: list[Any], origin: str) -> list[str]:
    names = [f"column {at}" if is_blank(name) else str(name).strip() for at, name in enumerate(header, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{origin} has two columns named {twice[0]!r}. Rename one.")
    return names


def _array(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):
        # A column of mixed types, or with half an emoji in it.
        texts = (None if value is None else str(value).encode(errors="replace").decode() for value in values)
        return pa.array(texts, pa.large_string())
