"""Choosing a task's template and label words where the user gave none."""

from transprompt.config import Settings
from transprompt.data.labels import class_indices, label_key
from transprompt.data.task import Task
from transprompt.data.template import Prompt, check_template
from transprompt.errors import InputError, listed
from transprompt.model.backbone import Backbone
from transprompt.progress import note

_JUDGEMENT = "{text} It was {mask}."
_TOPIC = "{text} It is about {mask}."
_PAIR = "{text}? {mask}, {text_pair}"

_SINGLE_WORDS = {"negative": "terrible", "neg": "terrible", "neutral": "okay", "positive": "great", "pos": "great"}
_PAIR_WORDS = {"entailment": "Yes", "neutral": "Maybe", "contradiction": "No"}


def choose_prompt(task: Task, backbone: Backbone, settings: Settings) -> Prompt:
    words = given_words(task) or _usual_words(task)
    if words and not backbone.has_word_vectors:
        note(f"{task.name}: this model has no output vectors for words, so labels start from their centroids.")
        words = None
    template = task.wording.template or (_PAIR if task.has_pairs else _JUDGEMENT if words else _TOPIC)
    check_template(template, task.name, task.has_pairs)
    max_length = min(settings.max_length, backbone.max_length)
    return Prompt(task=task.name, classes=task.classes, template=template, label_words=words, max_length=max_length)


def given_words(task: Task) -> tuple[str, ...] | None:
    if not (given := task.wording.label_words):
        return None
    indices = class_indices(list(given), task.classes, f"The label_words of {task.name!r}")
    words = dict(zip(indices, given.values(), strict=True))
    if missing := [label for index, label in enumerate(task.classes) if index not in words]:
        raise InputError(f"The label_words of {task.name!r} have no word for {listed(missing)}.")
    return tuple(words[index] for index in range(len(task.classes)))


def _usual_words(task: Task) -> tuple[str, ...] | None:
    usual = _PAIR_WORDS if task.has_pairs else _SINGLE_WORDS
    words = tuple(usual.get(label_key(label), "") for label in task.classes)
    return words if all(words) and len(set(words)) == len(words) else None
