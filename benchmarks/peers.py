"""Accuracy with default settings and only the training file, beside SetFit and a frozen encoder."""

import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import tyro

from benchmarks.saved import saved_or_measured
from transprompt import Classifier, Task
from transprompt.files.paper import DATA_VARIABLE

PAPER_TASKS = ("SST-2", "cr", "SNLI", "QQP")
OTHER_TASKS = ("trec", "sst-5", "subj", "clinc150")
SYSTEMS = ("transprompt", "frozen", "setfit")

Texts = list[tuple[str, ...]]


@dataclass(frozen=True)
class Benchmark:
    tasks: tuple[str, ...] = PAPER_TASKS + OTHER_TASKS
    systems: tuple[str, ...] = SYSTEMS
    setfit_steps: int = 100
    """The most steps that SetFit takes. Its default is one pass over all pairs of rows."""
    results: Path = Path("runs/peers.jsonl")


def read(name: str) -> Task:
    if name in PAPER_TASKS:
        return Task.read(name, shots=16, split=13, test_rows=1000)
    return Task.read(Path(os.environ[DATA_VARIABLE], "other", name), test_rows=1000)


def texts_and_labels(rows: pa.Table) -> tuple[Texts, list[int]]:
    """The labels are bare numbers, so that no system learns from their names."""
    return [tuple(row.values()) for row in rows.drop_columns("label").to_pylist()], rows["label"].to_pylist()


def transprompt(train: Texts, labels: list[int], test: Texts) -> tuple[np.ndarray, str]:
    classifier = Classifier().fit(train, labels)
    return classifier.predict(test), classifier.model_.model_name


def frozen(train: Texts, labels: list[int], test: Texts) -> tuple[np.ndarray, str]:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    encoder = SentenceTransformer("sentence-transformers/all-mpnet-base-v2")

    def features(texts: Texts) -> np.ndarray:
        first, *second = (encoder.encode(list(half)) for half in zip(*texts, strict=True))
        # Sentence-BERT's features for a pair.
        return np.hstack([first, *second, *(abs(first - other) for other in second)])

    return LogisticRegression(max_iter=1000).fit(features(train), labels).predict(features(test)), ""


def setfit(train: Texts, labels: list[int], test: Texts, most_steps: int) -> tuple[np.ndarray, str]:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained("sentence-transformers/paraphrase-mpnet-base-v2")
    counts = np.bincount(labels)
    # Its default sampler takes every pair of unlike rows, and as many pairs of like ones, 16 to a step.
    steps = int(np.ceil((counts.sum() ** 2 - (counts**2).sum()) / 16))
    with tempfile.TemporaryDirectory() as folder:
        capped = {"max_steps": most_steps} if steps > most_steps else {}
        arguments = TrainingArguments(output_dir=folder, save_strategy="no", report_to="none", **capped)
        rows = Dataset.from_dict({"text": [" ".join(row) for row in train], "label": labels})
        Trainer(model=model, args=arguments, train_dataset=rows).train()
    return model.predict([" ".join(row) for row in test], as_numpy=True), f"{min(steps, most_steps)} of {steps} steps"


def measure(system: str, name: str, benchmark: Benchmark) -> dict:
    task = read(name)
    (train, labels), (test, truth) = texts_and_labels(task.train), texts_and_labels(task.test)
    started = time.process_time()
    if system == "setfit":
        predicted, detail = setfit(train, labels, test, benchmark.setfit_steps)
    else:
        predicted, detail = {"transprompt": transprompt, "frozen": frozen}[system](train, labels, test)
    return {
        "accuracy": float(np.mean(predicted == np.array(truth))),
        "rows": len(truth),
        "cpu_seconds": round(time.process_time() - started),
        "detail": detail,
    }


def main(benchmark: Benchmark) -> None:
    def accuracy(system: str, name: str) -> float:
        key = {"system": system, "task": name}
        return saved_or_measured(benchmark.results, key, lambda: measure(system, name, benchmark))["accuracy"]

    table = np.array([[accuracy(system, name) for system in benchmark.systems] for name in benchmark.tasks])
    print(f"{'':10}" + "".join(f"{system:>13}" for system in benchmark.systems))
    for name, row in [*zip(benchmark.tasks, table, strict=True), ("mean error", 1 - table.mean(0))]:
        print(f"{name:10}" + "".join(f"{100 * value:13.1f}" for value in row))


if __name__ == "__main__":
    main(tyro.cli(Benchmark))
