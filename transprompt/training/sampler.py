"""The stratified sampler: large tasks are drawn more often, but only by the logarithm of their size."""

import math
from collections.abc import Sequence

import numpy as np


def task_probabilities(sizes: Sequence[int], smoothing: float) -> np.ndarray:
    weights = np.log(sizes) + smoothing
    return weights / weights.sum()


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return math.ceil(rows / batch_size)


def epoch_batches(sizes: Sequence[int], smoothing: float, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """The rows of each step. An epoch draws as many rows as there are, and depends on no earlier one."""
    random = np.random.default_rng([seed, epoch])
    tasks = random.choice(len(sizes), sum(sizes), p=task_probabilities(sizes, smoothing))
    rows = np.empty(len(tasks), np.int64)
    for task, size in enumerate(sizes):
        drawn = tasks == task
        # No row of a task comes again before all its others have come.
        rows[drawn] = sum(sizes[:task]) + np.resize(random.permutation(size), drawn.sum())
    return np.array_split(rows, steps_per_epoch(len(rows), batch_size))
