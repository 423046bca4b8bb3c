"""Where the stages run. The pipeline is handed this module's runner, or the one on Ray."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.hardware import release_memory
from transprompt.model.network import PromptModel
from transprompt.model.stored import Record, save_model
from transprompt.progress import Advance
from transprompt.training.checkpoints import Shelf
from transprompt.training.prototypes import score_in_process
from transprompt.training.replay import local_engine
from transprompt.training.setup import Lesson
from transprompt.training.stages import Adapter, Scores, adapt_in_process, meta_train, quality, specialise


@dataclass(frozen=True)
class Trial:
    """One adaptation of the meta-learner to one task. Trials do not depend on each other."""

    lesson: Lesson
    settings: Settings
    shelf: Shelf
    measure_on: Examples | None = None
    save_as: tuple[Record, str] | None = None
    is_last: bool = False
    """Nothing needs the meta-learner afterwards, so it is not copied."""

    def on(self, device: str) -> "Trial":
        return replace(self, settings=self.settings.replace(device=device), is_last=False)

    def run(self, meta: PromptModel, advance: Advance, adapter: Adapter = adapt_in_process) -> None:
        """The result goes on the shelf: how the model did on `measure_on`, or an empty list."""
        self.shelf.finish(self._train(meta if self.is_last else meta.copy(), advance, adapter))
        release_memory()

    def _train(self, meta: PromptModel, advance: Advance, adapter: Adapter) -> list[float]:
        model = specialise(meta, self.lesson, self.settings, advance, self.shelf, adapter)
        if self.save_as:
            save_model(model, *self.save_as, self.shelf.claim.check)
        return list(quality(model, self.measure_on)) if self.measure_on else []


class Runner(Protocol):
    def meta_train(
        self, model: PromptModel, examples: Examples, settings: Settings, advance: Advance, shelf: Shelf
    ) -> Scores:
        """Trains `model` in place."""

    def run_trials(self, meta: PromptModel, trials: Sequence[Trial], advance: Advance) -> None: ...


class InProcess:
    def meta_train(
        self, model: PromptModel, examples: Examples, settings: Settings, advance: Advance, shelf: Shelf | None = None
    ) -> Scores:
        score = partial(score_in_process, model, examples, settings)
        return meta_train(local_engine(model, settings), examples, settings, score, advance, shelf)

    def run_trials(self, meta: PromptModel, trials: Sequence[Trial], advance: Advance) -> None:
        for trial in trials:
            trial.run(meta, advance)
