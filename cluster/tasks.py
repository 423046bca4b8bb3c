"""Independent pieces of work, each in a process of its own on the cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cluster.config import ClusterSettings
from cluster.session import ray_session
from transprompt.errors import InputError, first_line
from transprompt.progress import note

_RESTARTS = 3


def as_finished[Result](
    work: Sequence[Callable[[], Result]], cluster: ClusterSettings, device: str
) -> Iterator[Result]:
    """A piece whose process dies is started again."""
    with ray_session(cluster.address):
        import ray

        from cluster.placement import live_nodes, place

        placement = place(list(live_nodes().values()), device, cluster.workers)
        note(f"Running {placement.workers} at a time on Ray.")
        needs: dict[str, Any] = {"num_cpus": placement.cpus_each, "num_gpus": int(placement.on_gpus)}
        remote: Any = ray.remote(max_calls=1, max_retries=_RESTARTS, **needs)(_run)
        waiting = list(work)
        running: list[ray.ObjectRef] = []
        while waiting or running:
            while waiting and len(running) < placement.workers:
                running.append(remote.remote(waiting.pop(0), placement.cpus_each))
            [done], running = ray.wait(running)
            try:
                yield ray.get(done)
            except ray.exceptions.RayError as error:
                raise InputError(first_line(getattr(error, "cause", error))) from error


def _run[Result](piece: Callable[[], Result], threads: int) -> Result:
    import torch

    torch.set_num_threads(threads)
    return piece()
