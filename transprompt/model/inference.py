"""Running a model over many rows without training it."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch.nn import functional

from transprompt.data.examples import Examples
from transprompt.model.network import PromptModel
from transprompt.progress import Advance, unwatched

_BATCH_TOKENS_CPU = 1024
_BATCH_TOKENS_ACCELERATOR = 32768
# A GPU works through these while the host tokenises the next rows.
_BATCHES_IN_FLIGHT = 6


def length_groups(lengths: np.ndarray, device: torch.device) -> Iterator[np.ndarray]:
    """Places in `lengths`, in batches of like length."""
    budget = _BATCH_TOKENS_CPU if device.type == "cpu" else _BATCH_TOKENS_ACCELERATOR
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        places, order = np.split(order, [max(1, budget // lengths[order[0]])])
        yield places


class Reader:
    """A model as its weights are now. Its prompts are computed, and its weights cast, once."""

    @torch.no_grad()
    def __init__(self, model: PromptModel) -> None:
        self.model = model.eval()
        self.corrections = model.corrections()
        self.layers = model.backbone.frozen_layers(model.bf16)

    def embeddings(self, examples: Examples, rows: np.ndarray) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yields places in `rows` with their embeddings."""
        groups = length_groups(examples.lengths[rows], self.model.device)
        return _on_host((places, self._read(examples, rows[places], logits=False)) for places in groups)

    def log_probabilities(self, chunks: Iterable[Examples], rows: int, advance: Advance = unwatched) -> np.ndarray:
        """For a model of one task: a row per example and a column per class."""

        def logits() -> Iterator[tuple[np.ndarray, torch.Tensor]]:
            start = 0
            for chunk in chunks:
                for places in length_groups(chunk.lengths, self.model.device):
                    yield start + places, self._read(chunk, places, logits=True)
                start += len(chunk)

        result = np.empty((rows, len(self.model.prompts[0].classes)))
        for places, found in _on_host(logits()):
            result[places] = found.double().log_softmax(1).numpy()
            advance(len(places))
        return result

    @torch.no_grad()
    def _read(self, examples: Examples, rows: np.ndarray, *, logits: bool) -> torch.Tensor:
        model, batch = self.model, examples.batch(rows).to(self.model.device)
        states = model.backbone(batch, functional.embedding(batch.slots, self.corrections), model.bf16, self.layers)
        return model.logits(states, batch.tasks) if logits else states.embeddings


def _on_host(results: Iterable[tuple[np.ndarray, torch.Tensor]]) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    waiting: deque[tuple[torch.cuda.Event, np.ndarray, torch.Tensor]] = deque()

    def arrived(leaving: int) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        while len(waiting) > leaving:
            copied, places, values = waiting.popleft()
            copied.synchronize()
            yield places, values

    for places, values in results:
        if values.is_cuda:
            copy = values.to("cpu", non_blocking=True)
            waiting.append((torch.cuda.current_stream(values.device).record_event(), places, copy))
            yield from arrived(_BATCHES_IN_FLIGHT)
        else:
            yield places, values.cpu()
    yield from arrived(0)
