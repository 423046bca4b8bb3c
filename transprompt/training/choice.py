"""Choosing a backbone from the training rows alone, and which tasks train together."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

import pyarrow.compute as pc

from transprompt.config import (
    LARGE_MODEL,
    MASKED_MODEL,
    MULTILINGUAL_MASKED_MODEL,
    MULTILINGUAL_MODEL,
    SENTENCE_MODEL,
    Settings,
)
from transprompt.data.language import is_english
from transprompt.data.task import Task
from transprompt.model.network import PromptModel
from transprompt.progress import note
from transprompt.training.prototypes import label_meanings
from transprompt.training.setup import blank_model
from transprompt.training.survey import Survey
from transprompt.training.wording import choose_prompt, fitting_words, named_words, wordless_prompt

_MANY_CLASSES = 12
# The most that a sentence encoder's untrained loss may be, over the masked model's, which gains far more from tuning.
_LOSS_RATIO, _LOSS_RATIO_FOR_MATCHING = 0.5, 1.25
# Past these, the large model asks too much time and memory of a laptop.
_MOST_ROWS_FOR_LARGE, _MOST_CHARACTERS_FOR_LARGE = 1000, 400


class Choice(NamedTuple):
    model: str
    reason: str


def choose_models(tasks: Sequence[Task], settings: Settings) -> list[str]:
    """The backbone that suits each task."""
    if settings.model:
        return [settings.model] * len(tasks)
    load = cache(lambda name: blank_model(name, settings))
    choices = [_sized(_choose(task, load, settings), task) for task in tasks]
    for task, choice in zip(tasks, choices, strict=True):
        note(f"{task.name}: suits {choice.model}, as {choice.reason}.")
    return [choice.model for choice in choices]


def shared_model(models: Sequence[str]) -> str:
    """One backbone for tasks that must share it."""
    return next(
        (name for name in (MULTILINGUAL_MODEL, MULTILINGUAL_MASKED_MODEL) if name in models), _commonest(models)
    )


def _commonest(models: Sequence[str]) -> str:
    return max(models, key=lambda name: (models.count(name), name == MASKED_MODEL))


def related(tasks: Sequence[Task], models: Sequence[str], settings: Settings) -> list[bool]:
    """Which tasks to meta-train together. The others could only be hurt by it, or hurt the rest."""
    model = blank_model(_commonest(models), settings)
    meanings = [set(label_meanings(choose_prompt(task, model, settings))) for task in tasks]
    counts = Counter(meaning for own in meanings for meaning in own)
    sharing = [any(counts[meaning] > 1 for meaning in own) for own in meanings]
    if not any(sharing):
        return [name == _commonest(models) for name in models]
    # A task that needs the large model would lose more on a smaller one than company can give.
    on_large = _commonest(list(compress(models, sharing))) == LARGE_MODEL
    return [shares and (on_large or name != LARGE_MODEL) for shares, name in zip(sharing, models, strict=True)]


def _sized(choice: Choice, task: Task) -> Choice:
    """From a few rows, the base model learns little of how two texts relate."""
    if choice.model != MASKED_MODEL or not task.has_pairs or len(task.train) > _MOST_ROWS_FOR_LARGE:
        return choice
    characters = sum(pc.mean(pc.utf8_length(task.train[column])).as_py() for column in ("text", "text_pair"))
    return choice if characters > _MOST_CHARACTERS_FOR_LARGE else Choice(LARGE_MODEL, "it judges pairs from few rows")


def _choose(task: Task, load: Callable[[str], PromptModel], settings: Settings) -> Choice:
    def survey(name: str) -> Survey:
        return Survey.of(task, wordless_prompt(task, load(name).backbone, settings), load(name))

    if settings.system != "transprompt":
        name = MASKED_MODEL if is_english(task.train) else MULTILINGUAL_MASKED_MODEL
        return Choice(name, "the baselines take a masked language model")
    if task.wording.label_words or "{mask}" in (task.wording.template or ""):
        return Choice(MASKED_MODEL, "its prompt is given")
    if not is_english(task.train):
        return Choice(MULTILINGUAL_MODEL, "its texts are not all English")
    if task.wording.template:
        return Choice(SENTENCE_MODEL, "its template has no mask")
    if named_words(task):
        return Choice(MASKED_MODEL, "its labels are a judgement")
    if len(task.classes) >= _MANY_CLASSES:
        return Choice(SENTENCE_MODEL, "it has many classes")
    masked = survey(MASKED_MODEL)
    # Whether two texts match is also a judgement, but it is the one that sentence encoders are made for.
    matching = task.has_pairs and len(task.classes) == 2
    if not matching and fitting_words(task, masked, load(MASKED_MODEL).backbone):
        return Choice(MASKED_MODEL, "its labels are a judgement")
    ratio = _LOSS_RATIO_FOR_MATCHING if matching else _LOSS_RATIO
    if survey(SENTENCE_MODEL).probe.log_loss <= ratio * masked.probe.log_loss:
        return Choice(SENTENCE_MODEL, "that model tells its classes apart well untrained")
    return Choice(MASKED_MODEL, "a sentence encoder has no clear lead on its rows")
