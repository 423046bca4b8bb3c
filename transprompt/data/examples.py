"""Tokenised rows in a memory-mapped Arrow table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transprompt.data.batch import Batch
from transprompt.data.spool import Spool, chunks_of, filtered
from transprompt.data.template import PLAIN, Filled, Prompt, Template
from transprompt.progress import note

_SCHEMA = pa.schema(
    {"ids": pa.list_(pa.int32()), "slots": pa.list_(pa.int8())} | dict.fromkeys(("mask", "split", "label"), pa.int32())
)


@dataclass(frozen=True)
class Examples:
    """The rows of one or more tasks, task after task."""

    table: pa.Table
    task_sizes: tuple[int, ...]

    @classmethod
    def encode(cls, rows: pa.Table, prompt: Prompt, tokenizer: Any, *, quietly: bool = False) -> Examples:
        chunks = cls.in_chunks(chunks_of(rows), prompt, tokenizer, quietly=quietly)
        return cls(Spool(chunk.table for chunk in chunks).mapped(), (len(rows),))

    @classmethod
    def in_chunks(
        cls, tables: Iterable[pa.Table], prompt: Prompt, tokenizer: Any, *, quietly: bool = False
    ) -> Iterator[Examples]:
        template, cut = Template(prompt, tokenizer), 0
        for table in tables:
            columns = table.to_pydict()
            filled = template.fill(columns)
            cut += filled.cut_rows
            yield cls(pa.table(_record_batch(filled, columns.get("label"))), (len(table),))
        if cut and not quietly:
            note(f"{prompt.task}: cut the middle out of {cut} row(s) longer than {prompt.max_length} tokens.")

    @classmethod
    def of_tasks(cls, tasks: Sequence[Examples]) -> Examples:
        return cls(pa.concat_tables(task.table for task in tasks), tuple(map(len, tasks)))

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.table["label"].to_numpy().astype(np.int64)

    @cached_property
    def tasks(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.task_sizes)), self.task_sizes)

    @cached_property
    def lengths(self) -> np.ndarray:
        return pc.list_value_length(self.table["ids"]).to_numpy()

    def where(self, wanted: np.ndarray) -> Examples:
        sizes = np.bincount(self.tasks[wanted], minlength=len(self.task_sizes))
        return Examples(filtered(self.table, wanted), tuple(sizes.tolist()))

    def batch(self, rows: np.ndarray, fillers: Sequence[int] = ()) -> Batch:
        """`fillers` are the lengths of meaningless rows to add at the end."""
        # The table's own `take` would first copy all its chunks into one.
        chunks, starts = self._chunks
        homes = np.searchsorted(starts, rows, side="right") - 1
        parts = [chunks[home].take(rows[homes == home] - starts[home]) for home in np.unique(homes)]
        picked = pa.concat_batches(parts).take(np.argsort(np.argsort(homes, kind="stable")))
        if fillers:
            tokens, none = np.zeros(sum(fillers), np.int32), np.zeros(len(fillers), np.int32)
            filler = Filled(tokens, tokens + PLAIN, np.array(fillers), none, none, 0)
            picked = pa.concat_batches([picked, _record_batch(filler, None)])
        return Batch.of(picked, np.pad(self.tasks[rows], (0, len(fillers))))

    @cached_property
    def _chunks(self) -> tuple[list[pa.RecordBatch], np.ndarray]:
        chunks = self.table.to_batches()
        return chunks, np.cumsum([0, *map(len, chunks)])


def _record_batch(filled: Filled, labels: Sequence[int] | None) -> pa.RecordBatch:
    offsets = np.append(0, filled.lengths.cumsum()).astype(np.int32)
    tokens = (filled.ids.astype(np.int32), filled.slots.astype(np.int8))
    per_row = (filled.masks, filled.splits, labels or np.zeros_like(filled.lengths))
    return pa.record_batch([*(pa.ListArray.from_arrays(offsets, flat) for flat in tokens), *per_row], _SCHEMA)
