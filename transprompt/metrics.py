"""How well predictions match the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transprompt.data.labels import Label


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
