"""One stage of training on Ray Train: DeepSpeed workers, with the scoring pool beside them."""

import secrets
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer
from safetensors.torch import save_file

from cluster.placement import Placement, is_one_machine, ray_storage
from cluster.pool import ScoringPool
from cluster.relay import Relay
from cluster.rendezvous import FileRendezvous
from cluster.zero import ZeroEngine
from transprompt import storage
from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.errors import InputError, first_line
from transprompt.progress import note
from transprompt.training.checkpoints import Shelf
from transprompt.training.engine import Tensors
from transprompt.training.replay import local_engine
from transprompt.training.stages import adapt, meta_train

# The other ranks wait in a collective while the pool passes over all the data.
_COLLECTIVE_TIMEOUT_SECONDS = 24 * 3600
_FAILURES_WITHOUT_PROGRESS = 3


@dataclass(frozen=True)
class Stage:
    model: ray.ObjectRef
    examples: ray.ObjectRef
    is_meta: bool
    dev: ray.ObjectRef | None
    is_seen: bool
    settings: Settings
    zero_stage: int
    shelf: Shelf
    result: str
    """Where rank 0 writes the trained weights, and for meta-training the scores."""


def train_on_ray(stage: Stage, placement: Placement, place_again: Callable[[], Placement], relay: Relay) -> None:
    """After a fault, the stage goes on from its checkpoint, with as many workers as then fit."""
    failures, checkpoint = 0, None
    while True:
        try:
            return _fit(replace(stage, settings=stage.settings.replace(device=placement.device)), placement, relay)
        except ray.train.TrainingFailedError as error:
            causes = [*getattr(error, "worker_failures", {}).values(), getattr(error, "controller_failure", error)]
            if refusals := [cause for cause in causes if isinstance(cause, InputError)]:
                raise refusals[0] from None
            if type(causes[0]).__name__ == "WorkerGroupStartupTimeoutError":
                note("Waiting for the cluster to have room for the workers.")
            else:
                earlier, checkpoint = checkpoint, storage.read_manifest(stage.shelf.folder)
                failures = 1 + failures * (checkpoint == earlier)
                if failures == _FAILURES_WITHOUT_PROGRESS:
                    raise InputError(f"Workers failed {failures} times in a row: {first_line(causes[0])}") from error
                note(f"A worker failed ({first_line(causes[0])}). Going on from the last checkpoint.")
        placement = place_again()


def _fit(stage: Stage, placement: Placement, relay: Relay) -> None:
    group: dict[str, Any] = {
        "backend": "nccl" if placement.on_gpus else "gloo",
        "timeout_s": _COLLECTIVE_TIMEOUT_SECONDS,
    }
    with tempfile.TemporaryDirectory() as folder:
        TorchTrainer(
            _worker,
            train_loop_config={"stage": stage, "placement": placement, "relay": relay},
            torch_config=FileRendezvous(folder=folder, **group) if is_one_machine() else TorchConfig(**group),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.on_gpus,
                resources_per_worker=placement.worker_resources,
            ),
            run_config=ray.train.RunConfig(
                name=f"train-{secrets.token_hex(4)}",
                failure_config=ray.train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
                **ray_storage(stage.shelf.claim.scratch),
            ),
        ).fit()


def _worker(config: dict[str, Any]) -> None:
    stage: Stage = config["stage"]
    torch.set_num_threads(config["placement"].cpus_each)
    try:
        found = _Worker(stage, config["placement"], config["relay"]).run()
    except KeyboardInterrupt:
        return
    if dist.get_rank() == 0:
        with storage.whole_file(stage.result) as file:
            save_file(found, file)


class _Worker:
    def __init__(self, stage: Stage, placement: Placement, relay: Relay) -> None:
        self.stage, self.relay = stage, relay
        self.examples: Examples = ray.get(stage.examples)
        nodes = [""] * dist.get_world_size()
        dist.all_gather_object(nodes, ray.get_runtime_context().get_node_id())
        if dist.get_rank() == 0 and (scored := stage.examples if stage.is_meta else stage.dev):
            # Only now that the workers hold their GPUs is the free share of each card the actors' only place.
            self.pool = ScoringPool(stage.model, scored, nodes, stage.settings, placement, lambda: relay.advance(0))
        model = ray.get(stage.model).place(stage.settings)
        # One worker has nothing to shard, and would only pay for DeepSpeed's copies of the gradients.
        alone = len(nodes) == 1
        self.engine = (
            local_engine(model, stage.settings) if alone else ZeroEngine(model, stage.settings, stage.zero_stage)
        )

    def run(self) -> Tensors:
        stage, engine = self.stage, self.engine
        if not stage.is_meta:
            measure = (lambda: self._ask_pool(lambda weights: self.pool.quality(weights))) if stage.dev else None
            best = adapt(
                engine, self.examples, stage.settings, measure, self._advance, stage.shelf, is_seen=stage.is_seen
            )
            return engine.weights() | best | engine.model.curves

        def score() -> np.ndarray:
            return self._ask_pool(lambda weights: self.pool.scores(weights, engine.model.prompts))

        scores = meta_train(engine, self.examples, stage.settings, score, self._advance, stage.shelf)
        arrays = {name: torch.from_numpy(array) for name, array in scores._asdict().items()}
        return engine.weights() | arrays | engine.model.curves

    def _advance(self, steps: int) -> None:
        self._on_first_rank(lambda: self.relay.advance(steps))

    def _ask_pool[Answer](self, question: Callable[[Tensors], Answer]) -> Answer:
        weights = self.engine.weights()
        shared = [self._on_first_rank(lambda: question(weights))]
        dist.broadcast_object_list(shared)
        return shared[0]

    def _on_first_rank(self, action: Callable[[], Any]) -> Any:
        """If the driver's request to stop arrives in `action`, all the ranks stop together."""
        answer, stopping = None, False
        try:
            answer = action() if self.engine.rank == 0 else None
        except KeyboardInterrupt:
            stopping = True
        if self.engine.agree(stopping):
            raise KeyboardInterrupt
        return answer
