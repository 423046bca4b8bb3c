"""Running a model over many rows without training it."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from transprompt.data.examples import Examples
from transprompt.hardware import keeping_memory
from transprompt.model.frozen import Int8Linear, bf16_linear
from transprompt.model.network import PromptModel
from transprompt.progress import Advance, unwatched

_BATCH_TOKENS_CPU = 1024
_BATCH_TOKENS_ACCELERATOR = 32768
# A GPU works through these while the host tokenises the next rows.
_BATCHES_IN_FLIGHT = 8
_END_OF_CHUNK = np.empty(0, int)
# Below this, converting the states costs what the faster products save.
_LEAST_WIDTH_FOR_INT8 = 512
# Sets the int8 layers' ranges. The user's own first rows would affect those that follow.
_SAMPLE = [
    "The parcel came late, and nobody answered when I rang.",
    "What a lovely surprise! We'll be back in May.",
    "Who wrote the 2019 report on Europe?",
    "shares fell by 3% as the bank closed branches",
    "Two dogs are running on a beach.",
    "it doesn't work",
]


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
    def __init__(self, model: PromptModel, *, finished: bool = False) -> None:
        """Only a `finished` model is worth the conversion to int8."""
        self.model = model.eval()
        self.corrections = model.corrections()
        in_int8 = finished and model.int8 and model.backbone.width >= _LEAST_WIDTH_FOR_INT8
        freeze = Int8Linear if in_int8 else bf16_linear
        self.layers = model.backbone.frozen_layers(freeze, model.bf16) if in_int8 or model.bf16 else None
        if in_int8 and self.layers:
            texts = pa.table({"text": _SAMPLE, "text_pair": _SAMPLE[::-1]})
            sample = Examples.encode(texts, model.prompts[0], model.backbone.tokenizer, quietly=True)
            self._read(sample, np.arange(len(sample)), logits=False)

    def embeddings(self, examples: Examples, rows: np.ndarray) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yields places in `rows` with their embeddings."""
        groups = length_groups(examples.lengths[rows], self.model.device)
        return _on_host((places, self._read(examples, rows[places], logits=False)) for places in groups)

    def log_probabilities(self, chunks: Iterable[Examples], advance: Advance = unwatched) -> Iterator[np.ndarray]:
        """Each chunk gives a row per example and a column per class."""
        classes = max(len(prompt.classes) for prompt in self.model.prompts)
        results: deque[np.ndarray] = deque()

        def logits() -> Iterator[tuple[np.ndarray, torch.Tensor]]:
            for chunk in chunks:
                results.append(np.empty((len(chunk), classes)))
                for places in length_groups(chunk.lengths, self.model.device):
                    yield places, self._read(chunk, places, logits=True)
                yield _END_OF_CHUNK, torch.empty(0)

        for places, found in _on_host(logits()):
            if places is _END_OF_CHUNK:
                yield results.popleft()
            else:
                results[0][places] = found.double().log_softmax(1).numpy()
                advance(len(places))

    @torch.no_grad()
    def _read(self, examples: Examples, rows: np.ndarray, *, logits: bool) -> torch.Tensor:
        model, batch = self.model, examples.batch(rows).to(self.model.device)
        states = model.backbone(batch, functional.embedding(batch.slots, self.corrections), model.bf16, self.layers)
        return model.logits(states, batch.tasks) if logits else states.embeddings


def _on_host(results: Iterable[tuple[np.ndarray, torch.Tensor]]) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    waiting: deque[tuple[torch.Event | None, np.ndarray, torch.Tensor]] = deque()

    def arrived(leaving: int) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        while waiting and (len(waiting) > leaving or waiting[0][0] is None):
            copied, places, values = waiting.popleft()
            if copied is not None:
                copied.synchronize()
            yield places, values

    with keeping_memory():
        for places, values in results:
            copy = values.to("cpu", non_blocking=values.is_cuda)
            copied = torch.cuda.current_stream(values.device).record_event() if values.is_cuda else None
            waiting.append((copied, places, copy))
            yield from arrived(_BATCHES_IN_FLIGHT)
    yield from arrived(0)
