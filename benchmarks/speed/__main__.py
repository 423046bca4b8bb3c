"""Runs the product and its peers in turn, for several rounds, and prints the median ratios with their range."""

import gc
import json
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import partial
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Literal

import torch
import tyro

from benchmarks.speed import processes, systems
from benchmarks.speed.systems import Setup, Work
from benchmarks.speed.workloads import Kind, workload
from transprompt.config import MASKED_MODEL
from transprompt.hardware import choose_device

Part = Literal["training", "prediction", "memory", "process", "ray"]

_TRAINERS = {"transprompt": systems.train_transprompt, "stock": systems.train_stock, "authors": systems.train_authors}
_PREDICTORS = {
    "transprompt": systems.predict_transprompt,
    "stock": systems.predict_stock,
    "pipeline": systems.predict_pipeline,
    "setfit": systems.predict_setfit,
}
_SCORERS = {"s(x)": systems.score_transprompt, "prediction": systems.predict_as_scored}
_FEW_ROWS, _FEW_STEPS, _MANY_ROWS = 48, 30, 30_000


@dataclass(frozen=True)
class Benchmark:
    parts: tuple[Part, ...] = ("training", "prediction", "memory", "process", "ray")
    kinds: tuple[Kind, ...] = ("short", "pairs", "mixed")
    without: tuple[str, ...] = ()
    """Peers to leave out."""
    device: str = "auto"
    rounds: int = 3
    steps: int | None = None
    """Steps timed on 30,000 rows. The default is 300 on a GPU and 10 on a CPU."""
    rows: int | None = None
    """Rows in the large prediction. The default is 30,000 on a GPU and 256 on a CPU."""
    model: str = MASKED_MODEL
    """A RoBERTa, by name or folder."""
    setfit_model: str = "sentence-transformers/paraphrase-mpnet-base-v2"
    results: Path = Path("runs/speed.jsonl")
    """Every round's figures are added to this file."""

    def cases(self) -> Iterator[tuple[str, dict[str, Callable[[], float]]]]:
        """Each case's title, and for each system what measures one round. More is better."""
        on_cpu = choose_device(self.device).type == "cpu"
        steps, rows = self.steps or (10 if on_cpu else 300), self.rows or (256 if on_cpu else _MANY_ROWS)
        setup = Setup(self.model, self.setfit_model, self.device, steps)
        brief = Setup(self.model, self.setfit_model, self.device, min(steps, _FEW_STEPS))
        for kind in self.kinds if "training" in self.parts else ():
            for size, own in ((_FEW_ROWS, brief), (_MANY_ROWS, setup)):
                trainers = {name: _TRAINERS[name] for name in list(_TRAINERS)[: 3 if kind == "short" else 2]}
                yield f"training, {kind}, {size} rows: rows/s", self._rates(trainers, workload(kind, size), own)
        for kind in self.kinds if "prediction" in self.parts else ():
            for size in (_FEW_ROWS, rows):
                yield f"prediction, {kind}, {size} rows: rows/s", self._rates(_PREDICTORS, workload(kind, size), setup)
            yield f"scoring, {kind}, {rows} rows: rows/s", self._rates(_SCORERS, workload(kind, rows), setup)
        for title, loaders, size in (("training", _TRAINERS, _MANY_ROWS), ("prediction", _PREDICTORS, rows)):
            for kind in self.kinds if "memory" in self.parts else ():
                peaks = {name: partial(_fits, loaders[name], kind, size, brief) for name in ("transprompt", "stock")}
                yield f"peak memory, {title}, {kind}: runs/GB", peaks
        if "process" in self.parts:
            fits = {"transprompt": processes.fit_transprompt, "setfit": processes.fit_setfit}
            yield "three files to three models: runs/s", self._rates(fits, setup, warm=False)
            yield "--help: runs/s", self._rates({"transprompt": processes.command_help})
        if "ray" in self.parts:
            rates = {"on Ray": True, "in process": False}
            yield "a step: rows/s", {name: partial(processes.step_rate, setup, on_ray=on) for name, on in rates.items()}

    def _rates(self, loaders: dict[str, Callable[..., Work]], *arguments, warm: bool = True) -> dict:
        works = {name: load(*arguments) for name, load in loaders.items() if name not in self.without}
        if warm and choose_device(self.device).type != "cpu":
            for work in works.values():
                work()
        return {name: partial(_rate, work) for name, work in works.items()}


def _rate(work: Work) -> float:
    gc.collect()
    _wait_for_device()
    started = time.perf_counter()
    rows = work()
    _wait_for_device()
    return rows / (time.perf_counter() - started)


def _wait_for_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _fits(*arguments) -> float:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.speed.systems"])
    with ProcessPoolExecutor(1, context) as fresh:
        return 1e9 / fresh.submit(systems.peak_bytes, *arguments).result()


def main(benchmark: Benchmark) -> None:
    benchmark.results.parent.mkdir(parents=True, exist_ok=True)
    device = choose_device(benchmark.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    print(f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}. Ratios are the first line's lead.")
    with redirect_stderr(StringIO()):
        for title, measures in benchmark.cases():
            rounds = 1 if title.startswith("peak") else benchmark.rounds
            found = [{system: measure() for system, measure in measures.items()} for _ in range(rounds)]
            with benchmark.results.open("a") as file:
                print(json.dumps({"hardware": name, "case": title, "rounds": found}), file=file)
            print(title)
            ours = next(iter(measures))
            for system in measures:
                ratios = [figures[ours] / figures[system] for figures in found]
                lead = f"{median(ratios):6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})" * (system != ours)
                print(f"  {system:12}{median(figures[system] for figures in found):12.3f}  {lead}", flush=True)
            measures.clear()


if __name__ == "__main__":
    main(tyro.cli(Benchmark))
