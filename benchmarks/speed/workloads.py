"""The texts that every system is timed on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from transprompt import Task

Kind = Literal["short", "pairs", "mixed"]

BATCH_SIZE = 16
MAX_LENGTH = 256
_SENTENCES_IN_A_LONG_TEXT = 8
_LONG_SHARE = 0.125


@dataclass(frozen=True)
class Workload:
    rows: list[tuple[str, ...]]
    labels: list[int]
    words: tuple[str, ...]

    @property
    def joined(self) -> list[str]:
        return [" ".join(row) for row in self.rows]

    def prompted(self, mask: str) -> list[str]:
        return [f"{row[0]}? {mask}, {row[1]}" if len(row) == 2 else f"{row[0]} It was {mask}." for row in self.rows]

    def task(self) -> Task:
        return Task.of(self.rows, self.labels, label_words=dict(enumerate(self.words)))


@cache
def workload(kind: Kind, size: int) -> Workload:
    """SST-2's sentences, MNLI's pairs, or SST-2 with an eighth of its rows lengthened. Rows are drawn at random."""
    table, random = _training_rows("MNLI" if kind == "pairs" else "SST-2"), np.random.default_rng(0)
    drawn = table.take(random.integers(len(table), size=size))
    rows = [tuple(row.values()) for row in drawn.drop_columns("label").to_pylist()]
    if kind == "mixed":
        for at in range(0, size, round(1 / _LONG_SHARE)):
            texts = table["text"].take(random.integers(len(table), size=_SENTENCES_IN_A_LONG_TEXT)).to_pylist()
            rows[at] = (" ".join(" ".join(texts).split()[:170]),)
    words = ("No", "Yes", "Maybe") if kind == "pairs" else ("terrible", "great")
    return Workload(rows, [at % len(words) for at in range(size)], words)


@cache
def _training_rows(name: str):
    rows = Task.read(name).train
    # So that no system has to cut a row.
    return rows.filter([sum(map(len, row.values())) < 800 for row in rows.drop_columns("label").to_pylist()])
