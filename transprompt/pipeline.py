"""The order of the stages."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from transprompt import storage
from transprompt.claim import claimed
from transprompt.config import Settings
from transprompt.data.task import Task
from transprompt.errors import InputError
from transprompt.metrics import METRICS
from transprompt.model.inference import Reader
from transprompt.model.network import PromptModel
from transprompt.model.prediction import evaluate
from transprompt.model.stored import Record, load_model, open_manifest, record_of, save_model
from transprompt.progress import note, track
from transprompt.run_folder import RunFolder
from transprompt.systems import SYSTEMS
from transprompt.training.checkpoints import Shelf
from transprompt.training.choice import choose_models, related, shared_model
from transprompt.training.folds import held_out_masks
from transprompt.training.loop import total_steps
from transprompt.training.runner import InProcess, Runner, Trial
from transprompt.training.search import chosen_lesson
from transprompt.training.setup import (
    Lesson,
    add_tasks,
    blank_model,
    check_names,
    check_same_model,
    prepare,
    task_model,
)
from transprompt.training.stages import Quality
from transprompt.training.sweep import Order, adapt_all, run_trials

META = "meta"

_FOLDS = ".cross-validation"


def meta_start(tasks: Sequence[Task], settings: Settings, backbone: str | None = None) -> tuple[PromptModel, Lesson]:
    """An untrained meta-learner, and the rows of all its tasks."""
    check_names(tasks)
    if SYSTEMS[settings.system].stages == "alone":
        raise InputError(f"{settings.system} trains each task on its own, so it has no meta-learner. Use fit.")
    model = blank_model(backbone or shared_model(choose_models(tasks, settings)), settings)
    lessons = [prepare(model, task, settings) for task in tasks]
    add_tasks(model, lessons, settings)
    return model, Lesson.joint(lessons)


@dataclass
class Run(RunFolder):
    """A stage that `out` holds from the same data and settings is skipped if finished, and else resumed."""

    runner: Runner = field(default_factory=InProcess)

    def fit(self, seen: Sequence[Task], unseen: Sequence[Task] = (), folds: int = 0) -> dict[str, Any]:
        tasks, recipe = [*seen, *unseen], self._meta_recipe(seen)
        origin = _digest(recipe) if len(tasks) > 1 and self._stages != "alone" else None
        with claimed(self.out) as self.claim:
            pending = {task.name for task in self._pending(tasks, origin)}
            meta_is_done = origin is None or self._is_done(META, recipe)
            folds_recipe = self._meta_recipe(tasks) | {"seen tasks": len(seen), "folds": folds}
            folds_shelf = self._shelf(_FOLDS, folds_recipe) if folds else None

            def meta(together: Sequence[Task], backbone: str) -> PromptModel:
                return self._stored_meta() if meta_is_done else self._new_meta(together, backbone, recipe)

            if pending or not meta_is_done:
                for start, group in self._starts(seen, unseen, meta):
                    self._adapt(start, [task for task in group if task.name in pending], origin, f"{self.out}/{META}")
            estimates = self._cross_validate(tasks, len(seen), folds, folds_shelf) if folds_shelf else {}
            return self._report(tasks, estimates)

    def meta_train(self, tasks: Sequence[Task]) -> None:
        recipe = self._meta_recipe(tasks)
        with claimed(self.out) as self.claim:
            if not self._is_done(META, recipe):
                self._new_meta(tasks, None, recipe)

    def adapt(self, meta_folder: str, tasks: Sequence[Task]) -> dict[str, Any]:
        manifest = open_manifest(meta_folder, "meta-learner")
        check_same_model(manifest["model_name"], record_of(manifest).settings.system, self.settings)
        origin = _digest(record_of(manifest).recipe or manifest["files"])
        with claimed(self.out) as self.claim:
            if pending := self._pending(tasks, origin):
                self._adapt(
                    load_model(meta_folder, "meta-learner")[0].place(self.settings), pending, origin, meta_folder
                )
            return self._report(tasks, {})

    def _starts(
        self, seen: Sequence[Task], unseen: Sequence[Task], meta: Callable[[Sequence[Task], str], PromptModel]
    ) -> Iterator[tuple[PromptModel, Sequence[Task]]]:
        """Each model that tasks are adapted from, with those tasks."""
        if self._stages == "alone":
            seen, unseen = [*seen, *unseen], []
        models = choose_models(seen, self.settings)
        if self.settings.system == "transprompt" and len(seen) > 1:
            together = related(seen, models, self.settings)
        else:
            together = [self._stages != "alone" and len(seen) + len(unseen) > 1] * len(seen)
        if group := list(compress(seen, together)):
            yield meta(group, shared_model(list(compress(models, together)))), [*group, *unseen]
        for task, name, joined in zip(seen, models, together, strict=True):
            if not joined:
                if group:
                    note(f"{task.name}: is unlike the other tasks, so it is trained on its own.")
                yield blank_model(name, self.settings), [task]

    def _stored_meta(self) -> PromptModel:
        return load_model(f"{self.out}/{META}", "meta-learner")[0].place(self.settings)

    def _new_meta(self, tasks: Sequence[Task], backbone: str | None, recipe: dict[str, Any]) -> PromptModel:
        shelf = self._shelf(META, recipe)
        model, record = self._train_meta(tasks, backbone, shelf)
        save_model(model, record.replace(recipe=recipe), f"{self.out}/{META}", self.claim.check)
        shelf.clear()
        return model

    def _train_meta(self, tasks: Sequence[Task], backbone: str | None, shelf: Shelf) -> tuple[PromptModel, Record]:
        model, lesson = meta_start(tasks, self.settings, backbone)
        record = Record(kind="meta-learner", settings=self.settings, recipe=shelf.recipe)
        if self._stages == "joint" and lesson.is_joint:
            # No stage follows, so this one gets the dev sets and the sweep.
            folder = f"{shelf.folder}/model"
            if not storage.read_manifest(folder):
                adapt_all(self.runner, model, [Order(lesson, record, folder, shelf.inside("joint"))], self.rates)
            model, record = load_model(folder, "meta-learner")
            return model.place(self.settings), record
        with track("Meta-training", total_steps(len(lesson.train), self.settings)) as advance:
            scores = self.runner.meta_train(model, lesson.train, self.settings, advance, shelf)
        spreads = [dict(zip(("min", "median", "max"), row, strict=True)) for row in scores.spreads.tolist()]
        for epoch in sorted({1, len(spreads)}) if spreads else ():
            note("s(x) after epoch {}: {min:.3f} to {max:.3f}, median {median:.3f}".format(epoch, **spreads[epoch - 1]))
        return model.eval(), record.replace(results={"scores": spreads})

    def _pending(self, tasks: Sequence[Task], origin: str | None) -> list[Task]:
        check_names(tasks)
        for task in tasks:
            if task.name.casefold() in (META, METRICS) or task.name.startswith(".") or set(task.name) & set("/\\"):
                raise InputError(f"A task cannot be named {task.name!r}, since its folder bears its name.")
        if not isinstance(storage.read_json(f"{self.out}/{METRICS}"), dict | None):
            raise InputError(f"{self.out}/{METRICS} is another program's. Choose another --out.")
        return [task for task in tasks if not self._is_done(task.name, self._recipe(task, origin))]

    def _adapt(self, meta: PromptModel, tasks: Sequence[Task], origin: str | None, meta_folder: str) -> None:
        has_one_model = self._stages == "joint" and meta.prompts
        orders, joint = [], record_of(open_manifest(meta_folder, "meta-learner")) if has_one_model else None
        for task in tasks:
            recipe = self._recipe(task, origin)
            record = Record(kind="classifier", settings=self.settings, columns=task.columns, recipe=recipe)
            folder, shelf = f"{self.out}/{task.name}", self._shelf(task.name, recipe)
            lesson = chosen_lesson(self.runner, meta, task, self.settings, shelf)
            if lesson.is_seen and joint:
                record = record.replace(settings=joint.settings, results=joint.results)
                save_model(task_model(meta.copy(), lesson, self.settings), record, folder, self.claim.check)
            else:
                orders.append(Order(lesson, record, folder, shelf))
        adapt_all(self.runner, meta, orders, self.rates)

    def _cross_validate(self, tasks: Sequence[Task], seen: int, folds: int, shelf: Shelf) -> dict[str, dict[str, Any]]:
        masks = [held_out_masks(task.train["label"].to_numpy(), folds, self.settings.seed) for task in tasks]
        right: Counter[str] = Counter()
        for fold, held_out in enumerate(zip(*masks, strict=True), 1):
            tally, work = shelf.inside(f"{fold}-right"), shelf.inside(str(fold))
            if tally.result() is None:
                note(f"Cross-validation, fold {fold} of {folds}")
                tally.finish(self._right_in_fold(tasks, seen, held_out, work))
                work.clear()
            right.update(tally.result())
        shelf.clear()
        rows = {task.name: int(np.sum(own)) for task, own in zip(tasks, masks, strict=True)}
        return {name: {"accuracy": right[name] / rows[name], "rows": rows[name], "folds": folds} for name in right}

    def _right_in_fold(
        self, tasks: Sequence[Task], seen: int, held_out: Sequence[np.ndarray], shelf: Shelf
    ) -> dict[str, int]:
        """Every fold makes its own choices and its own meta-learner, which must not have met the held-out rows."""
        held = {task.name: task.train.filter(mask) for task, mask in zip(tasks, held_out, strict=True)}
        parts = [replace(task, train=task.train.filter(~mask)) for task, mask in zip(tasks, held_out, strict=True)]

        def meta(together: Sequence[Task], backbone: str) -> PromptModel:
            return self._train_meta(together, backbone, shelf.inside(META))[0]

        right = {}
        for start, group in self._starts(parts[:seen], parts[seen:], meta):
            trials = {}
            for task in (task for task in group if held[task.name]):
                own = shelf.inside(task.name)
                lesson = chosen_lesson(self.runner, start, task, self.settings, own)
                settings = (
                    self.settings.replace(epochs=0) if lesson.is_seen and self._stages == "joint" else self.settings
                )
                trials[task.name] = Trial(lesson, settings, own.inside("final"), lesson.encode(held[task.name], start))
            results = run_trials(self.runner, start, list(trials.values()), "Adapting")
            for name, result in zip(trials, results, strict=True):
                right[name] = round(Quality(*result).accuracy * len(held[name]))
        return right

    def _report(self, tasks: Sequence[Task], estimates: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """Measures the stored models, and adds the figures to those of the folder's other tasks."""
        report: dict[str, Any] = {}
        for task in tasks:
            folder = f"{self.out}/{task.name}"
            manifest = open_manifest(folder, "classifier")
            settings = record_of(manifest).settings
            entry: dict[str, Any] = {
                "model": manifest["model_name"],
                "train_rows": len(task.train),
                "learning_rate": settings.learning_rate,
            }
            report[task.name] = entry
            if task.name in estimates:
                entry["cv"] = estimates[task.name]
            if held_out := {split: rows for split, rows in (("dev", task.dev), ("test", task.test)) if rows}:
                reader = Reader(load_model(folder, "classifier")[0].place(self.settings), finished=True)
                entry.update({split: evaluate(reader, rows) for split, rows in held_out.items()})
        earlier = storage.read_json(f"{self.out}/{METRICS}") or {}
        self.claim.check()
        storage.write_json(f"{self.out}/{METRICS}", earlier | report)
        return report


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
