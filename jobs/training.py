"""What the training commands share."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro
import yaml
from pydantic import Field, PositiveFloat

from cluster.config import ClusterSettings, in_ray_job
from jobs.command import Command
from jobs.flags import ColumnFlags
from transprompt.config import Selection, Settings, TaskOptions, Wording
from transprompt.errors import InputError, listed

if TYPE_CHECKING:
    import pyarrow as pa

    from transprompt.data.task import Task
    from transprompt.pipeline import Run


class SweepFlags(Command):
    rates: tuple[PositiveFloat, ...] = Field((2e-5, 4e-5, 8e-5), min_length=1)
    """The learning rates that a sweep tries."""


class ReadingCommand(Selection, ColumnFlags, Settings, Command):
    template: str | None = Field(None, description=Wording.model_fields["template"].description)
    per_task: tyro.conf.Suppress[dict[str, TaskOptions]] = Field(default_factory=dict)

    def read_tasks(self, sources: Sequence[str]) -> list[Task]:
        from transprompt.data.overlap import without_overlap
        from transprompt.data.task import Task
        from transprompt.files.reading import split_name

        if not sources:
            raise InputError(f"Name at least one task: transprompt {self.name} --help shows how.")
        shared = {name: value for name, value in self if name in TaskOptions.model_fields}
        keys = [
            next((key for key in (source, Path(source).name, split_name(source)[0]) if key in self.per_task), None)
            for source in sources
        ]
        if unused := [key for key in self.per_task if key not in keys]:
            raise InputError(f"per_task names {listed(unused)}, but the tasks are {listed(sources)}.")
        tasks = [
            Task.read(source, **(shared | (self.per_task[key].model_dump(exclude_defaults=True) if key else {})))
            for source, key in zip(sources, keys, strict=True)
        ]
        return without_overlap(tasks, keep=self.keep_overlap)


class TrainingCommand(ClusterSettings, ReadingCommand):
    out: str | None = None
    """The folder for the results. The default is runs/<command>."""
    overwrite: bool = False
    """Replace models and unfinished work in that folder that come from other data or settings."""

    @contextmanager
    def running(self, rates: Sequence[float] = ()) -> Iterator[Run]:
        from cluster.runner import on_ray
        from transprompt import storage
        from transprompt.pipeline import Run
        from transprompt.training.runner import InProcess

        out = storage.absolute(lasting(self.out or f"runs/{self.name}"))
        needs_ray = self.workers or self.address or rates or in_ray_job()
        with on_ray(self.only(ClusterSettings)) if needs_ray else nullcontext(InProcess()) as runner:
            yield Run(out, self.only(Settings), runner, rates=sorted(set(rates)), overwrite=self.overwrite)
        resolved = self.model_dump(mode="json", exclude={"config", "overwrite"})
        storage.write_whole(f"{out}/{self.name}-config.yaml", yaml.safe_dump(resolved, allow_unicode=True).encode())


def lasting(location: str) -> str:
    """A Ray job's working folder is temporary, so there a relative path is taken under the home folder."""
    if in_ray_job() and "://" not in location:
        return str(Path.home() / "transprompt-runs" / Path(location).expanduser())
    return location


def deliver(tables: Iterator[pa.Table], out: str | None) -> None:
    """To the file `out`, or else as CSV to standard output."""
    from transprompt.files.writing import write_delimited, write_tables
    from transprompt.progress import note

    if out:
        write_tables(tables, lasting(out))
        note(f"Wrote {lasting(out)}")
    else:
        write_delimited(tables, sys.stdout)


def find_meta(location: str) -> str:
    """The folder as given, or where a Ray job that was given the same name wrote it. A run's folder will do."""
    from transprompt import storage
    from transprompt.pipeline import META

    if not location:
        raise InputError("Name the meta-learner's folder, such as runs/mma/meta.")
    places = [f"{folder}{inside}" for folder in (location, lasting(location)) for inside in ("", f"/{META}")]
    return next((place for place in places if storage.exists(f"{place}/{storage.MANIFEST}")), location)


def print_report(out: str, report: dict[str, Any]) -> None:
    from transprompt.metrics import held_out_split

    print(f"Models: {out}")
    width = max(map(len, report))
    for task, entry in report.items():
        split = held_out_split(entry)
        if split is None:
            print(f"{task:{width}}  trained on all {entry['train_rows']} rows; `fit --cv` estimates its accuracy")
            continue
        rows = {"test": "test rows", "cv": "rows, cross-validated", "dev": "dev rows, which also chose the epoch"}
        print(f"{task:{width}}  accuracy {entry[split]['accuracy']:6.1%} on {entry[split]['rows']} {rows[split]}")
