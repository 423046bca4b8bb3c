"""Notes and progress, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

Advance = Callable[[int], None]

_QUIET_SECONDS = 2
_SECONDS_BETWEEN_LINES = 20


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def unwatched(amount: int) -> None:
    """The `Advance` of work that shows no progress."""


@contextmanager
def track(title: str, total: int) -> Iterator[Advance]:
    """A bar on a terminal, and a plain line now and then in a log."""
    console = Console(stderr=True)
    if console.is_terminal:
        with Progress(console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(title), total=total)
            yield lambda amount: bar.advance(task, amount)
    else:
        yield _Lines(title, total).advance


class _Lines:
    def __init__(self, title: str, total: int) -> None:
        self.title, self.total = title, total
        self.done = self.first_amount = 0
        self.first_time = 0.0
        self.next_line = time.monotonic() + _QUIET_SECONDS

    def advance(self, amount: int) -> None:
        now = time.monotonic()
        self.done += amount
        if not self.first_amount:
            # The rate is measured from here, so that start-up does not inflate the estimate.
            self.first_amount, self.first_time = amount, now
        elif now >= self.next_line and self.done < self.total:
            left = (now - self.first_time) * (self.total - self.done) / (self.done - self.first_amount)
            note(f"{self.title}: {self.done}/{self.total}, {timedelta(seconds=round(left))} left")
            self.next_line = now + _SECONDS_BETWEEN_LINES
