"""What takes one step of training. The recorded version is in `replay`, and DeepSpeed's in `cluster`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch

from transprompt.config import Settings
from transprompt.data.batch import Batch, send
from transprompt.data.examples import Examples
from transprompt.model.network import Output, PromptModel
from transprompt.training.objective import row_losses

# RoBERTa's own. With torch's 1e-8, Adam scales rounding noise up to whole steps where the true gradient
# is zero, and runs that should be equal drift apart.
_ADAM_EPSILON = 1e-6


class Step(NamedTuple):
    """One rank's rows of a step."""

    batch: Batch
    weights: torch.Tensor
    """Two lines: each row's s(x), and its share of the global batch's mean."""

    @classmethod
    def of(cls, examples: Examples, rows: np.ndarray, scores: np.ndarray, share: float, fillers: list[int]) -> Step:
        weights = torch.zeros(2, len(rows) + len(fillers))
        weights[0, : len(rows)], weights[1, : len(rows)] = torch.from_numpy(scores[rows]), share
        return cls(examples.batch(rows, fillers), weights)

    def to(self, device: torch.device) -> Step:
        return Step(self.batch.to(device), send(self.weights, device))

    def loss(self, forward: Callable[[Batch], Output], entropy_weight: float) -> torch.Tensor:
        scores, shares = self.weights
        return (shares * row_losses(forward(self.batch).logits, self.batch.labels, scores, entropy_weight)).sum()


class Engine(Protocol):
    model: PromptModel
    rank: int
    world_size: int

    def fillers(self, lengths: np.ndarray) -> list[int]:
        """The lengths of rows that count for nothing, to add to a batch of these lengths."""
        return []

    def take(self, step: Step, rate_factor: float) -> torch.Tensor:
        """One update. Returns this rank's part of the loss."""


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


def set_rates(optimizer: torch.optim.Optimizer, factor: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(group["peak_lr"] * factor)
        else:
            group["lr"] = group["peak_lr"] * factor


class TorchEngine(Engine):
    rank, world_size = 0, 1

    def __init__(self, model: PromptModel, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.optimizer = make_optimizer(model, settings)
        self.weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]

    def take(self, step: Step, rate_factor: float) -> torch.Tensor:
        set_rates(self.optimizer, rate_factor)
        return self._update(step.to(self.model.device))

    def _update(self, step: Step) -> torch.Tensor:
        loss = step.loss(self.model, self.settings.entropy_weight)
        loss.backward()
        if limit := self.settings.max_grad_norm:
            norm = torch.nn.utils.get_total_norm([w.grad for w in self.weights if w.grad is not None], foreach=True)
            # Fused AdamW divides by this as it reads the gradients, which saves a pass over them.
            self.optimizer.grad_scale = ((norm + 1e-6) / limit).clamp(min=1)  # type: ignore[attr-defined]
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
