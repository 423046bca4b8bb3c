"""Running a model over many rows without training it."""

from collections.abc import Iterator

import numpy as np
import torch

from transprompt.data.examples import Examples
from transprompt.model.network import Output, PromptModel
from transprompt.progress import Advance, unwatched

_BATCH_TOKENS_CPU = 1024
_BATCH_TOKENS_ACCELERATOR = 16384


def length_groups(lengths: np.ndarray, device: torch.device) -> Iterator[np.ndarray]:
    """Places in `lengths`, in batches of like length."""
    budget = _BATCH_TOKENS_CPU if device.type == "cpu" else _BATCH_TOKENS_ACCELERATOR
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        places, order = np.split(order, [max(1, budget // lengths[order[0]])])
        yield places


@torch.no_grad()
def outputs(model: PromptModel, examples: Examples, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Output]]:
    """Yields places in `rows` with their outputs."""
    model.eval()
    for places in length_groups(examples.lengths[rows], model.device):
        output = model(examples.batch(rows[places], model.device))
        yield places, Output(output.logits.cpu(), output.embeddings.cpu())


def log_probabilities(model: PromptModel, examples: Examples, advance: Advance = unwatched) -> np.ndarray:
    """For a model of one task: a row per example and a column per class."""
    result = np.empty((len(examples), len(model.prompts[0].classes)))
    for places, output in outputs(model, examples, np.arange(len(examples))):
        result[places] = output.logits.double().log_softmax(1).numpy()
        advance(len(places))
    return result
