"""What three sentiment tasks lose when their labels are renamed, or an unrelated task joins them."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tyro

from benchmarks.peers import read, texts_and_labels
from benchmarks.saved import saved_or_measured
from transprompt import Classifier, Task
from transprompt.config import Settings
from transprompt.pipeline import Run

SENTIMENT_TASKS = ("SST-2", "mr", "cr")
_NAMED = ("negative", "positive")
# The letters run against the scale, so that their order is no help.
CASES = {"named": _NAMED, "renamed": ("b", "a"), "with TREC": _NAMED}


@dataclass(frozen=True)
class Benchmark:
    seeds: tuple[int, ...] = (13, 21, 42)
    """Each is both a published split and the run's seed."""
    test_rows: int = 500
    results: Path = Path("runs/robustness.jsonl")


def measure(case: str, seed: int, test_rows: int) -> dict[str, float]:
    names, tasks, tests = np.array(CASES[case]), [], {}
    for name in SENTIMENT_TASKS:
        whole = Task.read(name, shots=16, split=seed, test_rows=test_rows)
        (texts, labels), tests[name] = texts_and_labels(whole.train), texts_and_labels(whole.test)
        tasks.append(Task.of(texts, names[labels], name=name))
    if case == "with TREC":
        tasks.append(Task.of(*texts_and_labels(read("trec").train), name="trec"))
    with tempfile.TemporaryDirectory() as out:
        Run(out, Settings(seed=seed)).fit(tasks)
        return {
            name: Classifier.load(f"{out}/{name}").score(texts, names[labels])
            for name, (texts, labels) in tests.items()
        }


def main(benchmark: Benchmark) -> None:
    for case in CASES:
        rows = [
            saved_or_measured(
                benchmark.results, {"case": case, "seed": seed}, partial(measure, case, seed, benchmark.test_rows)
            )
            for seed in benchmark.seeds
        ]
        means = [100 * np.mean([row[name] for row in rows]) for name in SENTIMENT_TASKS]
        print(f"{case:10}" + "".join(f"{value:8.1f}" for value in [*means, np.mean(means)]))


if __name__ == "__main__":
    main(tyro.cli(Benchmark))
