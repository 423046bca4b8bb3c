"""Timings of whole processes, and of a step inside Ray. Each function returns the work to time."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.csv

from benchmarks.speed.systems import Setup, Work
from benchmarks.speed.workloads import BATCH_SIZE, workload
from transprompt import Task
from transprompt.claim import claimed
from transprompt.training.checkpoints import Shelf
from transprompt.training.runner import InProcess, Runner
from transprompt.training.setup import add_tasks, blank_model, prepare

SENTIMENT_TASKS = ("SST-2", "mr", "cr")

_COMMAND = [sys.executable, "-c", "from jobs.main import main; main()"]
_SETFIT_SCRIPT = """
import sys
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
name, device, *files = sys.argv[1:]
for file in files:
    model = SetFitModel.from_pretrained(name, device=device)
    arguments = TrainingArguments(save_strategy="no", report_to="none")
    Trainer(model=model, args=arguments, train_dataset=Dataset.from_csv(file, keep_in_memory=True)).train()
    model.save_pretrained(file.removesuffix(".csv"))
"""


def command_help() -> Work:
    return lambda: _run([*_COMMAND, "--help"])


def fit_transprompt(setup: Setup) -> Work:
    flags = ["--model", setup.model, "--device", setup.device_name, "--out", "models"]
    return _on_three_files([*_COMMAND, "fit", *flags])


def fit_setfit(setup: Setup) -> Work:
    return _on_three_files([sys.executable, "-c", _SETFIT_SCRIPT, setup.setfit_model, str(setup.device)])


def _on_three_files(command: list[str]) -> Work:
    tasks = [Task.read(name, shots=16, split=13) for name in SENTIMENT_TASKS]

    def work() -> int:
        with tempfile.TemporaryDirectory() as folder:
            for task in tasks:
                names = pyarrow.array(["negative", "positive"]).take(task.train["label"])
                pyarrow.csv.write_csv(task.train.set_column(1, "label", names), f"{folder}/{task.name}.csv")
            return _run([*command, *(f"{task.name}.csv" for task in tasks)], folder)

    return work


def _run(command: list[str], folder: str | None = None) -> int:
    path = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return 1


def step_rate(setup: Setup, *, on_ray: bool) -> float:
    """Rows a second in the second epoch of meta-training. During the first, the scoring actor is starting."""
    settings, times = setup.settings.replace(epochs=2), []
    model = blank_model(setup.model, settings)
    task = workload("short", (setup.steps + 1) * BATCH_SIZE).task()
    examples = add_tasks(model, [prepare(model, task, settings)], settings)

    def advance(steps: int) -> None:
        times.extend([time.perf_counter()] * steps)

    def train(runner: Runner) -> None:
        with tempfile.TemporaryDirectory() as folder, claimed(folder) as claim:
            runner.meta_train(model, examples, settings, advance, Shelf(claim, f"{claim.work}/meta", {}))

    if on_ray:
        from cluster.config import ClusterSettings
        from cluster.runner import on_ray as ray_runner

        with ray_runner(ClusterSettings(workers=1)) as runner:
            train(runner)
    else:
        train(InProcess())
    return BATCH_SIZE / float(np.diff(times[len(times) // 2 :]).mean())
