"""The actor pool that works between epochs: on s(x), or on a development set."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ray
import torch

from cluster.placement import Placement, on_node
from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.data.template import Prompt
from transprompt.model.network import PromptModel
from transprompt.training.prototypes import Prototypes, Shard, Totals
from transprompt.training.stages import Quality, quality


class Scorer:
    """Holds a plain copy of the model, and the embeddings of its share of the rows."""

    def __init__(self, model: PromptModel, examples: Examples, share: slice, settings: Settings, threads: int) -> None:
        torch.set_num_threads(threads)
        self.model, self.examples = model.place(settings), examples
        self.own = np.zeros(len(examples), bool)
        self.own[share] = True
        self.embedded: tuple[ray.ObjectRef, Shard] | None = None

    def totals(self, weights: list[ray.ObjectRef]) -> Totals:
        return self._shard(*weights).totals

    def scores(self, weights: list[ray.ObjectRef], prototypes: Prototypes) -> np.ndarray:
        return self._shard(*weights).scores(prototypes)

    def quality(self, weights: list[ray.ObjectRef]) -> tuple[Quality, int]:
        self.model.load_state_dict(ray.get(weights[0]), strict=False)
        return quality(self.model, self.examples.where(self.own)), int(self.own.sum())

    def _shard(self, weights: ray.ObjectRef) -> Shard:
        # Every call names its weights, so an actor that was restarted is never stale.
        if self.embedded is None or self.embedded[0] != weights:
            self.model.load_state_dict(ray.get(weights), strict=False)
            self.embedded = weights, Shard(self.model, self.examples, np.flatnonzero(self.own))
        return self.embedded[1]


class ScoringPool:
    """An actor beside each worker."""

    def __init__(
        self,
        model: ray.ObjectRef,
        examples: ray.ObjectRef,
        nodes: Sequence[str],
        settings: Settings,
        placement: Placement,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self.rows, self.settings, self.while_waiting = len(ray.get(examples)), settings, while_waiting
        self.shares = [slice(at, None, len(nodes)) for at in range(min(len(nodes), self.rows))]
        scorer: Any = ray.remote(**placement.scorer_options)(Scorer)
        self.actors = [
            scorer.options(scheduling_strategy=on_node(node, soft=True)).remote(
                model, examples, share, settings, placement.cpus_each
            )
            for node, share in zip(nodes, self.shares, strict=False)
        ]

    def scores(self, weights: dict[str, torch.Tensor], prompts: Sequence[Prompt]) -> np.ndarray:
        # In a list, a reference reaches the actor as it is, and serves as the weights' name.
        named = [ray.put(weights)]
        totals = self._gather([actor.totals.remote(named) for actor in self.actors])
        prototypes = Prototypes.of(totals, prompts, self.settings)
        parts = self._gather([actor.scores.remote(named, prototypes) for actor in self.actors])
        scores = np.empty(self.rows, np.float32)
        for share, part in zip(self.shares, parts, strict=True):
            scores[share] = part
        return scores

    def quality(self, weights: dict[str, torch.Tensor]) -> Quality:
        named = [ray.put(weights)]
        qualities, rows = zip(*self._gather([actor.quality.remote(named) for actor in self.actors]), strict=True)
        return Quality.pooled(qualities, rows)

    def _gather(self, answers: list[ray.ObjectRef]) -> list[Any]:
        while ray.wait(answers, num_returns=len(answers), timeout=1)[1]:
            self.while_waiting()
        return ray.get(answers)
