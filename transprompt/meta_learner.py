"""The meta-learner: trained across related tasks, then adapted to each."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from transprompt.classifier import Classifier
from transprompt.config import Settings
from transprompt.data.overlap import without_overlap
from transprompt.data.task import Task
from transprompt.errors import InputError
from transprompt.model.network import PromptModel
from transprompt.model.stored import Record, load_model, save_model
from transprompt.pipeline import meta_start
from transprompt.progress import track
from transprompt.storage import Location
from transprompt.training.loop import total_steps
from transprompt.training.runner import InProcess
from transprompt.training.setup import check_same_model


class MetaLearner:
    """Takes every field of `Settings` as a keyword."""

    def __init__(self, model: str | None = None, **settings: Any) -> None:
        self.settings = Settings.of(model=model, **settings)
        self._model: PromptModel | None = None

    def fit(self, tasks: Iterable[Task]) -> Self:
        """Meta-trains (MMA). `scores_` then holds the prototype score of each row trained on, by task."""
        tasks = list(tasks) if isinstance(tasks, Iterable) else []
        if not tasks or not all(isinstance(task, Task) for task in tasks):
            raise InputError("Give a list of tasks, such as [Task.read('films.csv'), Task.read('gadgets.csv')].")
        tasks = without_overlap(tasks, keep=self.settings.keep_overlap)
        model, lesson = meta_start(tasks, self.settings)
        examples = lesson.train
        with track("Meta-training", total_steps(len(examples), self.settings)) as advance:
            scores = InProcess().meta_train(model, examples, self.settings, advance)
        self._model = model.eval()
        by_task = np.split(scores.last, np.cumsum([len(task.train) for task in tasks])[:-1])
        self.scores_ = {task.name: own for task, own in zip(tasks, by_task, strict=True)}
        return self

    def adapt(self, task: Task, **settings: Any) -> Classifier:
        """A classifier for a seen or an unseen task (TMS). The meta-learner stays as it is."""
        chosen = self.settings.replace(**settings)
        check_same_model(self._trained.model_name, self._trained.system_name, chosen)
        if not isinstance(task, Task):
            raise InputError("Give a task, such as Task.read('hotels.csv').")
        return Classifier(**dict(chosen))._adapt(self._trained, task)

    def save(self, folder: Location) -> None:
        save_model(self._trained, Record(kind="meta-learner", settings=self.settings), folder)

    @classmethod
    def load(cls, folder: Location, *, device: str = "auto") -> Self:
        model, record = load_model(folder, "meta-learner")
        learner = cls(**dict(record.settings.replace(device=device)))
        learner._model = model.place(learner.settings)
        return learner

    @property
    def _trained(self) -> PromptModel:
        if self._model is None:
            raise InputError("This meta-learner is not trained yet. Call fit or load first.")
        return self._model
