"""The two stages of the method: meta-training across tasks (MMA), then adapting to one (TMS)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.model.inference import Reader
from transprompt.model.network import PromptModel
from transprompt.progress import Advance
from transprompt.training.engine import Engine
from transprompt.training.loop import epoch_count, run_epochs
from transprompt.training.probe import class_weights
from transprompt.training.replay import local_engine
from transprompt.training.setup import Lesson, task_model


class Quality(NamedTuple):
    """How a model did on some rows. The better of two is the greater."""

    accuracy: float
    log_likelihood: float


class Scores(NamedTuple):
    last: np.ndarray
    """s(x) of each row, after the last epoch."""
    spreads: np.ndarray
    """For each epoch: the least, the median and the greatest s(x) after it."""


def meta_train(
    engine: Engine, examples: Examples, settings: Settings, score: Callable[[], np.ndarray], advance: Advance
) -> Scores:
    """Algorithm 1. `score` gives s(x) under the current weights."""
    scores, spreads = np.ones(len(examples), np.float32), np.empty((epoch_count(len(examples), settings), 3))
    for epoch in run_epochs(engine, examples, scores, settings, advance):
        scores[:] = score()
        spreads[epoch] = np.quantile(scores, [0, 0.5, 1])
    return Scores(scores, spreads)


def specialise(meta: PromptModel, lesson: Lesson, settings: Settings, advance: Advance) -> PromptModel:
    """Trains `meta` itself on one task. With a development set, the best epoch is kept."""
    model = task_model(meta, lesson, settings)
    plain = settings.replace(entropy_weight=0.0)
    best: tuple[Quality, dict] | None = None
    for _ in run_epochs(local_engine(model, plain), lesson.train, class_weights(lesson.train.labels), plain, advance):
        if lesson.dev:
            reached = quality(model, lesson.dev)
            if best is None or reached > best[0]:
                best = reached, model.trainable_weights()
    if best:
        model.load_state_dict(best[1], strict=False)
    return model.eval()


def quality(model: PromptModel, examples: Examples) -> Quality:
    predicted = Reader(model).log_probabilities([examples], len(examples))
    of_truth = predicted[np.arange(len(examples)), examples.labels]
    return Quality(float((predicted.argmax(1) == examples.labels).mean()), float(of_truth.mean()))
