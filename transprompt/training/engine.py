"""What runs the backward pass and the step. DeepSpeed's version is in `cluster`."""

from typing import Protocol

import torch

from transprompt.config import Settings
from transprompt.data.examples import Batch
from transprompt.model.network import Output, PromptModel

# RoBERTa's own. With torch's 1e-8, Adam scales rounding noise up to whole steps where the true gradient
# is zero, and runs that should be equal drift apart.
_ADAM_EPSILON = 1e-6


class Engine(Protocol):
    model: PromptModel
    optimizer: torch.optim.Optimizer
    rank: int
    world_size: int

    def forward(self, batch: Batch) -> Output: ...

    def step(self, loss: torch.Tensor) -> None:
        """One update. `loss` is this rank's part of the global batch's mean."""


def make_optimizer(model: PromptModel, settings: Settings) -> torch.optim.Optimizer:
    groups = []
    for in_backbone, rate in ((True, settings.learning_rate), (False, settings.prompt_learning_rate)):
        weights = [
            weight
            for name, weight in model.named_parameters()
            if weight.requires_grad and name.startswith("backbone.") == in_backbone
        ]
        groups.append({"params": weights, "lr": rate, "peak_lr": rate})
    return torch.optim.AdamW(groups, eps=_ADAM_EPSILON, weight_decay=settings.weight_decay, fused=True)


class TorchEngine:
    rank, world_size = 0, 1

    def __init__(self, model: PromptModel, settings: Settings) -> None:
        self.model, self.max_grad_norm = model, settings.max_grad_norm
        self.optimizer = make_optimizer(model, settings)

    def forward(self, batch: Batch) -> Output:
        return self.model(batch)

    def step(self, loss: torch.Tensor) -> None:
        loss.backward()
        if self.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
