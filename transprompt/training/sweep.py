"""Adapting to several tasks at once, with each task's best learning rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from transprompt import storage
from transprompt.config import Settings
from transprompt.errors import InputError
from transprompt.model.network import PromptModel
from transprompt.model.stored import Record
from transprompt.progress import track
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

    def trial(self, rate: float, folder: str) -> Trial:
        settings = self.record.settings.replace(learning_rate=rate)
        return Trial(self.lesson, settings, self.lesson.dev, (self.record.replace(settings=settings), folder))


def run_trials(runner: Runner, meta: PromptModel, trials: Sequence[Trial], title: str) -> list[Quality | None]:
    if not trials:
        return []
    with track(title, sum(total_steps(len(trial.lesson.train), trial.settings) for trial in trials)) as advance:
        return runner.run_trials(meta, trials, advance)


def adapt_all(runner: Runner, meta: PromptModel, orders: Sequence[Order], rates: Sequence[float], scratch: str) -> None:
    """With no `rates`, each task is trained once, at the rate of its settings. This uses `meta` up."""
    finals = [] if rates else [order.trial(order.record.settings.learning_rate, order.folder) for order in orders]
    candidates = {
        (at, rate): _candidate_trials(order, rate, f"{scratch}/{at}-{rate}")
        for at, order in enumerate(orders)
        for rate in rates
    }
    results = iter(run_trials(runner, meta, [trial for trials in candidates.values() for trial in trials], "Sweeping"))
    qualities = {key: _pooled(trials, [next(results) for _ in trials]) for key, trials in candidates.items()}
    for at, order in enumerate(orders if rates else ()):
        _, best = max((qualities[at, rate], rate) for rate in rates)
        if order.lesson.dev:
            storage.move(f"{scratch}/{at}-{best}", order.folder)
        else:
            finals.append(order.trial(best, order.folder))
    run_trials(runner, meta, finals[:-1] + [replace(last, is_last=True) for last in finals[-1:]], "Adapting")


def _candidate_trials(order: Order, rate: float, folder: str) -> list[Trial]:
    whole = order.trial(rate, folder)
    return [whole] if order.lesson.dev else _fold_trials(order.lesson, whole.settings)


def _fold_trials(lesson: Lesson, settings: Settings) -> list[Trial]:
    masks = [held for held in held_out_masks(lesson.train.labels, _FOLDS, settings.seed) if held.any()]
    if not masks:
        raise InputError(f"A sweep of {lesson.prompt.task!r} needs a dev set, or a class with two rows.")
    return [
        Trial(replace(lesson, train=lesson.train.where(~held)), settings, lesson.train.where(held)) for held in masks
    ]


def _pooled(trials: Sequence[Trial], qualities: Sequence[Quality | None]) -> Quality:
    rows = [len(trial.measure_on or ()) for trial in trials]
    return Quality(*np.average(np.array(qualities), axis=0, weights=rows).tolist())
