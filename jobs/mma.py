from pathlib import Path
from typing import Annotated

import tyro

from jobs.training import TrainingCommand

_EXAMPLE_TASKS = ("films", "gadgets", "restaurants")


class Mma(TrainingCommand):
    """Train the meta-learner alone, into OUT/meta."""

    name = "mma"

    tasks: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="TASK...")] = ()
    """The related tasks. The default is the bundled examples."""

    def run(self) -> None:
        tasks = self.read_tasks(self.tasks or _example_tasks())
        with self.running() as run:
            run.meta_train(tasks)
        print(f"Meta-learner: {run.out}/meta")


def _example_tasks() -> list[str]:
    # A wheel has the examples inside this package, and a checkout beside it.
    folder = next(found for parent in Path(__file__).resolve().parents if (found := parent / "examples").is_dir())
    return [str(folder / task) for task in _EXAMPLE_TASKS]


main = Mma.main

if __name__ == "__main__":
    main()
