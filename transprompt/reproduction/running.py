"""One experiment, from the paper's data to cells of the ledger."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transprompt import storage
from transprompt.config import Settings, Thrift
from transprompt.data.overlap import without_overlap
from transprompt.data.spool import filtered
from transprompt.data.task import Task
from transprompt.files.writing import write_tables
from transprompt.model.network import CURVE
from transprompt.pipeline import Run, meta_start
from transprompt.progress import unwatched
from transprompt.reproduction.ledger import SCORES, Cell
from transprompt.reproduction.protocols import CURVES, SHOTS, Experiment, Protocol
from transprompt.reproduction.published import GROUPS
from transprompt.training.prototypes import score_in_process
from transprompt.training.replay import local_engine
from transprompt.training.setup import prepare
from transprompt.training.stages import meta_train, quality, specialise
from transprompt.typicality import scored_rows

_FULL_DEV_ROWS = 200
_TUNING_ROWS = 1000

Figures = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Bench:
    """What all the experiments of a reproduction share."""

    out: str
    data_dir: str | None
    commit: str
    thrift: Thrift
    tuning: bool = False
    """Measure on rows held out of the full training files, in place of the test rows."""

    def setting(self, experiment: Experiment) -> str:
        return experiment.setting + "-tuning" * self.tuning

    def unfinished(self, experiments: Sequence[Experiment], cells: Sequence[Cell]) -> list[Experiment]:
        """Each once, though two parts of a protocol may ask for it."""
        done = {(cell.protocol, *cell.key) for cell in cells}
        return [
            own
            for own in {experiment.name: experiment for experiment in experiments}.values()
            if any(
                (own.protocol, own.settings.system, self.setting(own), own.settings.model, task, own.split) not in done
                for task in own.measured
            )
        ]

    def write_scores(self, protocol: Protocol, *, again: bool) -> None:
        if again or not storage.exists(f"{self.out}/{SCORES}"):
            tasks = [
                Task.read(name, shots=SHOTS, split=protocol.splits[0], data_dir=self.data_dir) for name in GROUPS[0]
            ]
            write_tables(
                scored_rows(tasks, Settings(model=protocol.model, **dict(self.thrift))), f"{self.out}/{SCORES}"
            )

    def run(self, experiment: Experiment) -> list[Cell]:
        started, settings = time.monotonic(), experiment.settings.replace(**dict(self.thrift))
        tasks = self.read(experiment)
        if experiment.setting.startswith(CURVES):
            figures = _dev_curves(tasks, settings)
        else:
            figures = self._fit(experiment, tasks, settings)
        config = settings.model_dump(exclude={"model", "system", *Thrift.model_fields} - {"precision"})
        shared: dict[str, Any] = {
            "system": settings.system,
            "setting": self.setting(experiment),
            "model": settings.model,
            "split": experiment.split,
            "seconds": round((time.monotonic() - started) / len(figures), 1),
            "commit": self.commit,
            "protocol": experiment.protocol,
        }
        return [
            Cell(
                task=task.name,
                config=config | {"rates": experiment.rates, "train_rows": len(task.train)} | dict(task.wording),
                **shared,
                **figures[task.name],
            )
            for task in tasks
            if task.name in figures
        ]

    def read(self, experiment: Experiment) -> list[Task]:
        options = {"data_dir": self.data_dir, "test_rows": experiment.test_rows}
        if experiment.setting == "full":
            # The cap comes last, or it would be met with rows that are then dropped.
            tasks = without_overlap([_with_dev(Task.read(name, data_dir=self.data_dir)) for name in experiment.tasks])
            return [_capped(task, experiment) for task in tasks]
        tasks = [Task.read(name, shots=SHOTS, split=experiment.split, **options) for name in experiment.tasks]
        tasks = without_overlap(tasks, keep=True)
        return [self._on_tuning_rows(task, experiment) for task in tasks] if self.tuning else tasks

    def _on_tuning_rows(self, task: Task, experiment: Experiment) -> Task:
        whole = replace(Task.read(task.name, data_dir=self.data_dir), dev=task.dev, test=task.train)
        [rest] = without_overlap([whole])
        order = np.random.default_rng(0).permutation(len(rest.train))
        return replace(task, test=rest.train.take(order[: min(_TUNING_ROWS, experiment.test_rows or _TUNING_ROWS)]))

    def _fit(self, experiment: Experiment, tasks: Sequence[Task], settings: Settings) -> Figures:
        folder = f"{self.out}/.experiments/{experiment.name}"
        run = Run(folder, settings, rates=experiment.rates, overwrite=True)
        if experiment.unseen:
            run.meta_train([task for task in tasks if task.name != experiment.unseen])
            report = run.adapt(f"{folder}/meta", [task for task in tasks if task.name == experiment.unseen])
        else:
            report = run.fit(tasks)
        storage.remove_manifests_first(folder)
        return {name: _figures(entry["test"]) for name, entry in report.items()}


def _with_dev(task: Task) -> Task:
    held = np.random.default_rng(0).permutation(len(task.train)) < min(_FULL_DEV_ROWS, len(task.train) // 5)
    return replace(task, train=filtered(task.train, ~held), dev=filtered(task.train, held))


def _capped(task: Task, experiment: Experiment) -> Task:
    kept = np.random.default_rng(experiment.split).permutation(len(task.train)) < (experiment.train_rows or np.inf)
    return replace(task, train=filtered(task.train, kept)).with_test_rows(experiment.test_rows)


def _figures(test: dict[str, Any]) -> dict[str, Any]:
    classes = test["classes"]
    return {
        "accuracy": round(test["accuracy"], 6),
        "f1": round(classes[1]["f1"] if len(classes) == 2 else test["macro_f1"], 6),
        "test_rows": test["rows"],
        "labels": [str(entry["label"]) for entry in classes],
        "confusion": test["confusion"],
    }


def _dev_curves(tasks: Sequence[Task], settings: Settings) -> Figures:
    """For Figure 3: the accuracy on the dev rows after each epoch of each stage."""
    meta, joint = meta_start(tasks, settings)
    during_mma: list[float] = []

    def score() -> np.ndarray:
        assert joint.dev
        during_mma.append(round(quality(meta, joint.dev).accuracy, 4))
        return score_in_process(meta, joint.train, settings)

    meta_train(local_engine(meta, settings), joint.train, settings, score, unwatched)
    figures: Figures = {}
    for task in tasks:
        model = specialise(meta.copy(), prepare(meta, task, settings), settings, unwatched)
        during_tms = model.curves[f"{CURVE}dev_accuracy"].double().round(decimals=4).tolist()
        curves = {"mma": during_mma, "tms": during_tms}
        figures[task.name] = {"accuracy": during_tms[-1], "f1": None, "test_rows": 0, "curves": curves}
    return figures
