"""A file's rows, and finding the header in a grid of cells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from transprompt.data.labels import is_blank
from transprompt.data.rows import python_values
from transprompt.data.spool import in_lists, joined
from transprompt.errors import InputError
from transprompt.files.names import USUAL_NAMES, name_key
from transprompt.progress import note

HEADER_ROWS = 20
"""The header is looked for in this many rows."""
SAMPLE_ROWS = 1000

NumberedRow = tuple[int, Sequence[Any]]
Grid = Callable[[], Iterable[NumberedRow]]
"""Each call reads the rows again."""


@dataclass(frozen=True)
class Sheet:
    origin: str
    table: pa.Table
    numbers: Sequence[int] | np.ndarray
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
    def of_chunks(cls, chunks: Iterable[Sheet]) -> Sheet:
        outlines = []

        def tables() -> Iterator[pa.Table]:
            for chunk in chunks:
                outlines.append(replace(chunk, table=None))
                yield chunk.table

        table = joined(tables())
        return replace(outlines[0], table=table, numbers=np.concatenate([chunk.numbers for chunk in outlines]))

    @classmethod
    def chunks_of_tables(cls, origin: str, tables: Iterable[pa.Table]) -> Iterator[Sheet]:
        done = 0
        for table in tables:
            yield cls(origin, table, np.arange(done + 1, done + len(table) + 1))
            done += len(table)

    @classmethod
    def chunks_of_records(cls, origin: str, records: Callable[[], Iterable[dict[str, Any]]]) -> Iterator[Sheet]:
        """A first pass finds the columns and their types, which any later record may add to."""
        types: dict[str, pa.DataType] = {}
        for chunk in in_lists(records()):
            for name in dict.fromkeys(name for record in chunk for name in record):
                types[name] = _common_type(types.get(name, pa.null()), _array([row.get(name) for row in chunk]).type)
        tables = (
            pa.table({name: _array([record.get(name) for record in chunk], kind) for name, kind in types.items()})
            for chunk in in_lists(records())
        )
        return cls.chunks_of_tables(origin, tables)

    @classmethod
    def chunks_of_grid(
        cls, origin: str, grid: Grid, wanted: Collection[str], *, typed: bool = False
    ) -> Iterator[Sheet]:
        """`wanted` has names that the user expects in the header. A typed grid is one chunk."""
        sample = list(islice((row for _, row in grid() if _filled(row)), SAMPLE_ROWS))
        if not sample:
            raise InputError(f"{origin} is empty.")
        # In a lone column, "" is an empty text and no empty row.
        is_lone = all(len(row) == 1 for row in sample)

        def rows() -> Iterator[NumberedRow]:
            return ((number, row) for number, row in grid() if (is_lone and row == [""]) or _any_filled(row))

        top, known = list(islice(rows(), SAMPLE_ROWS)), USUAL_NAMES | set(map(name_key, wanted))
        start, has_header = _find_start([row for _, row in top], known)
        first_number, first = top[start]
        if start:
            note(f"{origin}: skipped {start} row(s) above the table, which starts at row {first_number}.")
        header = list(first) if has_header else [""] * len(first)

        def body(*, noting: bool) -> Iterator[NumberedRow]:
            repeats = 0
            for number, row in islice(rows(), start + has_header, None):
                if len(row) > len(header) and _filled(row[len(header) :]):
                    raise InputError(
                        f"{origin}: row {number} has {len(row)} fields, but row {first_number} has {len(header)}. "
                        "Put double quotes around texts that hold the separator."
                    )
                if list(row) == header and row != [""]:
                    repeats += 1
                else:
                    yield number, row
            if repeats and noting:
                note(f"{origin}: skipped {repeats} repeat(s) of the header.")

        unused = {at for at, name in enumerate(header) if is_blank(name) and len(header) > 1}
        for _, row in body(noting=False) if unused else ():
            if not (unused := {at for at in unused if at >= len(row) or is_blank(row[at])}):
                break
        places = [at for at in range(len(header)) if at not in unused]
        names = _distinct([header[at] for at in places], origin)
        guessed = has_header and not known_names(header, known)
        for chunk in [list(body(noting=True))] if typed else in_lists(body(noting=True)):
            columns = [_array([row[at] if at < len(row) else "" for _, row in chunk]) for at in places]
            yield cls(origin, pa.table(columns, names), np.array([number for number, _ in chunk], int), typed, guessed)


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


def _any_filled(row: Sequence[Any]) -> bool:
    return not all(map(is_blank, row))


def _array(values: list[Any], kind: pa.DataType | None = None) -> pa.Array:
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError, UnicodeError):
        # A column of mixed types, or with half an emoji in it.
        texts = (None if value is None else str(value).encode(errors="replace").decode() for value in values)
        return pa.array(texts, pa.string())


def _common_type(*types: pa.DataType) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in types], promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
