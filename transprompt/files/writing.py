"""Writing a table in the format that its name asks for."""

import csv
import gzip
import io
import json
import re
from collections.abc import Iterator
from contextlib import closing
from datetime import date, time, timedelta
from itertools import chain
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from transprompt.errors import InputError
from transprompt.files.reading import format_of
from transprompt.storage import whole_file

_XLSX_ROWS, _XLSX_CHARACTERS = 1_048_575, 32_767
_COLUMNAR_WRITERS = {".parquet": pq.ParquetWriter, ".arrow": pa.ipc.new_file, ".feather": pa.ipc.new_file}


def write_tables(tables: Iterator[pa.Table], path: str) -> None:
    """Writes chunks of one table, of which there is at least one."""
    suffix, first = format_of(path), next(tables)
    tables = chain([first], tables)
    with whole_file(path) as local, (gzip.open if path.lower().endswith(".gz") else open)(local, "wb") as file:
        match suffix:
            case ".parquet" | ".arrow" | ".feather":
                with _COLUMNAR_WRITERS[suffix](file, _plain_schema(first.schema, suffix)) as writer:
                    for table in tables:
                        writer.write_table(table.cast(_plain_schema(table.schema, suffix)))
            case ".xlsx":
                _write_workbook(first.column_names, tables, file)
            case _:
                with io.TextIOWrapper(file, "utf-8", newline="") as text:
                    _write_text(tables, text, suffix)


def write_delimited(tables: Iterator[pa.Table], file: TextIO, separator: str = ",") -> None:
    first, writer = next(tables), csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(first.column_names)
    writer.writerows(_rows(chain([first], tables)))


def _write_text(tables: Iterator[pa.Table], file: TextIO, suffix: str) -> None:
    records = (_json(row) for table in tables for row in table.to_pylist())
    if suffix == ".json":
        file.write("[" + next(records, ""))
        file.writelines(f",{record}" for record in records)
        file.write("]\n")
    elif suffix in (".jsonl", ".ndjson"):
        file.writelines(records)
    else:
        write_delimited(tables, file, "," if suffix == ".csv" else "\t")


def _plain_schema(schema: pa.Schema, suffix: str) -> pa.Schema:
    """An Arrow file cannot change a column's dictionary from one chunk to the next."""
    plain = (
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field for field in schema
    )
    return schema if suffix == ".parquet" else pa.schema(plain)


def _rows(tables: Iterator[pa.Table]) -> Iterator[tuple[Any, ...]]:
    for table in tables:
        yield from zip(*(column.to_pylist() for column in table.columns), strict=True)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str) + "\n"


def _write_workbook(names: list[str], tables: Iterator[pa.Table], file: Any) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    tab = workbook.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if isinstance(value, int | float | date | time | timedelta | None) and not getattr(value, "tzinfo", None):
            return value
        # XML has no control characters; Excel writes them this way.
        text = re.sub(r"[\x00-\x08\x0b-\x1f]", lambda match: f"_x{ord(match[0]):04X}_", str(value))
        if len(text) > _XLSX_CHARACTERS:
            raise InputError(f"A cell of a workbook holds {_XLSX_CHARACTERS:,} characters. Write CSV or Parquet.")
        written = WriteOnlyCell(tab, text)
        written.data_type = "s"  # or a text that starts with "=" becomes a formula
        return written

    with closing(tab):
        for count, row in enumerate(chain([names], _rows(tables))):
            if count > _XLSX_ROWS:
                raise InputError(f"A workbook holds {_XLSX_ROWS:,} rows. Write CSV or Parquet.")
            tab.append([cell(value) for value in row])
    workbook.save(file)
