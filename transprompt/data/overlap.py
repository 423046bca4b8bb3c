"""Keeps held-out texts out of training, across all the tasks of a run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transprompt.data.spool import filtered
from transprompt.data.task import Task
from transprompt.errors import InputError, listed
from transprompt.progress import note

_PART_ROWS = 50_000


def without_overlap(tasks: Sequence[Task], *, keep: bool = False) -> list[Task]:
    """Drops the training rows that are in any development or test set. `keep` only counts them."""
    held_out = [_keys(table) for task in tasks for table in (task.dev, task.test) if table]
    if not held_out:
        return list(tasks)
    known = pa.concat_arrays(held_out)

    def overlapping(task: Task) -> np.ndarray:
        # Large parts, since each call hashes all the known texts again.
        parts = (task.train.slice(start, _PART_ROWS) for start in range(0, len(task.train), _PART_ROWS))
        return np.concatenate([pc.is_in(_keys(part), known).to_numpy(zero_copy_only=False) for part in parts])

    return [_without(task, overlapping(task), keep) for task in tasks]


def _without(task: Task, overlapping: np.ndarray, keep: bool) -> Task:
    if not overlapping.any():
        return task
    verb = "kept" if keep else "left out"
    note(f"{task.name}: {verb} {overlapping.sum()} training row(s) that are also in a dev or test set.")
    if keep:
        return task
    train = filtered(task.train, ~overlapping)
    left = set(pc.unique(train["label"]).to_pylist())
    if emptied := [label for index, label in enumerate(task.classes) if index not in left]:
        raise InputError(
            f"In task {task.name!r}, every training row labelled {listed(emptied)} is also in a dev or test "
            "set. Hold out other rows, or pass --keep-overlap."
        )
    return replace(task, train=train)


def _keys(table: pa.Table) -> pa.Array:
    """Texts without case, spaces or punctuation, which differ between copies of one corpus."""
    halves = []
    for column in table.drop_columns("label").columns:
        bare = pc.replace_substring_regex(pc.utf8_lower(column), r"[\pP\pZ\s]+", "")
        halves.append(pc.if_else(pc.equal(bare, ""), column, bare))
    return pc.binary_join_element_wise(*halves, pa.scalar("\t", pa.large_string())).combine_chunks()
