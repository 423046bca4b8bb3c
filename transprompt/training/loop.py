"""The one training loop, for every stage and any number of workers."""

from collections.abc import Callable

import numpy as np
import torch

from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.hardware import keeping_memory, seeded
from transprompt.interrupts import uninterrupted
from transprompt.model.network import CURVE
from transprompt.progress import Advance
from transprompt.training.checkpoints import Checkpoints, Progress, Shelf, check_finite
from transprompt.training.engine import Engine, Step, Tensors
from transprompt.training.sampler import epoch_batches, steps_per_epoch

_LOSSES = f"{CURVE}loss"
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


@keeping_memory()
def train(
    engine: Engine,
    examples: Examples,
    settings: Settings,
    notes: Tensors,
    after_epoch: Callable[[int], None],
    advance: Advance,
    shelf: Shelf | None,
) -> None:
    """`notes["scores"]` weighs the rows. `after_epoch` may change `notes`, and is run again if it is interrupted."""
    now, loss = Progress(notes=notes), torch.zeros(())
    steps, checkpoints = total_steps(len(examples), settings), Checkpoints(engine, now, shelf)

    def own_parts(rows: np.ndarray) -> list[Step]:
        return _own_parts(engine, examples, rows, notes["scores"].numpy(), settings.accumulation)

    _set_training(engine, settings)
    notes[_LOSSES] = torch.zeros(epoch_count(len(examples), settings))
    checkpoints.restore(own_parts(np.arange(1)))
    notes[_LOSSES] = notes[_LOSSES].to(engine.model.device)
    try:
        if now.step:
            advance(now.step)
        while now.epoch < epoch_count(len(examples), settings):
            _set_training(engine, settings)
            batches = epoch_batches(
                examples.task_sizes, settings.sampler_smoothing, settings.batch_size, settings.seed, now.epoch
            )
            for rows in batches[now.step - now.epoch * len(batches) :]:
                # In this order, the host readies a step while a GPU is still taking the one before.
                parts = own_parts(rows)
                with uninterrupted(), seeded(settings.seed, now.step, engine.rank, device=engine.model.device):
                    check_finite(loss, now.step)
                    loss = engine.take(parts, rate_factor(now.step, steps))
                    notes[_LOSSES][now.epoch] += loss / len(batches)
                    now.step += 1
                checkpoints.save_if_due()
                advance(1)
            check_finite(loss, now.step)
            after_epoch(now.epoch)
            now.epoch += 1
    except KeyboardInterrupt:
        checkpoints.save()
        raise
    check_finite(torch.nn.utils.get_total_norm(engine.trainable.values()), now.step)
    engine.model.curves = {name: note.cpu() for name, note in notes.items() if name.startswith(CURVE)}


def _own_parts(engine: Engine, examples: Examples, rows: np.ndarray, scores: np.ndarray, passes: int) -> list[Step]:
    parts = []
    for at in range(passes):
        own, share = rows[engine.rank + at * engine.world_size :: passes * engine.world_size], 1 / len(rows)
        if not len(own):
            # The other ranks wait for this one in every collective, so it runs a row that counts for nothing.
            own, share = rows[:1], 0.0
        own = own[examples.lengths[own].argsort(kind="stable")]  # texts of one length share an attention call
        parts.append(Step.of(examples, own, scores, share, engine.fillers(examples.lengths[own])))
    return parts


def _set_training(engine: Engine, settings: Settings) -> None:
    # cuDNN's LSTM has a backward pass only in training mode, so the backbone alone leaves it.
    engine.model.train().backbone.train(settings.dropout)
    engine.model.backbone.recompute(settings.activation_checkpointing)
