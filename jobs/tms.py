from collections.abc import Sequence
from typing import Annotated

import tyro

from jobs.training import TrainingCommand, find_meta, print_report


class Tms(TrainingCommand):
    """Adapt a meta-learner to each task, seen or unseen."""

    name = "tms"

    meta: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="META")] = ""
    """The meta-learner's folder."""
    tasks: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="TASK...")] = ()
    """The tasks. One with the name and the classes of a meta-training task counts as seen."""

    def run(self) -> None:
        self.adapt(rates=())

    def adapt(self, rates: Sequence[float]) -> None:
        meta, tasks = find_meta(self.meta), self.read_tasks(self.tasks)
        with self.running(rates) as run:
            report = run.adapt(meta, tasks)
        print_report(run.out, report)


main = Tms.main

if __name__ == "__main__":
    main()
