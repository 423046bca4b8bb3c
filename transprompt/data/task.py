"""A task: its classes, and one Arrow table for each of its splits."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from transprompt.config import Columns, Selection, TaskOptions, Wording
from transprompt.data.labels import Label, find_classes
from transprompt.data.rows import LabelledRows
from transprompt.data.source import Source
from transprompt.errors import InputError
from transprompt.files.sources import read_source
from transprompt.progress import note


@dataclass(frozen=True)
class Task:
    """Each table has `text`, for pairs `text_pair`, and `label`, an index into `classes`."""

    name: str
    classes: tuple[Label, ...]
    train: pa.Table = field(repr=False)
    dev: pa.Table | None = field(default=None, repr=False)
    test: pa.Table | None = field(default=None, repr=False)
    wording: Wording = field(default_factory=Wording, repr=False)
    columns: Columns = field(default_factory=Columns, repr=False)
    """Where its file held the texts and the labels. Prediction looks there first."""

    @classmethod
    def read(cls, source: Any, **options: Any) -> Task:
        """Reads a file, a folder of splits, a data frame, a Hugging Face data set, or one of the paper's tasks."""
        chosen = TaskOptions.of(**options)
        found = read_source(source, chosen)
        task = cls._of_source(replace(found, name=chosen.name or found.name)).worded(chosen.only(Wording))
        return task._select(chosen.replace(shots=None) if found.already_sampled else chosen)

    @classmethod
    def of(cls, texts: Iterable[Any], labels: Iterable[Any], *, name: str = "task", **wording: Any) -> Task:
        """A task from texts, or pairs of texts, and their labels."""
        splits = {"train": LabelledRows.of(texts, labels, name)}
        return cls._of_source(Source(name, splits, wording=Wording.of(**wording)))

    @classmethod
    def _of_source(cls, source: Source) -> Task:
        splits = {split: rows.without_blank_labels() for split, rows in source.splits.items()}
        # Held-out rows with no text stay: the model will meet such rows, and they count against it.
        train = splits["train"] = splits["train"].without_blank_texts()
        classes = find_classes(train.labels, source.name)
        for rows in splits.values():
            if rows.texts.column_names != train.texts.column_names:
                raise InputError(f"Of {train.origin} and {rows.origin}, only one holds pairs of texts.")
        tables = {split: rows.table(classes) for split, rows in splits.items() if rows.labels}
        return cls(source.name, classes, wording=source.wording, columns=source.columns, **tables)

    @property
    def has_pairs(self) -> bool:
        return "text_pair" in self.train.column_names

    def worded(self, wording: Wording) -> Task:
        """The task with the template and the label words that `wording` states."""
        return replace(self, wording=self.wording.replace(**wording.model_dump(exclude_none=True)))

    def k_shot(self, shots: int, seed: int) -> Task:
        """`shots` training rows per class. With no development set, as many of the other rows become one."""
        labels = self.train["label"].to_numpy()
        rank = rank_in_class(labels, seed)
        counts = np.bincount(labels)
        if counts.min() < shots:
            rarest = self.classes[counts.argmin()]
            note(f"{self.name}: {rarest!r} has only {counts.min()} of the {shots} rows asked for.")
        dev = self.dev
        if dev is None and counts.min() > shots:
            dev = self.train.filter((rank >= shots) & (rank < 2 * shots))
        return replace(self, train=self.train.filter(rank < shots), dev=dev)

    def with_test_rows(self, most: int | None) -> Task:
        if not (self.test and most):
            return self
        # Not the split's seed: every split is measured on the same rows.
        drawn = np.random.default_rng(0).permutation(len(self.test))[:most]
        return replace(self, test=self.test.take(np.sort(drawn)))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything in the task that can change a trained model."""
        digest = hashlib.sha256(repr((self.classes, self.wording, self.columns)).encode())
        for table in (self.train, self.dev):
            digest.update(b"split")
            for batch in table.to_batches(4096) if table else ():
                for row in batch.to_pylist():
                    digest.update(repr(row).encode())
        return digest.hexdigest()[:16]

    def _select(self, selection: Selection) -> Task:
        task = self.k_shot(selection.shots, selection.split) if selection.shots else self
        return task.with_test_rows(selection.test_rows)


def rank_in_class(labels: np.ndarray, seed: int) -> np.ndarray:
    """Each row's place in a shuffle of its own class."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    rank = np.empty(len(labels), np.int64)
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return rank
