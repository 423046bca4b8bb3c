"""Real processes are killed, and the runs end in the unbroken run's model. `make test-faults` runs these."""

import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from benchmarks.rig import BUCKET, ROOT, private_environment, running, s3_server, two_nodes
from tests.helpers import EXAMPLES, TINY, stored_difference
from transprompt import storage
from transprompt.config import S3_ENDPOINT_VARIABLE

pytestmark = pytest.mark.faults

TASKS = [EXAMPLES / name for name in ("films", "gadgets", "restaurants")]
EXACT = ["--model", TINY, "--device", "cpu", "--precision", "fp32", "--batch-size", "2"]
MMA = ["mma", *TASKS, *EXACT, "--no-dropout", "--epochs", "20"]


class Runs:
    def __init__(self, environment, folder):
        self.environment, self.log = environment, folder / "log"

    @contextmanager
    def start(self, command, *flags):
        arguments = [sys.executable, ROOT / f"jobs/{command[0]}.py", *command[1:], *flags]
        with (
            self.log.open("a") as log,
            running(arguments, self.environment, stdout=log, stderr=log, start_new_session=True) as process,
        ):
            yield process

    def finish(self, command, *flags):
        with self.start(command, *flags) as process:
            assert process.wait(900) == 0, self.log.read_text()

    def wait_for(self, process, condition, pause=0.1):
        deadline = time.monotonic() + 600
        while not (found := condition()):
            assert process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(pause)
        return found

    def wait_for_a_checkpoint(self, process, out):
        before = saved_steps(out)
        self.wait_for(process, lambda: saved_steps(out) > before, pause=0.5)


def saved_steps(out):
    return sum(manifest.get("step", 0) for manifest in storage.manifests_under(f"{out}/.unfinished"))


def killed_one(parent, title):
    for process in parent.children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(f"ray::{title}"):
                process.kill()
                return True
    return False


def survivors(processes, seconds):
    alive = psutil.wait_procs(processes, timeout=seconds)[1]
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def runs(tmp_path):
    with private_environment() as environment:
        yield Runs(environment, tmp_path)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with private_environment() as environment:
        Runs(environment, folder).finish(MMA, "--out", folder / "out")
    return folder / "out"


def test_one_run_on_two_nodes_and_s3_survives_every_fault(runs, unbroken, monkeypatch):
    out = f"s3://{BUCKET}/run"
    with s3_server(runs.environment) as s3, two_nodes(runs.environment) as nodes:
        monkeypatch.setenv(S3_ENDPOINT_VARIABLE, s3.url)
        flags = ["--out", out, "--s3-endpoint", s3.url, "--address", nodes.address]
        with runs.start(MMA, *flags, "--workers", "2") as driver:
            runs.wait_for_a_checkpoint(driver, out)
            assert killed_one(nodes.process, "RayTrainWorker")
            runs.wait_for(driver, lambda: "A worker failed" in runs.log.read_text())
            runs.wait_for_a_checkpoint(driver, out)
            driver.kill()
        with runs.start(MMA, *flags, "--workers", "2", "--zero-stage", "3") as driver:
            runs.wait_for_a_checkpoint(driver, out)
            runs.wait_for(driver, lambda: killed_one(nodes.process, "Scorer"))
            s3.go_away(20)
            runs.wait_for_a_checkpoint(driver, out)
            nodes.lose_a_node()
            assert driver.wait(900) == 0, runs.log.read_text()
        assert runs.log.read_text().count("A worker failed") >= 2
        assert "dummy-secret" not in runs.log.read_text()
        assert stored_difference(unbroken, out) < 1e-5
        assert storage.children(out) == ["meta", "mma-config.yaml"]


def test_signals_save_and_leave_no_process_and_two_workers_resume_as_one(runs, unbroken, tmp_path):
    out = tmp_path / "out"
    for number, workers in ((signal.SIGINT, ["--workers", "2", "--zero-stage", "1"]), (signal.SIGTERM, [])):
        with runs.start(MMA, "--out", out, *workers) as driver:
            runs.wait_for_a_checkpoint(driver, out)
            time.sleep(0.3)
            started, before = driver.children(recursive=True), saved_steps(out)
            # A terminal signals the whole process group.
            subprocess.run(["kill", f"-{number}", "--", f"-{driver.pid}"], check=True)
            assert driver.wait(120) == 128 + number, runs.log.read_text()
            assert not survivors(started, seconds=20)
            assert saved_steps(out) > before
    runs.finish(MMA, "--out", out, "--workers", "1")
    assert "Traceback" not in runs.log.read_text()
    assert stored_difference(unbroken, out) < 1e-5


def test_a_sweep_survives_a_killed_trial_and_a_killed_driver(runs, unbroken, tmp_path):
    sweep = ["sweep", unbroken, EXAMPLES / "hotels", *EXACT, "--epochs", "20", "--rates", "1e-5", "3e-5", "1e-4"]
    runs.finish(sweep, "--out", tmp_path / "unbroken")
    with runs.start(sweep, "--out", tmp_path / "out") as driver:
        runs.wait_for_a_checkpoint(driver, tmp_path / "out")
        assert killed_one(driver, "ImplicitFunc")
        runs.wait_for(driver, lambda: len(list(tmp_path.glob("out/.unfinished/hotels/model-*/manifest.json"))) > 1)
        started = driver.children(recursive=True)
        # Ray's agents spend a fixed minute on trying to report the loss, and only then end.
        agents = [process for process in started if process.name().endswith("Agent")]
        driver.kill()
        assert not survivors(set(started) - set(agents), seconds=20)
    runs.finish(sweep, "--out", tmp_path / "out")
    assert not survivors(agents, seconds=60)
    assert "A trial failed" in runs.log.read_text() and "Traceback" not in runs.log.read_text()
    assert runs.log.read_text().count("Running 3 trial(s)") == 2
    assert stored_difference(tmp_path / "unbroken", tmp_path / "out") < 1e-5


def test_a_fit_killed_in_a_checkpoint_and_at_twenty_random_moments_ends_the_same(runs, tmp_path):
    fit, out = ["fit", *TASKS, *EXACT, "--epochs", "30"], tmp_path / "out"
    runs.finish(fit, "--out", tmp_path / "unbroken")
    with runs.start(fit, "--out", out) as process:
        # The new files appear beside the old ones, before the manifest names them.
        runs.wait_for(process, lambda: len(list(out.glob(".unfinished/meta/files-*"))) > 1, pause=0.001)
        process.kill()
    moments = random.Random(0)
    for _ in range(20):
        owner = storage.read_json(out / ".unfinished/.owner")
        with runs.start(fit, "--out", out) as process:
            runs.wait_for(process, lambda: storage.read_json(out / ".unfinished/.owner") != owner)  # noqa: B023
            time.sleep(moments.uniform(0, 4))
            assert process.poll() is None, "the run ended before its twenty kills"
            process.kill()
    runs.finish(fit, "--out", out)
    assert stored_difference(tmp_path / "unbroken", out) == 0


def test_gpu_workers_and_their_scorers_share_cards_and_trials_take_one_each(runs):
    script = """
import sys, ray, ray.train
from ray import tune
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from cluster.placement import live_nodes, on_node, place
ray.init(sys.argv[1])
placement = place(list(live_nodes().values()), "auto", None)
assert (placement.workers, placement.device) == (2, "cuda")

def cards():
    return ray.get_runtime_context().get_node_id(), list(map(int, ray.get_gpu_ids()))

def work():
    beside = ray.remote(**placement.scorer_options, scheduling_strategy=on_node(cards()[0], soft=True))
    actor = beside(type("Scorer", (), {"cards": lambda self: cards()})).remote()
    assert ray.get(actor.cards.remote(), timeout=100) == cards() and cards()[1] == [0]

scaling = ray.train.ScalingConfig(num_workers=2, use_gpu=True, resources_per_worker=placement.worker_resources)
DataParallelTrainer(work, scaling_config=scaling).fit()
trial = tune.with_resources(lambda config: {"cards": len(cards()[1])}, placement.trial_resources)
results = tune.Tuner(trial, tune_config=tune.TuneConfig(num_samples=2)).fit()
assert [result.metrics["cards"] for result in results] == [1, 1]
"""
    with two_nodes(runs.environment, gpus_each=1) as nodes:
        command = [sys.executable, "-c", script, nodes.address]
        done = subprocess.run(command, env=runs.environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr


def test_a_full_disk_is_named_and_earlier_results_stay_whole(runs, tmp_path):
    """A private mount of 30 MB holds one tiny model, and not the checkpoints and the model of another run."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no private mounts")
    fit = f"{sys.executable} {ROOT}/jobs/fit.py --model {TINY} --out {tmp_path}/disk"
    script = f"""set -e; mkdir {tmp_path}/disk; mount -t tmpfs -o size=30m none {tmp_path}/disk
        {fit} {TASKS[0]} --epochs 1; cp -r {tmp_path}/disk {tmp_path}/before
        ! timeout 60 {fit} {TASKS[0]} --epochs 2 --overwrite; diff -r {tmp_path}/before {tmp_path}/disk"""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], env=runs.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr.splitlines()[-1].startswith("error: Cannot write") and "No space left" in done.stderr
