"""The prototype score s(x): how typical a row is of its label, in its own task and in the others."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.data.labels import label_key
from transprompt.data.template import Prompt
from transprompt.model.inference import Reader
from transprompt.model.network import PromptModel

_ROWS_PER_CHUNK = 4096


def label_meanings(prompt: Prompt) -> list[str]:
    """Labels of different tasks are the same if their words are, or, with no words, their names."""
    keys = [label_key(meaning) for meaning in prompt.label_words or prompt.classes]
    # A name such as 1 or "a" means something only among the same other names.
    return [f"{key} of {sorted(keys)}" if re.fullmatch(r"[a-z]|[-.\d]+", key) else key for key in keys]


class Totals(NamedTuple):
    """Embeddings summed, and rows counted, by task and class. Those of shards add up."""

    sums: torch.Tensor
    counts: torch.Tensor

    @classmethod
    def zero(cls, prompts: Sequence[Prompt], width: int) -> "Totals":
        shape = (len(prompts), max(len(prompt.classes) for prompt in prompts))
        return cls(torch.zeros(*shape, width, dtype=torch.float64), torch.zeros(shape, dtype=torch.float64))

    def add(self, embeddings: torch.Tensor, tasks: np.ndarray, labels: np.ndarray) -> None:
        cells = torch.tensor(tasks * self.counts.shape[1] + labels)
        self.sums.flatten(0, 1).index_add_(0, cells, embeddings.double())
        self.counts.flatten().add_(cells.bincount(minlength=self.counts.numel()))

    @property
    def centroids(self) -> torch.Tensor:
        return self.sums / self.counts.clamp(min=1)[..., None]


@dataclass(frozen=True)
class Prototypes:
    task_means: torch.Tensor
    centroids: torch.Tensor
    directions: torch.Tensor
    """By task and class: the unit vector from the task's mean to the class's centroid."""
    counterparts: torch.Tensor
    """By task, class and other task: the other task's class of the same meaning, or -1."""
    class_counts: list[int]
    settings: Settings

    @classmethod
    def of(cls, shards: Sequence[Totals], prompts: Sequence[Prompt], settings: Settings) -> "Prototypes":
        totals = Totals(*(torch.stack(parts).sum(0) for parts in zip(*shards, strict=True)))
        means = totals.sums.sum(1) / totals.counts.sum(1, keepdim=True)
        directions = functional.normalize(totals.centroids - means[:, None], dim=2)
        classes = [{meaning: at for at, meaning in enumerate(label_meanings(prompt))} for prompt in prompts]
        counterparts = torch.full((*totals.counts.shape, len(prompts)), -1)
        for task, prompt in enumerate(prompts):
            for label, meaning in enumerate(label_meanings(prompt)):
                counterparts[task, label] = torch.tensor([known.get(meaning, -1) for known in classes])
                counterparts[task, label, task] = label
        return cls(
            means, totals.centroids, directions, counterparts, [len(prompt.classes) for prompt in prompts], settings
        )

    def scores(self, embeddings: torch.Tensor, tasks: np.ndarray, labels: np.ndarray) -> np.ndarray:
        own_tasks = torch.tensor(tasks)
        centred = functional.normalize(embeddings.double() - self.task_means[own_tasks])
        counterparts = self.counterparts[own_tasks, torch.tensor(labels)]
        shares = torch.zeros(counterparts.shape, dtype=torch.float64)
        for task, classes in enumerate(self.class_counts):
            if self.settings.system == "meta-fine-tuning":  # its typicality is the plain cosine
                similarity = functional.normalize(embeddings.double()) @ functional.normalize(self.centroids[task]).T
            else:
                similarity = (centred @ self.directions[task, :classes].T / self.settings.temperature).softmax(1)
            shares[:, task] = similarity.gather(1, counterparts[:, task, None].clamp(min=0))[:, 0]
        shares *= counterparts >= 0
        own = shares.gather(1, own_tasks[:, None])[:, 0]
        others = (counterparts >= 0).sum(1) - 1
        across = torch.where(others > 0, (shares.sum(1) - own) / others.clamp(min=1), own)
        return torch.lerp(across, own, self.settings.own_task_weight).clamp(min=0).float().numpy()


class Shard:
    """Some rows, embedded once into a memory-mapped file. Only totals and scores leave it."""

    def __init__(self, model: PromptModel, examples: Examples, rows: np.ndarray) -> None:
        self.tasks, self.labels = examples.tasks[rows], examples.labels[rows]
        self.totals = Totals.zero(model.prompts, model.backbone.width)
        with tempfile.TemporaryFile() as file:
            self.embeddings = np.memmap(file, np.float32, "w+", shape=(len(rows), model.backbone.width))
        for places, embeddings in Reader(model).embeddings(examples, rows):
            self.embeddings[places] = embeddings.numpy()
            self.totals.add(embeddings, self.tasks[places], self.labels[places])

    def scores(self, prototypes: Prototypes) -> np.ndarray:
        chunks = [slice(at, at + _ROWS_PER_CHUNK) for at in range(0, len(self.tasks), _ROWS_PER_CHUNK)]
        return np.concatenate(
            [
                prototypes.scores(torch.tensor(self.embeddings[chunk]), self.tasks[chunk], self.labels[chunk])
                for chunk in chunks
            ]
        )


def score_in_process(model: PromptModel, examples: Examples, settings: Settings) -> np.ndarray:
    shard = Shard(model, examples, np.arange(len(examples)))
    return shard.scores(Prototypes.of([shard.totals], model.prompts, settings))
