"""Saving a stage between two steps, in one form for any engine and any number of workers."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from transprompt import storage
from transprompt.claim import Claim
from transprompt.errors import InputError, first_line
from transprompt.training.engine import Engine, Step, Tensors

_SHARE_OF_TIME = 0.04
# Stands in for the cost of a save until one has been timed.
_BYTES_PER_SECOND = 500e6
_PARTS = ("weights", "moments", "notes")


@dataclass(frozen=True)
class Shelf:
    """Where a stage keeps its unfinished work."""

    claim: Claim
    folder: str
    recipe: dict[str, Any]

    def inside(self, name: str) -> Shelf:
        return replace(self, folder=f"{self.folder}/{name}")

    def finish(self, result: Any) -> None:
        """Puts the stage's result in place of its checkpoint."""
        with storage.writing(self.folder, {"recipe": self.recipe, "result": result}, self.claim.check):
            pass

    def result(self) -> Any:
        return (storage.read_manifest(self.folder) or {}).get("result")

    def clear(self) -> None:
        self.claim.check()
        storage.remove_manifests_first(self.folder)


@dataclass
class Progress:
    """All that a stage needs to go on, beside its engine. The rate, the sampler and dropout follow from `step`."""

    step: int = 0
    epoch: int = 0
    notes: Tensors = field(default_factory=dict)
    """What the stage keeps from one epoch for the next."""


class Pace:
    """Allows a save whenever all the saves so far, and it, fit into their share of the time."""

    def __init__(self, expected_cost: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.cost, self.clock, self.started, self.spent = expected_cost, clock, clock(), 0.0

    def is_due(self) -> bool:
        return self.spent + self.cost <= _SHARE_OF_TIME * (self.clock() - self.started)

    @contextmanager
    def timing(self) -> Iterator[None]:
        began = self.clock()
        yield
        # One slow save, as in an outage, must not put off the next for long.
        self.cost = min(self.clock() - began, 2 * self.cost + 1)
        self.spent += self.cost


class Checkpoints:
    """Every rank makes the same calls, and rank 0 writes."""

    def __init__(self, engine: Engine, progress: Progress, shelf: Shelf | None) -> None:
        self.engine, self.progress, self.shelf = engine, progress, shelf
        self.pace = Pace(len(_PARTS) * engine.weight_bytes / _BYTES_PER_SECOND)

    def restore(self, any_step: list[Step]) -> None:
        if not self.shelf or "step" not in (manifest := storage.read_manifest(self.shelf.folder) or {}):
            return
        try:
            with storage.reading(self.shelf.folder, manifest) as files:
                weights, moments, notes = (load_file(files / f"{part}.safetensors") for part in _PARTS)
        except OSError as error:
            raise InputError(
                f"Cannot read the checkpoint in {self.shelf.folder} ({first_line(error)}). Delete it to start afresh."
            ) from error
        self.engine.restore(weights, moments, manifest["step"], any_step)
        self.progress.step, self.progress.epoch = manifest["step"], manifest["epoch"]
        self.progress.notes.update({name: note.clone() for name, note in notes.items()})

    def save_if_due(self) -> None:
        if self.shelf and self.engine.agree(self.pace.is_due()):
            with self.pace.timing():
                self.save()

    def save(self) -> None:
        if not self.shelf or not self.progress.step:
            return
        parts = (self.engine.weights(), self.engine.moments(), self.progress.notes)
        if self.engine.rank == 0:
            check_finite(torch.nn.utils.get_total_norm(parts[0].values()), self.progress.step)
            manifest = {"recipe": self.shelf.recipe, "step": self.progress.step, "epoch": self.progress.epoch}
            with storage.writing(self.shelf.folder, manifest, self.shelf.claim.check) as files:
                for name, tensors in zip(_PARTS, parts, strict=True):
                    save_file(tensors, files / f"{name}.safetensors")


def check_finite(value: torch.Tensor, step: int) -> None:
    if not value.isfinite():
        raise InputError(f"The loss is not finite at step {step}. Lower the learning rate.")
