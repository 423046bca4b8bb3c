"""Rows laid end to end with no padding, as the model reads them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from transprompt.data.template import PLAIN, spans


class Batch(NamedTuple):
    """A row is one text, or two where a sentence encoder reads the halves of a pair apart."""

    ids: torch.Tensor
    slots: torch.Tensor
    """For each token, its pseudo token among those of all tasks."""
    positions: torch.Tensor
    texts: torch.Tensor
    """For each token, the number of its text."""
    bounds: torch.Tensor
    """Where each text starts, and where the last ends."""
    masks: torch.Tensor
    """For each row, the place of its mask."""
    first_texts: torch.Tensor
    last_texts: torch.Tensor
    tasks: torch.Tensor
    labels: torch.Tensor
    numbers: torch.Tensor
    """The memory of all the fields above, so that one copy moves them."""
    lengths: list[int]
    """Of each text. These stay on the host."""

    @classmethod
    def of(cls, rows: pa.RecordBatch, tasks: np.ndarray) -> Batch:
        sizes, splits = rows["ids"].value_lengths().to_numpy(), rows["split"].to_numpy()
        halves = np.stack([splits, sizes - splits], axis=1).ravel()
        lengths = halves[halves > 0]
        last_texts = np.cumsum(1 + (splits > 0)) - 1
        fields = [
            rows["ids"].flatten().to_numpy(),
            rows["slots"].flatten().to_numpy() + np.repeat(tasks, sizes) * (PLAIN + 1),
            spans(np.zeros_like(lengths), lengths),
            np.repeat(np.arange(len(lengths)), lengths),
            np.append(0, lengths.cumsum()),
            sizes.cumsum() - sizes + rows["mask"].to_numpy(),
            last_texts - (splits > 0),
            last_texts,
            tasks,
            rows["label"].to_numpy(),
        ]
        numbers = torch.from_numpy(np.concatenate(fields, dtype=np.int64))
        return cls._make([*numbers.split([len(field) for field in fields]), numbers, lengths.tolist()])

    @property
    def membership(self) -> torch.Tensor:
        """By text and token: 1 if the token is the text's."""
        return (torch.arange(len(self.lengths), device=self.ids.device)[:, None] == self.texts).float()

    def to(self, device: torch.device) -> Batch:
        numbers = send(self.numbers, device)
        return Batch._make([*numbers.split([len(field) for field in self[:-2]]), numbers, self.lengths])


def send(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy need not wait for the GPU's earlier work."""
    return values.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else values.to(device)
