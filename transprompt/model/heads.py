"""From the state at the mask to one task's logits."""

import torch
from torch import nn
from torch.nn import functional

from transprompt.model.backbone import Backbone, States

_COSINE_SCALE = 10.0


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


class CentroidHead(nn.Module):
    """For labels with no words: scaled cosines to vectors that start at the classes' centroids."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(width))
        self.weight = nn.Parameter(torch.zeros(classes, width))

    @torch.no_grad()
    def start_from_centroids(self, centroids: torch.Tensor) -> None:
        self.centre.copy_(centroids.mean(0))
        self.weight.copy_(functional.normalize(centroids - centroids.mean(0)))

    def forward(self, states: States) -> torch.Tensor:
        directions = functional.normalize(states.embeddings - self.centre)
        return _COSINE_SCALE * directions @ functional.normalize(self.weight).T
