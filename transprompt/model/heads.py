"""From the state at the mask to one task's logits."""

import torch
from torch import nn
from torch.nn import functional

from transprompt.model.backbone import Backbone, States


class WordHead(nn.Module):
    """One output vector per label, started from its word's vector in the language-model head."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(classes, width))
        self.bias = nn.Parameter(torch.zeros(classes))

    @torch.no_grad()
    def start_from_words(self, backbone: Backbone, words: tuple[str, ...]) -> None:
        for label, word in enumerate(words):
            self.weight[label], self.bias[label] = backbone.word_vector(word)

    def forward(self, states: States) -> torch.Tensor:
        return functional.linear(states.word_features, self.weight, self.bias)


class FittedHead(nn.Module):
    """For labels with no words: a linear layer on the centred embedding's direction. It starts as a fitted probe."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.weight = nn.Parameter(torch.zeros(classes, width))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, states: States) -> torch.Tensor:
        directions = functional.normalize(states.embeddings - self.get_buffer("centre"))
        return functional.linear(directions, self.weight, self.bias)
