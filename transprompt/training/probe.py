"""A linear head fitted to frozen embeddings, with a leave-one-out measure of how good it is."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

_PENALTIES = (0.1, 0.3, 1.0, 3.0)
# Factors that turn a ridge regression's outputs into logits.
_SCALES = np.geomspace(2, 32, 13).tolist()


class Probe(NamedTuple):
    """logits = normalize(embedding - centre) @ weight.T + bias"""

    centre: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor
    error_rate: float
    log_loss: float


def class_weights(labels: np.ndarray) -> np.ndarray:
    """A weight per row, with mean 1. A rare class counts for more, though not as much as a common one."""
    weights = np.bincount(labels)[labels] ** -0.5
    return (weights / weights.mean()).astype(np.float32)


def fit_probe(embeddings: torch.Tensor, labels: np.ndarray, classes: int) -> Probe:
    """Ridge regression onto the labels. Its leave-one-out predictions have a closed form, and pick the penalty."""
    truth, weights = torch.tensor(labels), torch.tensor(class_weights(labels)).double()[:, None]
    centre = embeddings.double().mean(0)
    inputs, targets = functional.normalize(embeddings.double() - centre), functional.one_hot(truth, classes).double()
    input_mean, target_mean = (weights * inputs).mean(0), (weights * targets).mean(0)
    left, values, right = torch.linalg.svd(weights.sqrt() * (inputs - input_mean), full_matrices=False)
    projected = left.T @ (weights.sqrt() * (targets - target_mean))

    def fitted(penalty: float) -> tuple[float, torch.Tensor, torch.Tensor]:
        weight = right.T @ ((values / (values**2 + penalty))[:, None] * projected)
        leverage = left**2 @ (values**2 / (values**2 + penalty))[:, None] + weights / len(labels)
        residuals = (targets - target_mean - (inputs - input_mean) @ weight) / (1 - leverage)
        return float((weights * residuals**2).sum(1).mean()), weight, targets - residuals

    _, weight, left_out = min(map(fitted, _PENALTIES), key=lambda fit: fit[0])
    log_loss, scale = min((float(functional.cross_entropy(scale * left_out, truth)), scale) for scale in _SCALES)
    error_rate = float((left_out.argmax(1) != truth).double().mean())
    return Probe(centre, scale * weight.T, scale * (target_mean - input_mean @ weight), error_rate, log_loss)
