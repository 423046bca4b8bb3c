"""A classifier for one task, as a scikit-learn estimator."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from transprompt.claim import claimed
from transprompt.config import Columns, Hardware, Settings, Wording
from transprompt.data.overlap import without_overlap
from transprompt.data.rows import LabelledRows, text_table
from transprompt.data.task import Task
from transprompt.errors import InputError
from transprompt.files.columns import find_columns, texts_of
from transprompt.files.sheet import Sheet, is_frame
from transprompt.model.inference import Reader
from transprompt.model.network import PromptModel
from transprompt.model.prediction import evaluate, probabilities
from transprompt.model.stored import Record, find_classifier, load_model, save_model
from transprompt.progress import track
from transprompt.storage import Location
from transprompt.training.checkpoints import Shelf
from transprompt.training.choice import choose_models
from transprompt.training.loop import total_steps
from transprompt.training.runner import InProcess
from transprompt.training.search import chosen_lesson
from transprompt.training.setup import Lesson, blank_model, prepare
from transprompt.training.stages import specialise


class _Parameters(Wording, Settings):
    warm_start: bool = False


class Classifier(ClassifierMixin, BaseEstimator):
    """Takes every field of `Settings`, `template`, `label_words` and `warm_start` as a keyword.

    With `warm_start=True`, `fit` trains on from the weights that the classifier has.
    """

    def __init__(self, model: str | None = None, **settings: Any) -> None:
        self._assign(dict(_Parameters()) | {"model": model} | settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _Parameters.model_fields}

    def set_params(self, **settings: Any) -> Self:
        self._assign(settings)
        return self

    def fit(self, X: Iterable[Any] | Task, y: Iterable[Any] | None = None) -> Self:
        """Trains on texts, or pairs of texts, and their labels; or on a `Task`."""
        parameters = _Parameters.of(**self.get_params())
        if isinstance(X, Task) != (y is None):
            raise InputError("Give texts and their labels, or one Task.")
        warm = parameters.warm_start and hasattr(self, "model_")
        if isinstance(X, Task):
            task = X
        else:
            task = Task.of(X, () if y is None else y, name=self.model_.prompts[0].task if warm else "task")
        start = self.model_ if warm else None
        return self._adapt(start, task.worded(parameters.only(Wording)))

    def predict_proba(self, X: Iterable[Any]) -> np.ndarray:
        """A row per text, and a column per class in the order of `classes_`."""
        check_is_fitted(self)
        return probabilities(self._reader, text_table(self._rows(X)))

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def evaluate(self, X: Iterable[Any], y: Iterable[Any]) -> dict[str, Any]:
        """Accuracy, macro-F1, figures per class, the confusion matrix and the most confident mistakes."""
        check_is_fitted(self)
        rows = LabelledRows.of(self._rows(X), y, "The evaluation data").without_blank_labels()
        return evaluate(self._reader, rows.table(self.model_.prompts[0].classes))

    def save(self, folder: Location) -> None:
        """Writes the model, in place of any model that `folder` holds."""
        check_is_fitted(self)
        save_model(self.model_, self.record_, folder)

    @classmethod
    def load(cls, folder: Location, *, device: str = "auto", precision: str | None = None) -> Self:
        model, record = load_model(find_classifier(folder), "classifier")
        hardware = Hardware.of(device=device, precision=precision or record.settings.precision)
        classifier = cls(**dict(record.settings.replace(**dict(hardware))))
        return classifier._hold(model.place(hardware), record)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.model_, finished=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_reader"}

    def _rows(self, X: Iterable[Any]) -> Iterable[Any]:
        """A data frame of as many columns as the model takes texts is used as it is. In a wider one they are found."""
        width = 1 + self.model_.prompts[0].has_pairs
        if not is_frame(X) or (
            len((sheet := Sheet.of_frame(X)).table.columns) == width >= len(self.record_.columns.text_column)
        ):
            return X
        columns = find_columns(sheet, Columns(), labelled=False, usual=self.record_.columns, pairs=width == 2)
        return list(zip(*texts_of(sheet, columns).to_pydict().values(), strict=True))

    def _adapt(self, start: PromptModel | None, task: Task) -> Self:
        settings = _Parameters.of(**self.get_params()).only(Settings)
        [task] = without_overlap([task], keep=settings.keep_overlap)
        start = start.copy() if start else blank_model(choose_models([task], settings)[0], settings)
        if start.system_name != settings.system:
            raise InputError(
                f"These weights are {start.system_name}'s, so {settings.system} cannot train on from them."
            )
        lesson = self._lesson(start, task, settings)
        with track(f"Training {task.name}", total_steps(len(lesson.train), settings)) as advance:
            model = specialise(start, lesson, settings, advance)
        return self._hold(model, Record(kind="classifier", settings=settings, columns=task.columns))

    @staticmethod
    def _lesson(start: PromptModel, task: Task, settings: Settings) -> Lesson:
        if start.system.prompts != "searched":
            return prepare(start, task, settings)
        with tempfile.TemporaryDirectory() as folder, claimed(folder) as claim:
            return chosen_lesson(InProcess(), start, task, settings, Shelf(claim, claim.work, {}))

    def _hold(self, model: PromptModel, record: Record) -> Self:
        self.model_: PromptModel = model
        self.record_ = record
        self.__dict__.pop("_reader", None)
        classes = model.prompts[0].classes
        # NumPy would turn a mix of numbers and strings into strings.
        uniform = len(set(map(type, classes))) == 1 and not isinstance(classes[0], str)
        self.classes_ = np.array(classes, None if uniform else object)
        return self

    def _assign(self, settings: dict[str, Any]) -> None:
        # scikit-learn wants values kept as given, and checked in `fit`. A wrong name need not wait.
        _Parameters.check_names(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        defaults = dict(_Parameters())
        changed = (f"{name}={value!r}" for name, value in self.get_params().items() if value != defaults[name])
        return f"Classifier({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags
