"""The order of the stages, and what a run keeps in its folder."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from transprompt import storage
from transprompt.config import Settings
from transprompt.data.task import Task
from transprompt.errors import InputError
from transprompt.model.network import PromptModel
from transprompt.model.prediction import evaluate
from transprompt.model.stored import Record, load_model, open_manifest, record_of, save_model
from transprompt.progress import note, track
from transprompt.training.folds import held_out_masks
from transprompt.training.loop import total_steps
from transprompt.training.runner import InProcess, Runner, Trial
from transprompt.training.setup import add_tasks, blank_model, check_names, check_same_model, prepare
from transprompt.training.stages import Scores
from transprompt.training.sweep import Order, adapt_all, run_trials

META = "meta"
METRICS = "metrics.json"


def train_meta(tasks: Sequence[Task], settings: Settings, runner: Runner) -> tuple[PromptModel, Scores]:
    if not tasks:
        raise InputError("Meta-training needs at least one task.")
    check_names(tasks)
    model = blank_model(settings)
    examples = add_tasks(model, [prepare(model, task, settings) for task in tasks], settings)
    with track("Meta-training", total_steps(len(examples), settings)) as advance:
        scores = runner.meta_train(model, examples, settings, advance)
    return model.eval(), scores


@contextmanager
def scratch_in(out: str) -> Iterator[str]:
    """A place beside the results, so that every node reaches it and a model moves out of it in one step."""
    folder = f"{out}/.scratch-{secrets.token_hex(4)}"
    try:
        yield folder
    finally:
        storage.remove(folder)


@dataclass
class Run:
    """A stage whose model is already in `out`, from the same data and settings, is not run again."""

    out: str
    settings: Settings
    runner: Runner = field(default_factory=InProcess)
    rates: Sequence[float] = ()
    """The learning rates to sweep."""
    overwrite: bool = False

    def fit(self, seen: Sequence[Task], unseen: Sequence[Task] = (), folds: int = 0) -> dict[str, Any]:
        tasks = [*seen, *unseen]
        if len(tasks) == 1:
            seen = []
        origin = _digest(self._meta_recipe(seen)) if seen else None
        pending = self._pending(tasks, origin)
        meta = self.meta_train(seen) if seen else None
        if pending:
            self._adapt(meta or blank_model(self.settings), pending, origin)
        return self._report(tasks, self._cross_validate(tasks, len(seen), folds) if folds else {})

    def meta_train(self, tasks: Sequence[Task]) -> PromptModel:
        folder, recipe = f"{self.out}/{META}", self._meta_recipe(tasks)
        if self._is_done(folder, recipe):
            return load_model(folder, "meta-learner")[0].place(self.settings)
        self._check_writable()
        model, scores = train_meta(tasks, self.settings, self.runner)
        spreads = [dict(zip(("min", "median", "max"), row, strict=True)) for row in scores.spreads.tolist()]
        for epoch in sorted({1, len(spreads)}) if spreads else ():
            note("s(x) after epoch {}: {min:.3f} to {max:.3f}, median {median:.3f}".format(epoch, **spreads[epoch - 1]))
        record = Record(kind="meta-learner", settings=self.settings, recipe=recipe, results={"scores": spreads})
        save_model(model, record, folder)
        return model

    def adapt(self, meta_folder: str, tasks: Sequence[Task]) -> dict[str, Any]:
        manifest = open_manifest(meta_folder, "meta-learner")
        check_same_model(manifest["model_name"], self.settings)
        origin = _digest(record_of(manifest).recipe or manifest["files"])
        if pending := self._pending(tasks, origin):
            self._adapt(load_model(meta_folder, "meta-learner")[0].place(self.settings), pending, origin)
        return self._report(tasks, {})

    def _pending(self, tasks: Sequence[Task], origin: str | None) -> list[Task]:
        check_names(tasks)
        for task in tasks:
            if task.name.casefold() in (META, METRICS) or task.name.startswith(".") or set(task.name) & set("/\\"):
                raise InputError(f"A task cannot be named {task.name!r}, since its folder bears its name.")
        self._check_writable()
        return [task for task in tasks if not self._is_done(f"{self.out}/{task.name}", self._recipe(task, origin))]

    def _adapt(self, meta: PromptModel, tasks: Sequence[Task], origin: str | None) -> None:
        orders = [
            Order(
                prepare(meta, task, self.settings),
                Record(
                    kind="classifier", settings=self.settings, columns=task.columns, recipe=self._recipe(task, origin)
                ),
                f"{self.out}/{task.name}",
            )
            for task in tasks
        ]
        with scratch_in(self.out) as scratch:
            adapt_all(self.runner, meta, orders, self.rates, scratch)

    def _cross_validate(self, tasks: Sequence[Task], seen: int, folds: int) -> dict[str, dict[str, Any]]:
        """Every fold trains its own meta-learner, which would otherwise have met the held-out rows."""
        masks = [held_out_masks(task.train["label"].to_numpy(), folds, self.settings.seed) for task in tasks]
        right, rows = np.zeros(len(tasks)), np.zeros(len(tasks), np.int64)
        for fold in range(folds):
            note(f"Cross-validation, fold {fold + 1} of {folds}")
            held = {at: own[fold] for at, own in enumerate(masks) if own[fold].any()}
            parts = [replace(task, train=task.train.filter(~own[fold])) for task, own in zip(tasks, masks, strict=True)]
            meta = train_meta(parts[:seen], self.settings, self.runner)[0] if seen else blank_model(self.settings)
            lessons = [prepare(meta, parts[at], self.settings) for at in held]
            trials = [
                Trial(lesson, self.settings, lesson.encode(tasks[at].train.filter(held[at]), meta))
                for at, lesson in zip(held, lessons, strict=True)
            ]
            for at, quality in zip(held, run_trials(self.runner, meta, trials, "Adapting"), strict=True):
                assert quality
                right[at] += quality.accuracy * held[at].sum()
                rows[at] += held[at].sum()
        return {
            task.name: {"accuracy": float(right[at] / rows[at]), "rows": int(rows[at]), "folds": folds}
            for at, task in enumerate(tasks)
            if rows[at]
        }

    def _report(self, tasks: Sequence[Task], estimates: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """Measures the stored models, and adds the figures to those of the folder's other tasks."""
        report: dict[str, Any] = {}
        for task in tasks:
            folder = f"{self.out}/{task.name}"
            settings = record_of(open_manifest(folder, "classifier")).settings
            entry: dict[str, Any] = {"train_rows": len(task.train), "learning_rate": settings.learning_rate}
            report[task.name] = entry
            if task.name in estimates:
                entry["cv"] = estimates[task.name]
            if held_out := {split: rows for split, rows in (("dev", task.dev), ("test", task.test)) if rows}:
                model = load_model(folder, "classifier")[0].place(self.settings)
                entry.update({split: evaluate(model, rows) for split, rows in held_out.items()})
        earlier = storage.read_json(f"{self.out}/{METRICS}") or {}
        storage.write_json(f"{self.out}/{METRICS}", earlier | report)
        return report

    def _meta_recipe(self, tasks: Sequence[Task]) -> dict[str, Any]:
        data = {f"the data of {task.name}": task.fingerprint() for task in tasks}
        return {"tasks": [task.name for task in tasks]} | self.settings.model_dump(exclude={"device"}) | data

    def _recipe(self, task: Task, origin: str | None) -> dict[str, Any]:
        return self._meta_recipe([task]) | {"rates": list(self.rates), "the meta-learner": origin}

    def _is_done(self, folder: str, recipe: dict[str, Any]) -> bool:
        manifest = storage.check_destination(folder)
        if manifest is None or self.overwrite:
            return False
        stored = manifest.get("recipe", {})
        for key, value in recipe.items():
            if stored.get(key) != value:
                detail = "" if key.startswith("the ") else f" ({stored.get(key)!r}, now {value!r})"
                raise InputError(
                    f"{folder} holds a model that differs in {key}{detail}. Choose another --out, or pass --overwrite."
                )
        note(f"{folder} is already trained.")
        return True

    def _check_writable(self) -> None:
        with scratch_in(self.out) as scratch:
            storage.write_whole(f"{scratch}/probe", b"")
        if not isinstance(storage.read_json(f"{self.out}/{METRICS}"), dict | None):
            raise InputError(f"{self.out}/{METRICS} is another program's. Choose another --out.")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
