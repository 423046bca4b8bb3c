"""The one training loop, for every stage and any number of workers."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.errors import InputError
from transprompt.hardware import seeded
from transprompt.progress import Advance
from transprompt.training.engine import Engine, Step
from transprompt.training.sampler import epoch_batches, steps_per_epoch

_WARM_UP_SHARE = 0.1
_USUAL_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 200, 2, 10


def epoch_count(rows: int, settings: Settings) -> int:
    if settings.epochs is not None:
        return settings.epochs
    return min(max(round(_USUAL_STEPS / steps_per_epoch(rows, settings.batch_size)), _FEWEST_EPOCHS), _MOST_EPOCHS)


def total_steps(rows: int, settings: Settings) -> int:
    return epoch_count(rows, settings) * steps_per_epoch(rows, settings.batch_size)


def rate_factor(step: int, steps: int) -> float:
    """Rises in a line over the first tenth of the steps, and falls in a line after."""
    warm_up = int(_WARM_UP_SHARE * steps)
    return min((step + 1) / (warm_up + 1), (steps - step) / (steps - warm_up))


def run_epochs(
    engine: Engine, examples: Examples, scores: np.ndarray, settings: Settings, advance: Advance
) -> Iterator[int]:
    """Trains, pausing after each epoch so that the caller can renew `scores` or evaluate."""
    steps, done = total_steps(len(examples), settings), 0
    loss = torch.zeros(())
    for epoch in range(epoch_count(len(examples), settings)):
        _set_training(engine.model, settings.dropout)
        for rows in epoch_batches(
            examples.task_sizes, settings.sampler_smoothing, settings.batch_size, settings.seed, epoch
        ):
            # In this order, the host readies a step while a GPU is still taking the one before.
            step = _own_part(engine, examples, rows, scores)
            with torch.enable_grad(), seeded(settings.seed, done, engine.rank, device=engine.model.device):
                _check_finite(loss, done)
                loss = engine.take(step, rate_factor(done, steps))
            done += 1
            advance(1)
        _check_finite(loss, done)
        yield epoch


def _own_part(engine: Engine, examples: Examples, rows: np.ndarray, scores: np.ndarray) -> Step:
    own, share = rows[engine.rank :: engine.world_size], 1 / len(rows)
    if not len(own):
        # The other ranks wait for this one in every collective, so it runs a row that counts for nothing.
        own, share = rows[:1], 0.0
    return Step.of(examples, own, scores, share, engine.fillers(examples.lengths[own]))


def _check_finite(loss: torch.Tensor, step: int) -> None:
    if not math.isfinite(loss):
        raise InputError(f"The loss is not finite at step {step}. Lower the learning rate.")


def _set_training(model: torch.nn.Module, dropout: bool) -> None:
    # cuDNN's LSTM has a backward pass only in training mode, so the backbone alone leaves it.
    model.train()
    model.get_submodule("backbone").train(dropout)
