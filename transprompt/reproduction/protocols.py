"""Which runs make up a reproduction."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

from transprompt.config import LARGE_MODEL, MASKED_MODEL, Settings
from transprompt.reproduction.published import GROUPS
from transprompt.systems import SYSTEMS, SystemName

ProtocolName = Literal["paper", "two-core", "tiny"]
Part = Literal["headline", "baselines", "ablations", "unseen", "curves", "scores", "full"]

SHOTS = 16
CURVES = "k16-dev-"
"""Starts the setting of a run for Figure 3, which ends in its learning rate."""
ABLATIONS: dict[str, dict[str, Any]] = {
    "k16-no-prototypes": {"prototype_scores": False},
    "k16-no-entropy": {"entropy_weight": 0.0},
    "k16-no-debiasing": {"prototype_scores": False, "entropy_weight": 0.0},
}
_SPLITS = (13, 21, 42, 87, 100)
_TINY_MODEL = "google/bert_uncased_L-2_H-128_A-2"


@dataclass(frozen=True)
class Experiment:
    """One training on a group of tasks. It fills a cell of the ledger for each task that it measures."""

    protocol: ProtocolName
    setting: str
    settings: Settings
    tasks: tuple[str, ...]
    split: int
    test_rows: int | None
    rates: tuple[float, ...] = ()
    unseen: str | None = None
    """The task that stays out of meta-training. No other is then measured."""
    train_rows: int | None = None
    """With full data, the most rows that a task trains on."""

    @property
    def measured(self) -> tuple[str, ...]:
        return (self.unseen,) if self.unseen else self.tasks

    @property
    def name(self) -> str:
        model = str(self.settings.model).rstrip("/").rpartition("/")[2]
        return "_".join([self.settings.system, self.setting, model, *self.measured, str(self.split)])


@dataclass(frozen=True)
class Protocol:
    name: ProtocolName
    headline_model: str
    model: str
    """For all but the headline. The same goes for `splits` and `test_rows`."""
    headline_splits: tuple[int, ...]
    splits: tuple[int, ...]
    headline_test_rows: int | None
    test_rows: int | None
    epochs: int
    """Of each stage. A system of one stage gets those of both, so that all have the same budget."""
    full_epochs: int
    full_rows: int | None
    curve_epochs: int = 20
    curve_rates: tuple[float, ...] = (1e-5, 2e-5, 5e-5, 1e-4, 5e-4)
    rates: tuple[float, ...] = ()
    search: dict[str, Any] = field(default_factory=dict)

    def experiments(self, part: Part) -> Iterator[Experiment]:
        sentiment, first = GROUPS[0], self.splits[0]
        match part:
            case "headline":
                whole = replace(self, model=self.headline_model, test_rows=self.headline_test_rows)
                for split, tasks in product(self.headline_splits, GROUPS):
                    yield whole._experiment("k16", "transprompt", tasks, split, self.epochs)
            case "baselines":
                for split, tasks, system in product(self.splits, GROUPS, reversed(SYSTEMS)):
                    yield self._experiment("k16", system, tasks, split, self.epochs)
            case "ablations":
                for split, tasks, (setting, changes) in product(self.splits, GROUPS, ABLATIONS.items()):
                    yield self._experiment(setting, "transprompt", tasks, split, self.epochs, **changes)
            case "unseen":
                for split, task in product(self.splits, sentiment):
                    experiment = self._experiment("k16-unseen", "transprompt", sentiment, split, self.epochs)
                    yield replace(experiment, unseen=task)
            case "curves":
                for rate in self.curve_rates:
                    setting = f"{CURVES}{rate:.0e}"
                    yield self._experiment(
                        setting, "transprompt", sentiment, first, self.curve_epochs, learning_rate=rate
                    )
            case "full":
                for tasks, system in product(GROUPS, reversed(SYSTEMS)):
                    # SST-2 and MR hold each other's test sentences.
                    experiment = self._experiment("full", system, tasks, first, self.full_epochs, keep_overlap=False)
                    yield replace(experiment, train_rows=self.full_rows)

    def _experiment(
        self, setting: str, system: SystemName, tasks: tuple[str, ...], split: int, epochs: int, **changes: Any
    ) -> Experiment:
        epochs *= 1 if SYSTEMS[system].stages == "both" else 2
        settings = Settings(model=self.model, system=system, seed=split, epochs=epochs, keep_overlap=True)
        changed = settings.replace(**self.search, **changes)
        return Experiment(self.name, setting, changed, tasks, split, self.test_rows, self.rates)


PROTOCOLS: dict[ProtocolName, Protocol] = {
    "paper": Protocol(
        "paper",
        LARGE_MODEL,
        LARGE_MODEL,
        headline_splits=_SPLITS,
        splits=_SPLITS,
        headline_test_rows=None,
        test_rows=None,
        epochs=20,
        full_epochs=2,
        full_rows=None,
        rates=(1e-5, 2e-5, 5e-5),
        search={"candidates": 100, "template_model": "google-t5/t5-3b"},
    ),
    "two-core": Protocol(
        "two-core",
        LARGE_MODEL,
        MASKED_MODEL,
        headline_splits=_SPLITS,
        splits=_SPLITS[:3],
        headline_test_rows=2000,
        test_rows=1000,
        epochs=10,
        full_epochs=1,
        full_rows=1600,
    ),
    "tiny": Protocol(
        "tiny",
        _TINY_MODEL,
        _TINY_MODEL,
        headline_splits=_SPLITS[:1],
        splits=_SPLITS[:1],
        headline_test_rows=32,
        test_rows=32,
        epochs=1,
        full_epochs=1,
        full_rows=32,
        curve_epochs=2,
        curve_rates=(1e-5, 5e-4),
        search={"candidates": 2},
    ),
}
