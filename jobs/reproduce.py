import os
import subprocess
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from pydantic import Field

from cluster.config import ClusterSettings
from jobs.command import Command
from jobs.training import lasting
from transprompt.config import Selection, Thrift
from transprompt.errors import InputError, listed
from transprompt.reproduction.protocols import PROTOCOLS, Experiment, Part, ProtocolName
from transprompt.reproduction.published import TASKS
from transprompt.systems import SYSTEMS, SystemName

if TYPE_CHECKING:
    from transprompt.reproduction.ledger import Cell
    from transprompt.reproduction.running import Bench


class Reproduce(Thrift, Command):
    """Run the paper's experiments. Cells that the ledger holds are not run again."""

    name = "reproduce"

    protocol: ProtocolName = "two-core"
    """paper is for a GPU cluster, two-core takes many hours, and tiny checks that everything runs."""
    parts: tuple[Part, ...] = get_args(Part)
    """The results to produce."""
    systems: tuple[SystemName, ...] = tuple(SYSTEMS)
    """Run only these."""
    tasks: tuple[str, ...] = TASKS
    """Run only the groups that hold these."""
    splits: tuple[int, ...] = ()
    """Run only these of the protocol's splits."""
    tuning: bool = False
    """Measure on rows held out of the full training files, in place of the test rows."""
    rerun: bool = False
    """Run the chosen cells even if they are finished, and replace them."""
    out: str = "runs/reproduce"
    """The folder for the report and for unfinished work."""
    ledger: str | None = None
    """The file of results. The default is OUT/ledger.jsonl."""
    data_dir: str | None = Field(None, description=Selection.model_fields["data_dir"].description)
    workers: int | None = Field(None, ge=1)
    """Experiments at a time. The default is one per GPU, or two on CPUs. One needs no Ray."""
    address: str | None = Field(None, description=ClusterSettings.model_fields["address"].description)

    def run(self) -> None:
        from transprompt import storage
        from transprompt.claim import claimed
        from transprompt.files.paper import DATA_VARIABLE
        from transprompt.progress import note
        from transprompt.report.formats import as_html, as_markdown
        from transprompt.report.sources import reproduction_report
        from transprompt.reproduction.ledger import LEDGER, read_ledger, record
        from transprompt.reproduction.running import Bench

        out, data = storage.absolute(lasting(self.out)), self.data_dir or os.environ.get(DATA_VARIABLE)
        ledger = storage.absolute(lasting(self.ledger)) if self.ledger else f"{out}/{LEDGER}"
        bench = Bench(out, data and storage.absolute(data), _commit(), self.only(Thrift), self.tuning)
        with claimed(out):
            pending = bench.unfinished(self._chosen(), [] if self.rerun else read_ledger(ledger))
            note(f"{len(pending)} experiment(s) to run.")
            for count, cells in enumerate(self._results(bench, pending), 1):
                record(ledger, cells)
                figures = ", ".join(f"{cell.task} {cell.accuracy:.1%}" for cell in cells)
                note(
                    f"{count}/{len(pending)}: {cells[0].system}, {cells[0].setting}, split {cells[0].split}: {figures}"
                )
            if "scores" in self.parts:
                bench.write_scores(PROTOCOLS[self.protocol], again=self.rerun)
            storage.write_whole(f"{out}/report.html", as_html(*reproduction_report(ledger, out)).encode())
        print(as_markdown(*reproduction_report(ledger, None)))
        print(f"Ledger: {ledger}\nReport: {out}/report.html")

    def _chosen(self) -> list[Experiment]:
        protocol, tasks = PROTOCOLS[self.protocol], {task.casefold() for task in self.tasks}
        if unknown := tasks - {task.casefold() for task in TASKS}:
            raise InputError(f"The paper has no task {listed(sorted(unknown))}. It has {listed(TASKS)}.")
        if not set(self.splits) <= set(protocol.headline_splits):
            raise InputError(f"The splits of this protocol are {listed(protocol.headline_splits)}.")
        parts = [part for part in self.parts if not (self.tuning and part in ("curves", "full"))]
        return [
            experiment
            for part in parts
            for experiment in protocol.experiments(part)
            if experiment.settings.system in self.systems
            and tasks & {task.casefold() for task in experiment.measured}
            and experiment.split in (self.splits or [experiment.split])
        ]

    def _results(self, bench: Bench, pending: Sequence[Experiment]) -> Iterator[list[Cell]]:
        from cluster.config import in_ray_job
        from cluster.runner import check_installed
        from cluster.tasks import as_finished

        in_parallel = len(pending) > 1 and (self.workers > 1 if self.workers else find_spec("ray"))
        if not pending or not (in_parallel or self.address or in_ray_job()):
            return map(bench.run, pending)
        check_installed()
        work = [partial(bench.run, experiment) for experiment in pending]
        return as_finished(work, ClusterSettings(workers=self.workers, address=self.address), self.device)


def _commit() -> str:
    """Of a checkout. An installed package has its version."""
    root = Path(__file__).parents[1]
    if not (root / ".git").exists():
        return version("transprompt")
    return subprocess.check_output(["git", "-C", root, "rev-parse", "--short", "HEAD"], text=True).strip()


main = Reproduce.main

if __name__ == "__main__":
    main()
