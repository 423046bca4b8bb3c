"""Tables that live in a temporary file, so that memory does not grow with the data."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from transprompt.errors import InputError, first_line

CHUNK_ROWS = 4096


class Spool:
    def __init__(self, tables: Iterable[pa.Table]) -> None:
        """There has to be at least one table, and all have the same columns."""
        tables = iter(tables)
        self.first, self.rows = next(tables), 0
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        try:
            with pa.ipc.new_stream(self.file, self.first.schema) as writer:
                for table in chain([self.first], tables):
                    writer.write_table(table, CHUNK_ROWS)
                    self.rows += len(table)
        except pa.ArrowInvalid as error:
            raise InputError(f"A column changes its type after row {self.rows}. Save the file as CSV.") from error
        except OSError as error:
            raise InputError(f"Cannot write to {tempfile.gettempdir()}: {first_line(error)}") from error

    def mapped(self) -> pa.Table:
        pages = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        return pa.ipc.open_stream(pa.py_buffer(pages)).read_all()

    def chunks(self) -> Iterator[pa.Table]:
        """Reads the rows again, and holds only a chunk of them at a time."""
        self.file.seek(0)
        yield from map(pa.table, pa.ipc.open_stream(self.file)) if self.rows else [self.first]


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """One table, which is memory-mapped unless it is a single chunk."""
    tables = iter(tables)
    head = list(islice(tables, 2))
    return head[0] if len(head) == 1 else Spool(chain(head, tables)).mapped()


def chunks_of(table: pa.Table) -> Iterator[pa.Table]:
    """An empty table is one chunk."""
    return (table.slice(start, CHUNK_ROWS) for start in range(0, max(len(table), 1), CHUNK_ROWS))


def filtered(table: pa.Table, wanted: np.ndarray) -> pa.Table:
    masks = np.split(wanted, range(CHUNK_ROWS, len(wanted), CHUNK_ROWS))
    return joined(chunk.filter(pa.array(mask, pa.bool_())) for chunk, mask in zip(chunks_of(table), masks, strict=True))


def in_lists[Item](items: Iterable[Item]) -> Iterator[list[Item]]:
    """Chunks of `items`. No items are one chunk."""
    items = iter(items)
    yield list(islice(items, CHUNK_ROWS))
    yield from iter(lambda: list(islice(items, CHUNK_ROWS)), [])
