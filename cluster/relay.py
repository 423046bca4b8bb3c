"""Carrying progress from workers to the driver, which alone prints."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ray.util.queue import Queue

from transprompt.progress import Advance


@contextmanager
def relayed(advance: Advance) -> Iterator[Advance]:
    """Gives an `Advance` that any process of the cluster can call."""
    queue = Queue(actor_options={"num_cpus": 0})

    def pass_on() -> None:
        for amount in iter(queue.get, None):
            advance(amount)

    listener = threading.Thread(target=pass_on, daemon=True)
    listener.start()
    try:
        yield queue.put
    finally:
        queue.put(None)
        listener.join()
        queue.shutdown(force=True)
