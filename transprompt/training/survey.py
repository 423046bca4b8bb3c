"""What a backbone makes of a task's training rows, before any training on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from transprompt.data.examples import Examples
from transprompt.data.task import Task, rank_in_class
from transprompt.data.template import Prompt
from transprompt.model.backbone import States
from transprompt.model.inference import length_groups
from transprompt.model.network import PromptModel
from transprompt.training.probe import Probe, fit_probe

_ROWS_PER_CLASS = 48


@dataclass(frozen=True)
class Survey:
    states: States
    labels: np.ndarray
    classes: int

    @classmethod
    @torch.no_grad()
    def of(cls, task: Task, prompt: Prompt, model: PromptModel) -> "Survey":
        # The seed is fixed, so that a task's model and words do not change with the run's.
        sample = task.train.filter(rank_in_class(task.train["label"].to_numpy(), seed=0) < _ROWS_PER_CLASS)
        examples = Examples.encode(sample, prompt, model.backbone.tokenizer, quietly=True)
        groups = list(length_groups(examples.lengths, model.device))
        no_correction = torch.zeros((), device=model.device)
        parts = [
            model.eval().backbone(examples.batch(rows).to(model.device), no_correction, model.bf16) for rows in groups
        ]
        states = States(*(torch.cat(column).cpu() for column in zip(*parts, strict=True)))
        return cls(states, examples.labels[np.concatenate(groups)], len(task.classes))

    @cached_property
    def probe(self) -> Probe:
        return fit_probe(self.states.embeddings, self.labels, self.classes)
