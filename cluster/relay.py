"""Carrying progress from workers to the driver, which alone prints, and the request to stop the other way."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import ray

from cluster.placement import on_node
from transprompt.progress import Advance, note

_POLL_SECONDS = 0.25
_SECONDS_TO_SAVE = 120


class _Board:
    def __init__(self) -> None:
        self.steps, self.stopping, self.started = 0, False, False

    def post(self, steps: int) -> bool:
        self.steps, self.started = self.steps + steps, True
        return self.stopping

    def collect(self) -> int:
        steps, self.steps = self.steps, 0
        return steps

    def stop(self) -> bool:
        self.stopping = True
        return self.started


@dataclass(frozen=True)
class Relay:
    """Any process of the cluster can use it."""

    board: Any

    def advance(self, steps: int) -> None:
        """Raises `KeyboardInterrupt` once the driver has been interrupted."""
        if ray.get(self.board.post.remote(steps)):
            raise KeyboardInterrupt


def watched[Result](work: Callable[[Relay], Result], advance: Advance) -> Result:
    """Runs `work` in a thread, where Ray Train and Tune leave the signals alone."""
    here = on_node(ray.get_runtime_context().get_node_id(), soft=False)
    # Ray would keep an event for every step.
    board: Any = ray.remote(_Board).options(num_cpus=0, scheduling_strategy=here, enable_task_events=False).remote()
    result: Future[Result] = Future()

    def run() -> None:
        try:
            result.set_result(work(Relay(board)))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        while True:
            finished = result.done()
            if steps := ray.get(board.collect.remote()):
                advance(steps)
            if finished:
                return result.result()
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        if ray.get(board.stop.remote()):
            note("Stopping. The workers are saving their work.")
            wait([result], _SECONDS_TO_SAVE)
        raise
