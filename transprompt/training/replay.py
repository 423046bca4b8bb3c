"""Training by CUDA graphs. A small batch keeps a GPU waiting on Python, so each size of step is recorded once."""

import numpy as np
import torch

from transprompt.config import Settings
from transprompt.model.network import PromptModel
from transprompt.training.engine import Engine, Step, TorchEngine

# Batches are filled up to a multiple of this, so that few sizes occur.
_TOKENS_MULTIPLE = 256
# Beyond this, the GPU's own work hides Python's.
_MOST_TOKENS = 8192
_MOST_RECORDINGS = 32


def local_engine(model: PromptModel, settings: Settings) -> Engine:
    plain = model.device.type != "cuda" or settings.accumulation > 1 or settings.activation_checkpointing
    plain |= model.confusion is not None  # filler rows would join its shuffle
    return (TorchEngine if plain else ReplayEngine)(model, settings)


class ReplayEngine(TorchEngine):
    def __init__(self, model: PromptModel, settings: Settings) -> None:
        super().__init__(model, settings)
        for group in self.optimizer.param_groups:
            group["lr"] = torch.tensor(group["lr"], device=model.device)
        self.has_stepped = False
        self.stream = torch.cuda.Stream(model.device)
        self.memory = torch.cuda.graph_pool_handle()
        self.recordings: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, Step, torch.Tensor]] = {}

    def fillers(self, lengths: np.ndarray) -> list[int]:
        tokens = int(lengths.sum())
        spare_rows = -(-_TOKENS_MULTIPLE // self.model.backbone.max_length)
        rows = self.settings.batch_size + spare_rows - len(lengths)
        total = -(-(tokens + rows) // _TOKENS_MULTIPLE) * _TOKENS_MULTIPLE
        if not self._is_replayable(total):
            return []
        return [(total - tokens + at) // rows for at in range(rows)]

    def take(self, parts: list[Step], rate_factor: float) -> torch.Tensor:
        [step] = parts
        size = (len(step.batch.ids), len(step.batch.lengths), len(step.batch.labels))
        with torch.cuda.device(self.model.device):
            # The first step runs plainly: it sets up the libraries and the optimiser, which cannot be recorded.
            if size not in self.recordings and self.has_stepped and self._is_worth_recording(size[0]):
                self.recordings[size] = self._record(step.to(self.model.device))
            if size not in self.recordings:
                self.has_stepped = True
                return super().take(parts, rate_factor)
            self._set_rates(rate_factor)
            graph, inputs, loss = self.recordings[size]
            inputs.batch.numbers.copy_(step.batch.numbers, non_blocking=True)
            inputs.weights.copy_(step.weights, non_blocking=True)
            graph.replay()
            return loss.clone()

    def _is_replayable(self, tokens: int) -> bool:
        return tokens <= _MOST_TOKENS and self.model.backbone.is_replayable(tokens, self.model.device, self.model.bf16)

    def _is_worth_recording(self, tokens: int) -> bool:
        return (
            tokens % _TOKENS_MULTIPLE == 0 and self._is_replayable(tokens) and len(self.recordings) < _MOST_RECORDINGS
        )

    def _record(self, inputs: Step) -> tuple[torch.cuda.CUDAGraph, Step, torch.Tensor]:
        graph = torch.cuda.CUDAGraph()
        self._allow_recording(True)
        # Not `torch.cuda.graph`, which first empties the allocator's cache.
        with self.stream:
            graph.capture_begin(self.memory, capture_error_mode="thread_local")
            try:
                loss = self._update([inputs])
            finally:
                graph.capture_end()
                self._allow_recording(False)
        return graph, inputs, loss

    def _allow_recording(self, allowed: bool) -> None:
        # Left on, it makes the optimiser warn at every plain step.
        for group in self.optimizer.param_groups:
            group["capturable"] = allowed
