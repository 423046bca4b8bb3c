"""Readying a model for tasks: their prompts, their tokenised rows and the start of their heads."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.data.task import Task, rank_in_class
from transprompt.data.template import Prompt
from transprompt.errors import InputError, listed
from transprompt.hardware import choose_device, seeded
from transprompt.model.backbone import Backbone
from transprompt.model.confusion import TaskConfusion
from transprompt.model.heads import FittedHead, WordHead
from transprompt.model.layers import BERT_FAMILY
from transprompt.model.network import PromptModel
from transprompt.progress import note
from transprompt.systems import SYSTEMS
from transprompt.training.probe import fit_probe
from transprompt.training.prototypes import Shard, label_meanings
from transprompt.training.wording import choose_prompt, given_words

_PROBE_ROWS_PER_CLASS = 64


@dataclass(frozen=True)
class Lesson:
    """One task, ready to be learnt."""

    prompt: Prompt
    train: Examples
    dev: Examples | None
    is_seen: bool

    @classmethod
    def of(cls, prompt: Prompt, task: Task, model: PromptModel) -> "Lesson":
        tokenizer = model.backbone.tokenizer
        dev = Examples.encode(task.dev, prompt, tokenizer) if task.dev else None
        return cls(prompt, Examples.encode(task.train, prompt, tokenizer), dev, prompt in model.prompts)

    @classmethod
    def joint(cls, lessons: Sequence["Lesson"]) -> "Lesson":
        """All the tasks of a model at once. It has a dev set if each of them does."""
        devs = [lesson.dev for lesson in lessons if lesson.dev]
        dev = Examples.of_tasks(devs) if len(devs) == len(lessons) else None
        return cls(lessons[0].prompt, Examples.of_tasks([lesson.train for lesson in lessons]), dev, False)

    @property
    def is_joint(self) -> bool:
        return len(self.train.task_sizes) > 1

    def encode(self, rows: pa.Table, model: PromptModel) -> Examples:
        return Examples.encode(rows, self.prompt, model.backbone.tokenizer)


def check_names(tasks: Sequence[Task]) -> None:
    names = [task.name.casefold() for task in tasks]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"Two tasks are named {listed(twice)}. Rename a file or a folder.")


def check_same_model(meta_model: str, meta_system: str, settings: Settings) -> None:
    if settings.model not in (None, meta_model):
        raise InputError(f"The meta-learner is built on {meta_model!r}, not {settings.model!r}.")
    if settings.system != meta_system:
        raise InputError(f"The meta-learner was trained by {meta_system}. Pass --system {meta_system}.")


def blank_model(name: str, settings: Settings) -> PromptModel:
    """The pretrained backbone, with no task yet."""
    choose_device(settings.device)
    with seeded(settings.seed):
        backbone = Backbone.load(name, "plain" if SYSTEMS[settings.system].prompts == "none" else None)
        return PromptModel(backbone, name, settings.prompt_width, settings.system).place(settings)


def prepare(model: PromptModel, task: Task, settings: Settings) -> Lesson:
    """A task that the model has seen keeps its prompt."""
    prompt = next((known for known in model.prompts if _is_same_task(known, task)), None)
    if prompt is None:
        prompt = choose_prompt(task, model, settings)
        _show(prompt, task)
    return Lesson.of(prompt, task, model)


def add_tasks(model: PromptModel, lessons: Sequence[Lesson], settings: Settings) -> Examples:
    """Gives a blank model an encoder and a head for each task, and returns all their training rows."""
    for index, lesson in enumerate(lessons):
        with seeded(settings.seed, index + 1):
            model.add_task(lesson.prompt, model.new_encoder())
    if settings.system == "meta-fine-tuning":
        if model.backbone.kind not in BERT_FAMILY:
            raise InputError(f"meta-fine-tuning takes a model of one of the types {listed(sorted(BERT_FAMILY))}.")
        with seeded(settings.seed):
            model.confusion = TaskConfusion(len(lessons), model.backbone.width).to(model.device)
    examples = Examples.of_tasks([lesson.train for lesson in lessons])
    _start_heads(model, examples, settings)
    _show_shared_labels(model.prompts)
    return examples


def task_model(meta: PromptModel, lesson: Lesson, settings: Settings) -> PromptModel:
    """Turns the meta-learner into a model of one task. An unseen task's encoder starts as the universal one."""
    if lesson.prompt in meta.prompts:
        model = meta.keep_tasks([meta.prompts.index(lesson.prompt)]).place(settings)
    else:
        model = meta.keep_tasks([]).place(settings)
        with seeded(settings.seed, 1):
            encoder = copy.deepcopy(model.universal) if model.system.prompts == "shared" else model.new_encoder()
        model.add_task(lesson.prompt, encoder.requires_grad_(True))
        _start_heads(model, lesson.train, settings)
    model.universal.requires_grad_(False)
    return model


def _start_heads(model: PromptModel, examples: Examples, settings: Settings) -> None:
    for task, (prompt, head) in enumerate(zip(model.prompts, model.heads, strict=True)):
        if isinstance(head, WordHead) and prompt.label_words:
            head.start_from_words(model.backbone, prompt.label_words)
        elif isinstance(head, FittedHead):
            rows = np.flatnonzero(examples.tasks == task)
            rows = rows[rank_in_class(examples.labels[rows], settings.seed) < _PROBE_ROWS_PER_CLASS]
            embeddings = torch.tensor(Shard(model, examples, rows).embeddings)
            probe = fit_probe(embeddings, examples.labels[rows], len(prompt.classes))
            head.load_state_dict({"centre": probe.centre, "weight": probe.weight, "bias": probe.bias})


def _is_same_task(prompt: Prompt, task: Task) -> bool:
    return (
        (prompt.task, prompt.classes, prompt.has_pairs) == (task.name, task.classes, task.has_pairs)
        and (task.wording.template in (None, prompt.template) or "{mask}" not in prompt.template)
        and (prompt.label_words is None or given_words(task) in (None, prompt.label_words))
    )


def _show(prompt: Prompt, task: Task) -> None:
    [row] = task.train.slice(0, 1).drop_columns("label").to_pylist()
    texts = {field: " ".join(text[:60].split()) + "…" * (len(text) > 60) for field, text in row.items()}
    note(f"{task.name}: {len(task.train)} rows, {len(task.classes)} classes. Prompt: {prompt.render(texts)}")
    if prompt.label_words:
        words = (f"{label} = {word}" for label, word in zip(prompt.classes, prompt.label_words, strict=True))
        note(f"{task.name}: label words: {', '.join(words)}")
    elif task.wording.label_words:
        note(f"{task.name}: this model predicts no words, so the label words are not used.")


def _show_shared_labels(prompts: Sequence[Prompt]) -> None:
    same: dict[str, list[str]] = {}
    for prompt in prompts:
        for label, meaning in zip(prompt.classes, label_meanings(prompt), strict=True):
            same.setdefault(meaning, []).append(f"{prompt.task}/{label}")
    shared = [" = ".join(labels) for labels in same.values() if len(labels) > 1]
    note(f"Labels taken to be the same: {listed(shared) if shared else 'none'}")
