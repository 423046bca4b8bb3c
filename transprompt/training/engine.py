"""What takes one step of training. The recorded version is in `replay`, and DeepSpeed's in `cluster`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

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

Tensors = dict[str, torch.Tensor]
MOMENTS = ("exp_avg", "exp_avg_sq")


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
        output = forward(self.batch)
        return (
            shares * (row_losses(output.logits, self.batch.labels, scores, entropy_weight) + output.penalties)
        ).sum()


class Engine(ABC):
    """Every rank makes the same calls. What a method gathers, rank 0 gets."""

    rank, world_size = 0, 1

    def __init__(self, model: PromptModel, settings: Settings) -> None:
        self.model, self.settings = model, settings
        model.backbone.freeze(settings.frozen_share)
        self.trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.weight_bytes = sum(weight.nbytes for weight in self.trainable.values())
        groups = []
        for in_backbone, rate in ((True, settings.learning_rate), (False, settings.prompt_learning_rate)):
            weights = [weight for name, weight in self.trainable.items() if name.startswith("backbone.") == in_backbone]
            groups.append({"params": weights, "lr": rate, "peak_lr": rate})
        self.optimizer = torch.optim.AdamW(groups, eps=_ADAM_EPSILON, weight_decay=settings.weight_decay, fused=True)

    def fillers(self, lengths: np.ndarray) -> list[int]:
        """The lengths of rows that count for nothing, to add to a batch of these lengths."""
        return []

    def agree(self, verdict: bool) -> bool:
        """Rank 0's verdict."""
        return verdict

    def weights(self) -> Tensors:
        """A copy of the trainable weights, on the host."""
        return self.model.trainable_weights()

    @abstractmethod
    def take(self, parts: list[Step], rate_factor: float) -> torch.Tensor:
        """One update, from the summed gradients of `parts`. Returns the loss of the whole batch."""

    @abstractmethod
    def moments(self) -> Tensors:
        """AdamW's state, named "<weight>/<moment>"."""

    @abstractmethod
    def restore(self, weights: Tensors, moments: Tensors, step: int, any_step: list[Step]) -> None: ...

    def _set_rates(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(group["peak_lr"] * factor)
            else:
                group["lr"] = group["peak_lr"] * factor


class TorchEngine(Engine):
    def take(self, parts: list[Step], rate_factor: float) -> torch.Tensor:
        self._set_rates(rate_factor)
        return self._update([part.to(self.model.device) for part in parts])

    def moments(self) -> Tensors:
        states = {name: self.optimizer.state.get(weight) for name, weight in self.trainable.items()}
        return {f"{name}/{key}": state[key].cpu() for name, state in states.items() if state for key in MOMENTS}

    def restore(self, weights: Tensors, moments: Tensors, step: int, any_step: list[Step]) -> None:
        self.model.load_state_dict(weights, strict=False)
        for name, weight in self.trainable.items():
            if f"{name}/{MOMENTS[0]}" in moments:
                state = {key: moments[f"{name}/{key}"].to(weight.device, copy=True) for key in MOMENTS}
                self.optimizer.state[weight] = state | {"step": torch.tensor(float(step), device=weight.device)}

    @torch.enable_grad()
    def _update(self, parts: list[Step]) -> torch.Tensor:
        losses = []
        for part in parts:
            loss = part.loss(self.model, self.settings.entropy_reward)
            loss.backward()
            losses.append(loss.detach())
        if limit := self.settings.max_grad_norm:
            gradients = [weight.grad for weight in self.trainable.values() if weight.grad is not None]
            # Fused AdamW divides by this as it reads the gradients, which saves a pass over them.
            scale = ((torch.nn.utils.get_total_norm(gradients) + 1e-6) / limit).clamp(min=1)
            self.optimizer.grad_scale = scale  # type: ignore[attr-defined]
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack(losses).sum()
