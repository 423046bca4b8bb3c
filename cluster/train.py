"""Meta-training on Ray Train: DeepSpeed workers, with the scoring pool beside them."""

import secrets
import signal
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer
from safetensors.torch import load, save

from cluster.placement import SCORER_GPU_SHARE, Placement, live_nodes
from cluster.pool import ScoringPool
from cluster.rendezvous import FileRendezvous
from cluster.zero import ZeroEngine
from transprompt import storage
from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.errors import InputError
from transprompt.model.network import PromptModel
from transprompt.progress import Advance, unwatched
from transprompt.training.stages import Scores, meta_train

# The other ranks wait in a collective while the pool passes over all the data.
_COLLECTIVE_TIMEOUT_SECONDS = 24 * 3600


@dataclass(frozen=True)
class _Work:
    model: ray.ObjectRef
    examples: ray.ObjectRef
    settings: Settings
    placement: Placement
    zero_stage: int
    advance: Advance
    result: str


def meta_train_on_ray(
    model: PromptModel,
    examples: Examples,
    settings: Settings,
    placement: Placement,
    zero_stage: int,
    scratch: str,
    advance: Advance,
) -> Scores:
    name = f"mma-{secrets.token_hex(4)}"
    work = _Work(
        ray.put(model.place(settings.replace(device="cpu"))),
        ray.put(examples),
        settings.replace(device=placement.device),
        placement,
        zero_stage,
        advance,
        f"{scratch}/{name}.safetensors",
    )
    resources = {"CPU": placement.cpus_each} | ({"GPU": 1 - SCORER_GPU_SHARE} if placement.on_gpus else {})
    group: dict[str, Any] = {
        "backend": "nccl" if placement.on_gpus else "gloo",
        "timeout_s": _COLLECTIVE_TIMEOUT_SECONDS,
    }
    with tempfile.TemporaryDirectory() as folder:
        trainer = TorchTrainer(
            _worker,
            train_loop_config={"work": work},
            torch_config=FileRendezvous(folder=folder, **group) if len(live_nodes()) == 1 else TorchConfig(**group),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers, use_gpu=placement.on_gpus, resources_per_worker=resources
            ),
            run_config=ray.train.RunConfig(name=name, storage_path=scratch),
        )
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit()
        except ray.train.WorkerGroupError as error:
            causes = [cause for cause in error.worker_failures.values() if isinstance(cause, InputError)]
            raise (causes[0] if causes else error) from None
        finally:
            # Ray Train leaves its handler in place, which keeps its controller's process alive.
            signal.signal(signal.SIGINT, on_interrupt)
    weights = load(storage.read_whole(work.result))
    scores = Scores(*(weights.pop(name).numpy() for name in Scores._fields))
    model.load_state_dict(weights, strict=False)
    model.place(settings)
    return scores


def _worker(config: dict[str, _Work]) -> None:
    work = config["work"]
    torch.set_num_threads(work.placement.cpus_each)
    examples: Examples = ray.get(work.examples)
    nodes = [""] * dist.get_world_size()
    dist.all_gather_object(nodes, ray.get_runtime_context().get_node_id())
    pool = None
    if dist.get_rank() == 0:
        # Only now that the workers hold their GPUs is the free share of each card the actors' only place.
        pool = ScoringPool(work.model, work.examples, len(examples), nodes, work.settings, work.placement)
    engine = ZeroEngine(ray.get(work.model).place(work.settings), work.settings, work.zero_stage)

    def score() -> np.ndarray:
        weights = engine.weights()
        shared = [pool.scores(weights, engine.model.prompts) if pool else np.empty(0)]
        dist.broadcast_object_list(shared)
        return shared[0]

    scores = meta_train(engine, examples, work.settings, score, work.advance if pool else unwatched)
    weights = engine.weights()
    if pool:
        arrays = {name: torch.from_numpy(array) for name, array in scores._asdict().items()}
        storage.write_whole(work.result, save(weights | arrays))
