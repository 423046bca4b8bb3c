"""Adapting to several tasks at once, with each task's best learning rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from transprompt import storage
from transprompt.errors import InputError
from transprompt.model.network import PromptModel
from transprompt.model.stored import Record
from transprompt.progress import track
from transprompt.training.checkpoints import Shelf
from transprompt.training.folds import held_out_masks
from transprompt.training.loop import total_steps
from transprompt.training.runner import Runner, Trial
from transprompt.training.setup import Lesson
from transprompt.training.stages import Quality

_FOLDS = 3


@dataclass(frozen=True)
class Order:
    """A classifier to train, and where it goes."""

    lesson: Lesson
    record: Record
    folder: str
    shelf: Shelf

    def final(self, rate: float, results: dict[str, Any]) -> Trial:
        noted = replace(self, record=self.record.replace(results=results))
        return noted._trial(rate, self.shelf.inside("final"), self.folder)

    def candidates(self, rate: float) -> list[Trial]:
        return measuring_trials(self._trial(rate, self.shelf.inside(f"rate-{rate}"), self.candidate_folder(rate)))

    def candidate_folder(self, rate: float) -> str:
        return f"{self.shelf.folder}/model-{rate}"

    def _trial(self, rate: float, shelf: Shelf, folder: str) -> Trial:
        settings = self.record.settings.replace(learning_rate=rate)
        return Trial(self.lesson, settings, shelf, save_as=(self.record.replace(settings=settings), folder))


def run_trials(runner: Runner, meta: PromptModel, trials: Sequence[Trial], title: str) -> list[list[float]]:
    """Each trial's result. One that an earlier run finished is not run again."""
    if pending := [trial for trial in trials if trial.shelf.result() is None]:
        with track(title, sum(total_steps(len(trial.lesson.train), trial.settings) for trial in pending)) as advance:
            runner.run_trials(meta, pending, advance)
    return [trial.shelf.result() for trial in trials]


def adapt_all(runner: Runner, meta: PromptModel, orders: Sequence[Order], rates: Sequence[float]) -> None:
    """With no `rates`, each task is trained once, at the rate of its settings. This uses `meta` up."""
    finals = [] if rates else [order.final(order.record.settings.learning_rate, {}) for order in orders]
    candidates = {(at, rate): order.candidates(rate) for at, order in enumerate(orders) for rate in rates}
    qualities = dict(zip(candidates, measured(runner, meta, list(candidates.values()), "Sweeping"), strict=True))
    for at, order in enumerate(orders if rates else ()):
        _, best = max((qualities[at, rate], rate) for rate in rates)
        results = {"sweep": [{"learning_rate": rate} | qualities[at, rate]._asdict() for rate in rates]}
        if order.lesson.dev:
            storage.move(order.candidate_folder(best), order.folder, order.shelf.claim.check, results=results)
        else:
            finals.append(order.final(best, results))
    for trial in finals:
        if trial.shelf.result() is not None:  # its model has been removed since
            trial.shelf.clear()
    run_trials(runner, meta, finals[:-1] + [replace(last, is_last=True) for last in finals[-1:]], "Adapting")
    for order in orders:
        order.shelf.clear()


def measured(runner: Runner, meta: PromptModel, groups: Sequence[Sequence[Trial]], title: str) -> list[Quality]:
    """How each group of trials did, on all its held-out rows."""
    results = iter(run_trials(runner, meta, [trial for trials in groups for trial in trials], title))
    return [
        Quality.pooled([next(results) for _ in trials], [len(trial.measure_on or ()) for trial in trials])
        for trials in groups
    ]


def measuring_trials(whole: Trial) -> list[Trial]:
    """The trial measured on its dev set or, with none, its folds."""
    lesson, rows = whole.lesson, whole.lesson.train
    if lesson.dev:
        return [replace(whole, measure_on=lesson.dev)]
    masks = [
        held
        for held in held_out_masks(rows.labels * len(rows.task_sizes) + rows.tasks, _FOLDS, whole.settings.seed)
        if held.any()
    ]
    if not masks:
        raise InputError(f"A sweep of {lesson.prompt.task!r} needs a dev set, or a class with two rows.")
    return [
        Trial(replace(lesson, train=rows.where(~held)), whole.settings, whole.shelf.inside(str(fold)), rows.where(held))
        for fold, held in enumerate(masks)
    ]
