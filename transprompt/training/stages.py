"""The two stages of the method: meta-training across tasks (MMA), then adapting to one (TMS)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.model.inference import Reader
from transprompt.model.network import CURVE, PromptModel
from transprompt.progress import Advance
from transprompt.training.checkpoints import Shelf
from transprompt.training.engine import Engine, Tensors
from transprompt.training.loop import epoch_count, train
from transprompt.training.probe import class_weights
from transprompt.training.replay import local_engine
from transprompt.training.setup import Lesson, task_model

_BEST = "best/"
_HISTOGRAMS, _DEV_ACCURACIES = f"{CURVE}scores", f"{CURVE}dev_accuracy"
_SCORE_BINS = 20


class Quality(NamedTuple):
    """How a model did on some rows. The better of two is the greater."""

    accuracy: float
    log_likelihood: float

    @classmethod
    def pooled(cls, parts: Sequence[Sequence[float]], rows: Sequence[int]) -> "Quality":
        accuracy, log_likelihood = np.average(parts, axis=0, weights=rows).tolist()
        # Rounded, so that equal counts of right rows tie however they were split.
        return cls(round(accuracy * sum(rows)) / sum(rows), log_likelihood)


class Scores(NamedTuple):
    last: np.ndarray
    """s(x) of each row, after the last epoch."""
    spreads: np.ndarray
    """For each epoch: the least, the median and the greatest s(x) after it."""


def meta_train(
    engine: Engine,
    examples: Examples,
    settings: Settings,
    score: Callable[[], np.ndarray],
    advance: Advance,
    shelf: Shelf | None = None,
) -> Scores:
    """Algorithm 1. `score` gives s(x) under the current weights."""
    spreads = torch.zeros(epoch_count(len(examples), settings), 3, dtype=torch.float64)
    notes = {
        "scores": torch.ones(len(examples)),
        "spreads": spreads,
        _HISTOGRAMS: torch.zeros(len(spreads), _SCORE_BINS),
    }
    if settings.system == "meta-fine-tuning":
        notes["scores"] = torch.tensor(score(), dtype=torch.float32)

    def renew(epoch: int) -> None:
        if settings.system == "transprompt" and settings.prototype_scores:
            notes["scores"] = torch.tensor(score(), dtype=torch.float32)
        notes[_HISTOGRAMS][epoch] = notes["scores"].clamp(0, 1).histc(_SCORE_BINS, 0, 1)
        notes["spreads"][epoch] = torch.from_numpy(np.quantile(notes["scores"].numpy(), [0, 0.5, 1]))

    train(engine, examples, settings, notes, renew, advance, shelf)
    return Scores(notes["scores"].numpy(), notes["spreads"].numpy())


def adapt(
    engine: Engine,
    examples: Examples,
    settings: Settings,
    measure: Callable[[], Quality] | None,
    advance: Advance,
    shelf: Shelf | None,
    *,
    is_seen: bool,
) -> Tensors:
    """`measure` tries the current weights on a development set. Returns those of the best epoch, if it is given."""
    by_task = np.split(examples.labels, np.cumsum(examples.task_sizes)[:-1])
    notes = {"scores": torch.from_numpy(np.concatenate([class_weights(labels) for labels in by_task]))}
    if measure:
        notes[_DEV_ACCURACIES] = torch.zeros(epoch_count(len(examples), settings))

    def keep_if_best(epoch: int) -> None:
        if not measure:
            return
        reached = measure()
        if epoch >= 0:
            notes[_DEV_ACCURACIES][epoch] = reached.accuracy
        if reached > tuple(notes.get("quality", torch.tensor([-1])).tolist()):
            best = {_BEST + name: weight for name, weight in engine.weights().items()}
            notes.update(best, quality=torch.tensor(reached, dtype=torch.float64))

    if is_seen:
        keep_if_best(-1)  # the meta-learner has learnt these rows already, and more of them may do harm
    train(engine, examples, settings, notes, keep_if_best, advance, shelf)
    return {name.removeprefix(_BEST): weight for name, weight in notes.items() if name.startswith(_BEST)}


def adapt_in_process(
    model: PromptModel, lesson: Lesson, settings: Settings, advance: Advance, shelf: Shelf | None
) -> None:
    measure = partial(quality, model, lesson.dev) if lesson.dev else None
    best = adapt(local_engine(model, settings), lesson.train, settings, measure, advance, shelf, is_seen=lesson.is_seen)
    model.load_state_dict(best, strict=False)


Adapter = Callable[[PromptModel, Lesson, Settings, Advance, Shelf | None], None]


def specialise(
    meta: PromptModel,
    lesson: Lesson,
    settings: Settings,
    advance: Advance,
    shelf: Shelf | None = None,
    adapter: Adapter = adapt_in_process,
) -> PromptModel:
    """Trains `meta` itself on one task or, with a joint lesson, on all of its tasks."""
    model = meta if lesson.is_joint else task_model(meta, lesson, settings)
    adapter(model, lesson, settings.replace(entropy_weight=0.0), advance, shelf)
    return model.eval()


def quality(model: PromptModel, examples: Examples) -> Quality:
    [predicted] = Reader(model).log_probabilities([examples])
    of_truth = predicted[np.arange(len(examples)), examples.labels]
    return Quality(float((predicted.argmax(1) == examples.labels).mean()), float(of_truth.mean()))
