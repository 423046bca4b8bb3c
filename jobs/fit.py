from typing import Annotated

import tyro
from pydantic import Field

from jobs.training import SweepFlags, TrainingCommand, print_report
from transprompt.errors import InputError


class Fit(SweepFlags, TrainingCommand):
    """Train a meta-learner across the tasks, then a classifier for each."""

    name = "fit"

    tasks: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="TASK...")] = ()
    """Files, folders with train, dev and test files, Hugging Face data sets, or the paper's tasks by name."""
    unseen: tuple[str, ...] = ()
    """Tasks that get a classifier but stay out of meta-training."""
    sweep: bool = False
    """Choose each task's learning rate with Ray Tune."""
    cv: bool = False
    """Estimate each task's accuracy by cross-validation."""
    folds: int = Field(5, ge=2, le=100)
    """The folds of --cv. Each trains everything again."""

    def run(self) -> None:
        if not self.tasks:
            raise InputError("Name at least one task, as in: transprompt fit tickets.csv")
        tasks = self.read_tasks([*self.tasks, *self.unseen])
        seen, unseen = tasks[: len(self.tasks)], tasks[len(self.tasks) :]
        with self.running(self.rates if self.sweep else ()) as run:
            report = run.fit(seen, unseen, self.folds if self.cv else 0)
        print_report(run.out, report)


main = Fit.main

if __name__ == "__main__":
    main()
