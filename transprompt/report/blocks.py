"""What a report is made of, whatever its format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from transprompt.metrics import LARGEST_MATRIX, commonest_mistakes


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """So many columns hold words, and the rest numbers."""


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    y_title: str
    xs: Sequence[float]
    lines: Mapping[str, Sequence[float]]
    logarithmic: bool = False
    """Of x."""
    stepped: bool = False

    @classmethod
    def by_epoch(cls, title: str, y_title: str, lines: Mapping[str, Sequence[float]]) -> Chart:
        return cls(title, "Epoch", y_title, range(1, max(map(len, lines.values())) + 1), lines)


Block = Table | Chart


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    blocks: Sequence[Block]

    @property
    def filled(self) -> list[Block]:
        return [block for block in self.blocks if (block.rows if isinstance(block, Table) else block.xs)]


def confusion_table(title: str, labels: Sequence[str], confusion: Sequence[Sequence[int]]) -> Table:
    if len(labels) > LARGEST_MATRIX:
        rows = [[truth, guess, str(count)] for count, truth, guess in commonest_mistakes(labels, confusion)]
        return Table(title, ["True", "Predicted", "Rows"], rows, text_columns=2)
    rows = [[label, *map(str, counts)] for label, counts in zip(labels, confusion, strict=True)]
    return Table(title, ["True ↓, predicted →", *labels], rows)
