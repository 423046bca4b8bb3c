"""How time and memory grow with the rows, and speed with the workers, on two local Ray nodes with S3 storage."""

import csv
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

import psutil
import tyro
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM

from benchmarks.rig import BUCKET, ROOT, private_environment, running, s3_server, two_nodes
from transprompt import Classifier, Task

TINY = "google/bert_uncased_L-2_H-128_A-2"

_RATES = """
import sys, tempfile, time
import ray
from cluster.config import ClusterSettings
from cluster.placement import Placement, live_nodes
from cluster.pool import ScoringPool
from cluster.runner import on_ray
from transprompt import Task
from transprompt.claim import claimed
from transprompt.config import Settings
from transprompt.pipeline import meta_start
from transprompt.training.checkpoints import Shelf
address, name, *files = sys.argv[1:]
settings = Settings(model=name, device="cpu", epochs=2, batch_size=256)
model, lesson = meta_start([Task.read(file) for file in files], settings)
examples = lesson.train
for workers in (1, 2):
    times = []
    with on_ray(ClusterSettings(workers=workers, address=address)) as runner, tempfile.TemporaryDirectory() as out:
        with claimed(out) as claim:
            advance = lambda steps: times.extend([time.perf_counter()] * steps)
            runner.meta_train(model, examples, settings, advance, Shelf(claim, claim.work + "/meta", {}))
        # During the first epoch, the scoring actors start on the same cores.
        times = times[len(times) // 2 :]
        nodes = list(live_nodes())[:workers]
        pool = ScoringPool(ray.put(model), ray.put(examples), nodes, settings, Placement(workers, 1, False))
        pool.scores(model.trainable_weights(), model.prompts)
        began = time.perf_counter()
        pool.scores(model.trainable_weights(), model.prompts)
        print(256 * (len(times) - 1) / (times[-1] - times[0]), len(examples) / (time.perf_counter() - began))
"""


@dataclass(frozen=True)
class Benchmark:
    parts: tuple[Literal["rows", "workers", "predict"], ...] = ("rows", "workers", "predict")
    rows: int = 90_000
    """The smaller run. The larger has ten times as many."""


def write_tasks(folder: Path, rows: int) -> list[Path]:
    """QQP's and SNLI's rows over and over, each time with another number at the end."""
    files = [folder / f"{name}-{rows}.csv" for name in ("QQP", "SNLI")]
    for file in files:
        task = Task.read(file.stem.split("-")[0])
        originals = task.train.to_pylist()
        with file.open("w", newline="") as text:
            writer = csv.writer(text)
            writer.writerow(["text", "text_pair", "label"])
            for at, row in enumerate(islice(cycle(originals), rows // 2)):
                writer.writerow([row["text"], f"{row['text_pair']} {at % 1000}", task.classes[row["label"]]])
    return files


def write_model(folder: Path) -> Path:
    """One narrow layer with random weights, so that the data's way counts for more than the arithmetic."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 64}
    BertForMaskedLM(BertConfig(**sizes)).save_pretrained(folder / "model")
    AutoTokenizer.from_pretrained(TINY).save_pretrained(folder / "model")
    return folder / "model"


def watch(command: list, environment: dict[str, str], *others: psutil.Process, kind: str) -> dict[str, float]:
    """The seconds that a command takes, and the most megabytes that each kind of process holds."""
    peaks: dict[str, float] = defaultdict(float)
    started = time.perf_counter()
    with running([sys.executable, *command], environment, stdout=subprocess.DEVNULL, cwd=ROOT) as driver:
        while driver.poll() is None:
            for process in [driver, *(child for other in others for child in other.children(recursive=True))]:
                with suppress(psutil.Error, OSError, TypeError):
                    name = "driver" if process is driver else re.split(r"[. ]", process.name())[0]
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[name] = max(peaks[name], int(re.search(rf"{kind}:\s*(\d+)", status)[1]) / 1e3)
            time.sleep(0.5)
        assert driver.returncode == 0
    return {"seconds": time.perf_counter() - started} | {f"MB {name}": peak for name, peak in peaks.items()}


def compare(title: str, small: dict[str, float], large: dict[str, float]) -> None:
    print(title)
    for name in filter(large.get, small):
        print(f"  {name:24}{small[name]:9.0f}{large[name]:9.0f}{large[name] / small[name]:7.2f}x", flush=True)


def main(benchmark: Benchmark) -> None:
    sizes = (benchmark.rows, 10 * benchmark.rows)
    with tempfile.TemporaryDirectory() as name, private_environment() as environment:
        folder = Path(name)
        model, files = write_model(folder), {}
        if {"rows", "predict"} & set(benchmark.parts):
            files = {rows: write_tasks(folder, rows) for rows in sizes}
        if "rows" in benchmark.parts:
            found = []
            for rows in sizes:
                with s3_server(environment) as s3, two_nodes(environment) as nodes:
                    sources = [s3.upload(file) for file in files[rows]]
                    command = ["jobs/mma.py", *sources, "--model", model, "--epochs", 1, "--batch-size", 512]
                    command += ["--out", f"s3://{BUCKET}/out", "--s3-endpoint", s3.url, "--address", nodes.address]
                    found.append(watch(command, environment, nodes.process, kind="RssAnon"))
            compare(f"One epoch of MMA with s(x), on {sizes[0]} and {sizes[1]} rows. Private memory:", *found)
        if "predict" in benchmark.parts:
            Classifier(str(model), epochs=0).fit([("a", "b"), ("c", "d")], [0, 1]).save(folder / "classifier")
            commands = [["jobs/predict.py", folder / "classifier", files[rows][0]] for rows in sizes]
            found = [watch(command, environment, kind="VmHWM") for command in commands]
            compare(f"predict, on {sizes[0] // 2} and {sizes[1] // 2} rows. Resident memory:", *found)
        if "workers" in benchmark.parts:
            with two_nodes(environment) as nodes:
                command = [sys.executable, "-c", _RATES, nodes.address, TINY, *write_tasks(folder, 10_240)]
                lines = subprocess.check_output(command, env=environment, text=True).splitlines()[-2:]
            rates = (dict(zip(("training", "scoring"), map(float, line.split()), strict=True)) for line in lines)
            compare("Rows a second, with one worker and with two:", *rates)


if __name__ == "__main__":
    main(tyro.cli(Benchmark))
