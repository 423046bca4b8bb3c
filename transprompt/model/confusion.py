"""Meta Fine-tuning's extra loss (Wang et al. 2020), which pushes a backbone's layers to forget a row's task."""

import torch
from torch import nn
from torch.nn import functional

_WEIGHT = 0.1


class TaskConfusion(nn.Module):
    """From a layer's mean state and the true task, it has to name the task of another row of the batch."""

    def __init__(self, tasks: int, width: int) -> None:
        super().__init__()
        self.true_task = nn.Embedding(tasks, width)
        self.guess = nn.Linear(width, tasks)
        nn.init.normal_(self.true_task.weight, std=0.02)

    def forward(self, layer_means: torch.Tensor, tasks: torch.Tensor) -> torch.Tensor:
        """`layer_means` is by layer, row and channel. Returns a loss for each row."""
        shuffled = tasks[torch.randperm(len(tasks), device=tasks.device)]
        logits = self.guess(layer_means + self.true_task(tasks))
        losses = functional.cross_entropy(logits.mT, shuffled.expand(len(logits), -1), reduction="none")
        return _WEIGHT * losses.mean(0)
