"""Any supported file as a sheet. The extension names the format."""

import io
import json
import zipfile
import zlib
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any

import chardet
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from transprompt.errors import InputError, first_line, listed
from transprompt.files.delimited import read_delimited
from transprompt.files.names import USUAL_NAMES, name_key
from transprompt.files.sheet import HEADER_ROWS, Sheet, known_names
from transprompt.progress import note

FORMATS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".feather", ".xlsx")
MAX_FILE_BYTES = 2 * 2**30

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_ENCODINGS += ["cp1252", "cp1251", "gb18030", "cp932", "cp949"]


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
    """`wanted` has column names that the user expects, which help to find the header."""
    data, suffix = read_bytes(path), format_of(path)
    try:
        match suffix:
            case ".parquet":
                table = pq.read_table(pa.BufferReader(data))
            case ".arrow" | ".feather":
                table = (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data).read_all()
            case ".xlsx":
                return _read_workbook(path, data, wanted)
            case ".json" | ".jsonl" | ".ndjson":
                return _read_json(path, _decode(path, data))
            case _:
                return read_delimited(path, _decode(path, data), suffix, wanted)
    except InputError:
        raise
    except (ValueError, OSError, KeyError, SyntaxError, RecursionError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as {suffix[1:]}: {first_line(error)}") from error
    return Sheet(path, table, range(1, len(table) + 1))


def read_bytes(path: str) -> bytes:
    try:
        files, name = fsspec.url_to_fs(path)
        with files.open(name, "rb", compression="gzip" if path.lower().endswith(".gz") else None) as file:
            data = b""
            while (part := file.read(2**28)) and len(data) <= MAX_FILE_BYTES:
                data += part
    except FileNotFoundError:
        raise InputError(f"No such file: {path}") from None
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} holds more than {MAX_FILE_BYTES // 2**30} GiB. Split it.")
    return data


def _decode(path: str, data: bytes) -> str:
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not text. If it is a workbook, its name must end in .xlsx.")
    if not (data.isascii() or encoding.lower().startswith("utf")):
        note(f"{path}: read as {encoding}. If that is wrong, save it as UTF-8.")
    return data.decode(encoding).lstrip("\ufeff")


def _read_json(path: str, text: str) -> Sheet:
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
                return Sheet.of_columns(path, whole)
            elif whole and all(isinstance(part, dict) for part in whole.values()):
                return Sheet.of_columns(path, _columns_by_index(whole))
    records = [{"text": value} if isinstance(value, str) else value for value in values]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f'{path}: record {number} is not an object such as {{"text": ..., "label": ...}}.')
    names = dict.fromkeys(name for record in records for name in record)
    return Sheet.of_columns(path, {name: [record.get(name) for record in records] for name in names})


def _columns_by_index(columns: dict[str, dict[str, Any]]) -> dict[str, list[Any]]:
    """pandas' default layout."""
    index = dict.fromkeys(key for column in columns.values() for key in column)
    return {name: [column.get(key) for key in index] for name, column in columns.items()}


def _read_workbook(path: str, data: bytes, wanted: Collection[str]) -> Sheet:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    def unescaped(cell: Any) -> Any:
        return unescape(cell) if isinstance(cell, str) else cell

    if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_FILE_BYTES:
        raise InputError(f"{path} holds more than {MAX_FILE_BYTES // 2**30} GiB. Split it.")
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
    return Sheet.of_grid(path, next(iter(grids.values()), []), wanted, typed=True)
