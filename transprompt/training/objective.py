"""The loss of both stages."""

import torch


def row_losses(logits: torch.Tensor, labels: torch.Tensor, scores: torch.Tensor, entropy_weight: float) -> torch.Tensor:
    """s(x) times the cross-entropy, less the weighted entropy of the prediction."""
    log_probabilities = logits.log_softmax(1)
    cross_entropy = -log_probabilities.gather(1, labels[:, None])[:, 0]
    entropy = -(log_probabilities.exp() * log_probabilities).sum(1)
    return scores * cross_entropy - entropy_weight * entropy
