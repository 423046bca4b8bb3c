"""The actor pool that computes s(x) between epochs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import ray
import torch

from cluster.placement import SCORER_GPU_SHARE, Placement, on_node
from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.data.template import Prompt
from transprompt.model.network import PromptModel
from transprompt.training.prototypes import Prototypes, Shard, Totals


class Scorer:
    """Holds a plain copy of the model, and the embeddings of its share of the rows."""

    def __init__(self, model: PromptModel, examples: Examples, share: slice, settings: Settings, threads: int) -> None:
        torch.set_num_threads(threads)
        self.model, self.examples = model.place(settings), examples
        self.rows = np.arange(len(examples))[share]
        self.embedded: tuple[ray.ObjectRef, Shard] | None = None

    def totals(self, weights: list[ray.ObjectRef]) -> Totals:
        return self._shard(*weights).totals

    def scores(self, weights: list[ray.ObjectRef], prototypes: Prototypes) -> np.ndarray:
        return self._shard(*weights).scores(prototypes)

    def _shard(self, weights: ray.ObjectRef) -> Shard:
        # Every call names its weights, so an actor that was restarted is never stale.
        if self.embedded is None or self.embedded[0] != weights:
            self.model.load_state_dict(ray.get(weights), strict=False)
            self.embedded = weights, Shard(self.model, self.examples, self.rows)
        return self.embedded[1]


class ScoringPool:
    """An actor beside each worker. They take no CPU of their own: they work while the workers wait."""

    def __init__(
        self,
        model: ray.ObjectRef,
        examples: ray.ObjectRef,
        rows: int,
        nodes: Sequence[str],
        settings: Settings,
        placement: Placement,
    ) -> None:
        self.rows, self.settings = rows, settings
        self.shares = [slice(at, None, len(nodes)) for at in range(min(len(nodes), rows))]
        scorer: Any = ray.remote(
            num_cpus=0, num_gpus=SCORER_GPU_SHARE * placement.on_gpus, max_restarts=-1, max_task_retries=2
        )(Scorer)
        self.actors = [
            scorer.options(scheduling_strategy=on_node(node, soft=True)).remote(
                model, examples, share, settings, placement.cpus_each
            )
            for node, share in zip(nodes, self.shares, strict=False)
        ]

    def scores(self, weights: dict[str, torch.Tensor], prompts: Sequence[Prompt]) -> np.ndarray:
        # In a list, a reference reaches the actor as it is, and serves as the weights' name.
        named = [ray.put(weights)]
        totals = ray.get([actor.totals.remote(named) for actor in self.actors])
        prototypes = Prototypes.of(totals, prompts, self.settings)
        parts = ray.get([actor.scores.remote(named, prototypes) for actor in self.actors])
        scores = np.empty(self.rows, np.float32)
        for share, part in zip(self.shares, parts, strict=True):
            scores[share] = part
        return scores
