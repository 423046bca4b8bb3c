"""How well `scores` finds training labels that were changed on purpose."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import tyro
from sklearn.metrics import roc_auc_score

from transprompt import Task
from transprompt.config import Settings
from transprompt.typicality import row_scores


@dataclass(frozen=True)
class Benchmark:
    tasks: tuple[str, ...] = ("SST-2", "mr", "cr")
    splits: tuple[int, ...] = (13, 21, 42)


def with_wrong_labels(task: Task, random: np.random.Generator) -> tuple[Task, np.ndarray]:
    """An eighth of the rows get another class."""
    labels, classes = task.train["label"].to_numpy(), len(task.classes)
    wrong = random.permutation(len(labels)) < len(labels) // 8
    changed = (labels + wrong * random.integers(1, classes, len(labels))) % classes
    train = task.train.drop_columns("label").append_column("label", pa.array(changed, task.train["label"].type))
    return replace(task, train=train), wrong


def main(benchmark: Benchmark) -> None:
    for split in benchmark.splits:
        random, clean = (
            np.random.default_rng(split),
            (Task.read(name, shots=16, split=split) for name in benchmark.tasks),
        )
        tasks, wrong = zip(*(with_wrong_labels(task, random) for task in clean), strict=True)
        print(f"split {split}: AUROC {roc_auc_score(np.concatenate(wrong), -row_scores(tasks, Settings())):.3f}")


if __name__ == "__main__":
    main(tyro.cli(Benchmark))
