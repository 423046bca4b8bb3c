"""Where the stages run. The pipeline is handed this module's runner, or the one on Ray."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.hardware import release_memory
from transprompt.model.network import PromptModel
from transprompt.model.stored import Record, save_model
from transprompt.progress import Advance
from transprompt.training.prototypes import score_in_process
from transprompt.training.replay import local_engine
from transprompt.training.setup import Lesson
from transprompt.training.stages import Quality, Scores, meta_train, quality, specialise


@dataclass(frozen=True)
class Trial:
    """One adaptation of the meta-learner to one task. Trials do not depend on each other."""

    lesson: Lesson
    settings: Settings
    measure_on: Examples | None = None
    save_as: tuple[Record, str] | None = None
    is_last: bool = False
    """Nothing needs the meta-learner afterwards, so it is not copied."""

    def on(self, device: str) -> "Trial":
        return replace(self, settings=self.settings.replace(device=device), is_last=False)

    def run(self, meta: PromptModel, advance: Advance) -> Quality | None:
        reached = self._train(meta, advance)
        release_memory()
        return reached

    def _train(self, meta: PromptModel, advance: Advance) -> Quality | None:
        model = specialise(meta if self.is_last else meta.copy(), self.lesson, self.settings, advance)
        if self.save_as:
            save_model(model, *self.save_as)
        return quality(model, self.measure_on) if self.measure_on else None


class Runner(Protocol):
    def meta_train(self, model: PromptModel, examples: Examples, settings: Settings, advance: Advance) -> Scores:
        """Trains `model` in place."""

    def run_trials(self, meta: PromptModel, trials: Sequence[Trial], advance: Advance) -> list[Quality | None]: ...


class InProcess:
    def meta_train(self, model: PromptModel, examples: Examples, settings: Settings, advance: Advance) -> Scores:
        engine = local_engine(model, settings)
        return meta_train(engine, examples, settings, lambda: score_in_process(model, examples, settings), advance)

    def run_trials(self, meta: PromptModel, trials: Sequence[Trial], advance: Advance) -> list[Quality | None]:
        return [trial.run(meta, advance) for trial in trials]
