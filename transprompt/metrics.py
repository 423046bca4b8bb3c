"""How well predictions match the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transprompt.data.labels import Label

METRICS = "metrics.json"
LARGEST_MATRIX = 12
_COMMONEST_MISTAKES = 15


def measure(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[Label]) -> dict[str, Any]:
    """From class indices. The confusion matrix has a row per true class and a column per predicted one."""
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (truth, predicted), 1)
    right, actual, claimed = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    f1 = 2 * right / np.maximum(actual + claimed, 1)
    return {
        "accuracy": float(right.sum() / len(truth)),
        "macro_f1": float(f1[actual + claimed > 0].mean()),
        "rows": len(truth),
        "classes": [
            {
                "label": label,
                "precision": float(right[at] / max(int(claimed[at]), 1)),
                "recall": float(right[at] / max(int(actual[at]), 1)),
                "f1": float(f1[at]),
                "rows": int(actual[at]),
            }
            for at, label in enumerate(classes)
        ],
        "confusion": confusion.tolist(),
    }


def commonest_mistakes(labels: Sequence[str], confusion: Sequence[Sequence[int]]) -> list[tuple[int, str, str]]:
    """Each is a count, the true class and the predicted one. They stand in for a matrix that is too large to show."""
    mistakes = [
        (count, truth, guess)
        for truth, row in zip(labels, confusion, strict=True)
        for guess, count in zip(labels, row, strict=True)
        if count and truth != guess
    ]
    return sorted(mistakes, reverse=True)[:_COMMONEST_MISTAKES]


def held_out_split(entry: dict[str, Any]) -> str | None:
    """The most telling of the measurements that a run made of a task."""
    return next((split for split in ("test", "cv", "dev") if split in entry), None)
