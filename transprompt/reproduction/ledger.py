"""A JSON Lines file with a line for each system, setting, model, task and split."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from transprompt import storage
from transprompt.config import describe
from transprompt.errors import InputError

LEDGER = "ledger.jsonl"
SCORES = "scores.csv"
"""Table 6 lies beside the ledger, which holds no texts."""


class Cell(BaseModel, frozen=True, extra="allow"):
    system: str
    setting: str
    model: str
    task: str
    split: int
    accuracy: float = Field(ge=0, le=1)
    f1: float | None
    """Of the positive class for two classes, and else the mean over the classes."""
    test_rows: int
    seconds: float
    """The task's share of its experiment's time."""
    commit: str
    protocol: str
    config: dict[str, Any]
    labels: list[str] = []
    confusion: list[list[int]] = []
    curves: dict[str, list[float]] = {}

    @property
    def key(self) -> tuple[str, str, str, str, int]:
        return self.system, self.setting, self.model, self.task, self.split


def read_ledger(location: str) -> list[Cell]:
    cells = []
    for number, line in enumerate(storage.read_whole(location).splitlines() if storage.exists(location) else (), 1):
        try:
            cells += [Cell.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise InputError(f"Line {number} of {location} is no cell of a ledger: {describe(error)[:200]}") from None
    return cells


def record(location: str, cells: Iterable[Cell]) -> None:
    """A cell replaces the one with its key."""
    merged = {cell.key: cell for cell in [*read_ledger(location), *cells]}
    lines = (json.dumps(merged[key].model_dump(exclude_defaults=True)) + "\n" for key in sorted(merged))
    storage.write_whole(location, "".join(lines).encode())
