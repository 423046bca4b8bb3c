"""Choosing a task's template and label words where the user gave none."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.stats import f as f_distribution

from transprompt.config import Settings
from transprompt.data.labels import class_indices, label_key
from transprompt.data.task import Task
from transprompt.data.template import Prompt, check_template
from transprompt.errors import InputError, listed
from transprompt.model.backbone import Backbone
from transprompt.model.network import PromptModel
from transprompt.training.survey import Survey

# By whether the backbone has a mask, and whether the task has pairs.
_TEMPLATES = {
    (True, False): "{text} It was {mask}.",
    (True, True): "{text}? {mask}, {text_pair}",
    (False, False): "{text}",
    (False, True): "{text}{text_pair}",
}
# Words from one end of a scale to the other, by whether the task has pairs and how many classes.
_SCALES = {
    (False, 2): ("terrible", "great"),
    (False, 3): ("terrible", "okay", "great"),
    (False, 4): ("terrible", "bad", "good", "great"),
    (False, 5): ("terrible", "bad", "okay", "good", "great"),
    (True, 2): ("No", "Yes"),
    (True, 3): ("No", "Maybe", "Yes"),
}
_WORDS_OF_NAMES = {
    False: {"negative": "terrible", "neg": "terrible", "neutral": "okay", "positive": "great", "pos": "great"},
    True: {"contradiction": "No", "neutral": "Maybe", "entailment": "Yes"},
}


def choose_prompt(task: Task, model: PromptModel, settings: Settings) -> Prompt:
    prompt = wordless_prompt(task, model.backbone, settings)
    words = given_words(task) or named_words(task)
    if not model.backbone.has_word_vectors:
        return prompt
    if not words and (task.has_pairs, len(task.classes)) in _SCALES:
        words = fitting_words(task, Survey.of(task, prompt, model), model.backbone)
    return prompt.replace(label_words=words)


def wordless_prompt(task: Task, backbone: Backbone, settings: Settings) -> Prompt:
    template = task.wording.template
    if template is None or ("{mask}" in template and not backbone.has_mask):
        template = _TEMPLATES[backbone.has_mask, task.has_pairs]
    check_template(template, task.name, task.has_pairs, backbone.has_mask)
    max_length = min(settings.max_length, backbone.max_length)
    joined = backbone.reading == "plain"
    return Prompt(
        task=task.name, classes=task.classes, template=template, label_words=None, max_length=max_length, joined=joined
    )


def given_words(task: Task) -> tuple[str, ...] | None:
    if not (given := task.wording.label_words):
        return None
    indices = class_indices(list(given), task.classes, f"The label_words of {task.name!r}")
    words = dict(zip(indices, given.values(), strict=True))
    if missing := [label for index, label in enumerate(task.classes) if index not in words]:
        raise InputError(f"The label_words of {task.name!r} have no word for {listed(missing)}.")
    return tuple(words[index] for index in range(len(task.classes)))


def named_words(task: Task) -> tuple[str, ...] | None:
    """For labels whose names say where on a scale they are."""
    words = tuple(_WORDS_OF_NAMES[task.has_pairs].get(label_key(label), "") for label in task.classes)
    return words if all(words) and len(set(words)) == len(words) else None


@torch.no_grad()
def fitting_words(task: Task, survey: Survey, backbone: Backbone) -> tuple[str, ...] | None:
    """A word of a scale for each class, if the untrained model already ranks the classes along that scale."""
    scale = _SCALES.get((task.has_pairs, len(task.classes)))
    if not scale:
        return None
    vectors = torch.stack([backbone.word_vector(word)[0] for word in scale]).cpu()
    logits = (survey.states.word_features @ vectors.T).double().numpy()
    if not follows_scale(logits[:, -1] - logits[:, 0], survey.labels, survey.probe.error_rate, task.has_pairs):
        return None
    if task.has_pairs and len(scale) == 3:
        # An untrained model also says "Maybe" before a contradiction, so that word counts for half.
        logits[:, 1] = (logits[:, 1] + logits[:, ::2].mean(1)) / 2
    return tuple(scale[word] for word in assign_words(logits, survey.labels))


def follows_scale(position: np.ndarray, labels: np.ndarray, probe_error: float, has_pairs: bool) -> bool:
    """`position` is how much each row favours one end of the scale over the other."""
    rows, classes = len(labels), labels.max() + 1
    if rows <= classes or not position.var():
        return False
    means = np.bincount(labels, position) / np.bincount(labels)
    explained = min(means[labels].var() / position.var(), 1 - 1e-9)
    chance = f_distribution.sf(
        explained / (1 - explained) * (rows - classes) / (classes - 1), classes - 1, rows - classes
    )
    if has_pairs and classes > 2:
        # An untrained model is weak on pairs, so a faint sign is all that there is.
        return bool(chance < 0.2)
    # Topics differ in tone too, but then other directions tell them apart far better.
    error = (np.abs(position[:, None] - means).argmin(1) != labels).mean()
    return bool(chance < 0.01 and (explained > 0.75 or (explained > 0.2 and error <= 1.5 * probe_error + 0.15)))


def assign_words(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each class, the word that its rows favour. No word goes to two classes."""
    classes = np.arange(logits.shape[1])
    favour = np.stack([logits[labels == label].mean(0) for label in classes])
    favour = favour - favour.mean(0) - favour.mean(1, keepdims=True) + favour.mean()
    best = linear_sum_assignment(favour, maximize=True)[1]
    # Neighbours on a long scale are easily swapped by chance, and sorted labels often are the scale.
    for in_order in (classes, classes[::-1]) if len(classes) > 3 else ():
        if favour[classes, in_order].sum() > 0.85 * favour[classes, best].sum():
            return in_order
    return best
