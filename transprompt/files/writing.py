"""Writing a table in the format that its name asks for."""

import csv
import io
import json
import re
from datetime import date, time, timedelta
from typing import Any, TextIO

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from transprompt.errors import InputError
from transprompt.files.reading import format_of
from transprompt.storage import write_whole

_XLSX_ROWS, _XLSX_CHARACTERS = 1_048_575, 32_767


def write_table(table: pa.Table, path: str) -> None:
    suffix, buffer = format_of(path), io.BytesIO()
    compress = fsspec.compression.compr["gzip" if path.lower().endswith(".gz") else None]
    file = compress(buffer, mode="wb")
    match suffix:
        case ".parquet":
            pq.write_table(table, file)
        case ".arrow" | ".feather":
            with pa.ipc.new_file(file, table.schema) as writer:
                writer.write_table(table)
        case ".xlsx":
            _write_workbook(table, file)
        case ".json":
            file.write(_json(table.to_pylist()).encode())
        case ".jsonl" | ".ndjson":
            file.writelines(_json(row).encode() for row in table.to_pylist())
        case _:
            text = io.StringIO()
            write_delimited(table, text, "," if suffix == ".csv" else "\t")
            file.write(text.getvalue().encode())
    if file is not buffer:
        file.close()
    write_whole(path, buffer.getvalue())


def write_delimited(table: pa.Table, file: TextIO, separator: str = ",") -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(table.column_names)
    for batch in table.to_batches(4096):
        writer.writerows(zip(*(column.to_pylist() for column in batch.columns), strict=True))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str) + "\n"


def _write_workbook(table: pa.Table, file: Any) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(table) > _XLSX_ROWS:
        raise InputError(f"A workbook holds {_XLSX_ROWS:,} rows, not {len(table):,}. Write CSV or Parquet.")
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

    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    for row in [[cell(value) for value in row] for row in (table.column_names, *rows)]:
        tab.append(row)
    workbook.save(file)
