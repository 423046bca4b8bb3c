"""Any supported file as a sheet. The extension names the format."""

import csv
import io
import json
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from transprompt.data.spool import CHUNK_ROWS
from transprompt.errors import InputError, first_line, listed
from transprompt.files.delimited import read_delimited
from transprompt.files.names import USUAL_NAMES, name_key
from transprompt.files.sheet import HEADER_ROWS, Sheet, known_names
from transprompt.files.text import Text, check_whole_size, open_bytes, read_whole
from transprompt.progress import note

FORMATS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".feather", ".xlsx")

_READING_ERRORS = (
    *(ValueError, OSError, KeyError, SyntaxError, RecursionError, EOFError),
    *(csv.Error, zipfile.BadZipFile, zlib.error),
)


def split_name(path: str) -> tuple[str, str]:
    """The stem and the format of a file: "Films.CSV.gz" gives "Films" and ".csv"."""
    name = PurePosixPath(path.replace("\\", "/"))
    if name.suffix.lower() == ".gz":
        name = name.with_suffix("")
    return name.stem, name.suffix.lower()


def format_of(path: str) -> str:
    suffix = split_name(path)[1]
    if suffix not in FORMATS:
        raise InputError(f"Cannot tell the format of {path}. Its name must end in one of {', '.join(FORMATS)}.")
    return suffix


def read_sheet(path: str, wanted: Collection[str] = ()) -> Sheet:
    return Sheet.of_chunks(read_chunks(path, wanted))


def read_chunks(path: str, wanted: Collection[str] = ()) -> Iterator[Sheet]:
    """At least one chunk of rows. `wanted` has column names that the user expects, which help to find the header."""
    with explained(path):
        open_bytes(path).close()
        match suffix := format_of(path):
            case ".parquet" | ".arrow" | ".feather":
                yield from Sheet.chunks_of_tables(path, _read_columnar(path, suffix))
            case ".xlsx":
                yield from _read_workbook(path, read_whole(path), wanted)
            case ".json" | ".jsonl" | ".ndjson":
                yield from _read_json(Text(path))
            case _:
                yield from read_delimited(Text(path), suffix, wanted)


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"No such file: {path}") from None
    except _READING_ERRORS as error:
        raise InputError(
            f"Cannot read {path} as {split_name(path)[1][1:] or 'a table'}: {first_line(error)}"
        ) from error


def _read_columnar(path: str, suffix: str) -> Iterator[pa.Table]:
    with open_bytes(path) as file:
        is_indexed = file.read(6) == b"ARROW1"
        file.seek(0)
        if suffix == ".parquet":
            reader = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            schema, batches = reader.schema_arrow, reader.iter_batches(CHUNK_ROWS)
        elif is_indexed:
            reader = pa.ipc.open_file(file)
            schema, batches = reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
            schema = batches.schema
        tables = map(pa.table, filter(len, batches))
        yield next(tables, schema.empty_table())
        yield from tables


def _read_json(text: Text) -> Iterator[Sheet]:
    def values() -> Iterator[Any]:
        for number, line in enumerate(text, 1):
            try:
                yield from [json.loads(line)] if line.strip() else []
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number}: {error.msg}") from None

    try:
        has_lines = len(list(islice(values(), 2))) == 2
    except ValueError:
        has_lines = False
    if has_lines:
        return Sheet.chunks_of_records(text.path, lambda: _records(text.path, values()))
    return _read_document(text.path, text.whole())


def _read_document(path: str, text: str) -> Iterator[Sheet]:
    """Records, in a list or one after another; a list of them under one key; or a list per column."""
    values: list[Any] = []
    decoder, at, text = json.JSONDecoder(), 0, text.rstrip()
    while at < len(text):
        while text[at].isspace():
            at += 1
        value, at = decoder.raw_decode(text, at)
        values.append(value)
    match values:
        case []:
            raise InputError(f"{path} is empty.")
        case [list() as records]:
            values = records
        case [dict() as whole]:
            lists = [part for part in whole.values() if isinstance(part, list)]
            if len(tables := [part for part in lists if part and isinstance(part[0], dict)]) == 1:
                values = tables[0]
            elif lists and len(lists) == len(whole):
                return iter([Sheet.of_columns(path, whole)])
            elif whole and all(isinstance(part, dict) for part in whole.values()):
                return iter([Sheet.of_columns(path, _columns_by_index(whole))])
    return Sheet.chunks_of_records(path, lambda: _records(path, values))


def _records(path: str, values: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for number, value in enumerate(values, 1):
        if not isinstance(value, dict | str):
            raise InputError(f'{path}: record {number} is not an object such as {{"text": ..., "label": ...}}.')
        yield {"text": value} if isinstance(value, str) else value


def _columns_by_index(columns: dict[str, dict[str, Any]]) -> dict[str, list[Any]]:
    """pandas' default layout."""
    index = dict.fromkeys(key for column in columns.values() for key in column)
    return {name: [column.get(key) for key in index] for name, column in columns.items()}


def _read_workbook(path: str, data: bytes, wanted: Collection[str]) -> Iterator[Sheet]:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    def unescaped(cell: Any) -> Any:
        return unescape(cell) if isinstance(cell, str) else cell

    check_whole_size(path, sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()))
    grids = {}
    for tab in load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
        # Some programs store a wrong size, which would cut the sheet short.
        tab.reset_dimensions()
        grid = [(number, row) for number, row in enumerate(tab.values, 1) if row]
        if tab.sheet_state == "visible" and any(cell is not None for _, row in grid for cell in row):
            width = max(len(row) for _, row in grid)
            grids[tab.title] = [(number, [*map(unescaped, row), *[None] * (width - len(row))]) for number, row in grid]
    if len(grids) > 1:
        known = USUAL_NAMES | set(map(name_key, wanted))
        tables = [
            title for title, grid in grids.items() if any(known_names(row, known) for _, row in grid[:HEADER_ROWS])
        ]
        if len(tables) != 1:
            raise InputError(f"{path} has several sheets: {listed(grids)}. Save the one to use as its own file.")
        note(f"{path}: read the sheet {tables[0]!r} of {listed(grids)}.")
        grids = {tables[0]: grids[tables[0]]}
    return Sheet.chunks_of_grid(path, lambda: next(iter(grids.values()), []), wanted, typed=True)
