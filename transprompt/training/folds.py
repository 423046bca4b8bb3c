"""Cross-validation's split of a task's rows."""

import numpy as np

from transprompt.data.task import rank_in_class


def held_out_masks(labels: np.ndarray, folds: int, seed: int) -> list[np.ndarray]:
    """For each fold, the rows that it holds out. The only row of a class is never among them."""
    fold = np.empty(len(labels), np.int64)
    fold[np.lexsort((rank_in_class(labels, seed), labels))] = np.arange(len(labels)) % folds
    fold[np.bincount(labels)[labels] == 1] = -1
    return [fold == index for index in range(folds)]
