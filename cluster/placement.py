"""Fitting workers to what the cluster holds. Ray waits for ever on a request that cannot fit."""

import secrets
from dataclasses import dataclass
from typing import Any

import ray
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from transprompt import storage
from transprompt.claim import Claim
from transprompt.errors import InputError

_SCORER_GPU_SHARE = 0.25
_DEFAULT_CPU_WORKERS = 2
_MOST_CPUS_EACH = 8


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus_each: int
    on_gpus: bool

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpus else "cpu"

    @property
    def worker_resources(self) -> dict[str, float]:
        return {"CPU": self.cpus_each} | ({"GPU": 1 - _SCORER_GPU_SHARE} if self.on_gpus else {})

    @property
    def scorer_options(self) -> dict[str, Any]:
        """A scorer takes no CPU of its own, since it works while the workers wait."""
        return {"num_cpus": 0, "num_gpus": _SCORER_GPU_SHARE * self.on_gpus, "max_restarts": -1, "max_task_retries": 2}

    @property
    def trial_resources(self) -> dict[str, float]:
        return {"CPU": self.cpus_each, "GPU": int(self.on_gpus)}


def is_one_machine() -> bool:
    addresses = [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]]
    return len(addresses) == 1 or set(addresses) == {"127.0.0.1"}


def live_nodes() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def on_node(node: str, *, soft: bool) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=soft)


def capacity(nodes: list[dict[str, float]], on_gpus: bool, cpus_each: int = 1) -> int:
    by_cpus = [int(node.get("CPU", 0)) // cpus_each for node in nodes]
    by_gpus = [int(node.get("GPU", 0)) for node in nodes]
    return sum(map(min, by_cpus, by_gpus, strict=True)) if on_gpus else sum(by_cpus)


def place(nodes: list[dict[str, float]], device: str, workers: int | None, at_most: int | None = None) -> Placement:
    """With no `workers`: as many as fit up to `at_most`, or with neither, the default."""
    on_gpus = device.startswith("cuda") or (device == "auto" and capacity(nodes, on_gpus=True) > 0)
    fitting = capacity(nodes, on_gpus)
    workers = workers or max(1, min(fitting, at_most or (fitting if on_gpus else _DEFAULT_CPU_WORKERS)))
    if workers > fitting:
        unit = "a GPU and a CPU" if on_gpus else "a CPU"
        raise InputError(f"Asked for {workers} worker(s), but the cluster can hold {fitting}: each needs {unit}.")
    most = 1 if on_gpus else _MOST_CPUS_EACH
    cpus_each = next(cpus for cpus in range(most, 0, -1) if capacity(nodes, on_gpus, cpus) >= workers)
    return Placement(workers, cpus_each, on_gpus)


def ray_storage(folder: str) -> dict[str, Any]:
    """The arguments that make Ray Train and Tune keep their own records in `folder`."""
    if "://" not in folder:
        return {"storage_path": folder}
    files, path = storage.locate(folder)
    return {"storage_path": path, "storage_filesystem": PyFileSystem(FSSpecHandler(files))}


def check_shared(claim: Claim) -> None:
    nodes = live_nodes()
    if len(nodes) == 1:
        return
    marker = f"{claim.scratch}/{secrets.token_hex(4)}"
    storage.write_whole(marker, b"")
    look = ray.remote(num_cpus=0)(storage.exists)
    seen = ray.get([look.options(scheduling_strategy=on_node(node, soft=False)).remote(marker) for node in nodes])
    if not all(seen):
        raise InputError(
            f"{seen.count(False)} of the cluster's {len(nodes)} nodes cannot see {claim.out}. "
            "Give an --out that all of them share."
        )
