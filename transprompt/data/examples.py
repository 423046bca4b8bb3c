"""Tokenised rows in a memory-mapped Arrow table, and unpadded batches of them."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from transprompt.data.template import Prompt, Template
from transprompt.progress import note

_SCHEMA = pa.schema(
    {"ids": pa.list_(pa.int32()), "slots": pa.list_(pa.int8()), "anchor": pa.int32(), "label": pa.int32()}
)
_ROWS_PER_CHUNK = 4096


class Batch(NamedTuple):
    """Rows laid end to end. `ids` and `slots` have an entry per token, the others one per row."""

    ids: torch.Tensor
    slots: torch.Tensor
    lengths: list[int]
    anchors: list[int]
    """Where the mask is. With no mask: where a pair's second text starts, or 0."""
    tasks: torch.Tensor
    labels: torch.Tensor


@dataclass(frozen=True)
class Examples:
    """The rows of one or more tasks, task after task."""

    table: pa.Table
    task_sizes: tuple[int, ...]

    @classmethod
    def encode(cls, rows: pa.Table, prompt: Prompt, tokenizer: Any, *, quietly: bool = False) -> Examples:
        template, cut = Template(prompt, tokenizer), 0
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, _SCHEMA) as writer:
                for chunk in rows.to_batches(_ROWS_PER_CHUNK):
                    if not len(chunk):
                        continue
                    columns = chunk.to_pydict()
                    ids, slots, anchors, was_cut = zip(*template.fill(columns), strict=True)
                    labels = columns.get("label", [0] * len(chunk))
                    writer.write(pa.record_batch([ids, slots, anchors, labels], _SCHEMA))
                    cut += sum(was_cut)
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if cut and not quietly:
            note(f"{prompt.task}: cut the middle out of {cut} row(s) longer than {prompt.max_length} tokens.")
        return cls(pa.ipc.open_stream(pa.py_buffer(mapped)).read_all(), (len(rows),))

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
        return Examples(self.table.filter(wanted), tuple(sizes.tolist()))

    def batch(self, rows: np.ndarray, device: torch.device) -> Batch:
        # `take` would first copy the table's chunks into one.
        picked = pa.concat_tables(self.table.slice(row, 1) for row in rows.tolist())

        def tensor(values: Any) -> torch.Tensor:
            return torch.from_numpy(np.array(values, np.int64)).to(device)

        return Batch(
            ids=tensor(pc.list_flatten(picked["ids"])),
            slots=tensor(pc.list_flatten(picked["slots"])),
            lengths=self.lengths[rows].tolist(),
            anchors=picked["anchor"].to_pylist(),
            tasks=tensor(self.tasks[rows]),
            labels=tensor(self.labels[rows]),
        )
