"""The commands as real processes: on an embedded Ray, and as jobs on a running cluster."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

from benchmarks.rig import free_port
from tests.helpers import EXAMPLES, ROOT, TINY
from transprompt import Classifier

PROGRAMS = Path(sys.executable).parent


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/ray_bootstrap_config.yaml").write_text("{}\n")
    return tmp_path / "home"


def is_loopback(host):
    address = ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_an_embedded_ray_keeps_to_itself(tmp_path, home):
    Classifier(TINY, epochs=0).fit(["a", "b"], [0, 1])  # fills the cache, so that the run needs no network
    # The path has the shell that Ray starts workers with, and no compiler. The product sets Ray's variables.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bash").symlink_to(shutil.which("bash"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "GLOO_"))}
    environment |= {"HOME": str(home), "PATH": f"{PROGRAMS}:{tmp_path}/bin", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, ROOT / "jobs/fit.py", EXAMPLES / "films", EXAMPLES / "gadgets", "--model", TINY]
    command += [
        "--unseen",
        EXAMPLES / "hotels",
        "--workers",
        "2",
        "--sweep",
        "--epochs",
        "1",
        "--rates",
        "1e-5",
        "1e-4",
    ]
    with (tmp_path / "log").open("w") as log:
        run = psutil.Popen(command, env=environment, cwd=tmp_path, stdout=log, stderr=log)
        processes, hosts, homes = {run}, set(), set()
        while run.poll() is None:
            with suppress(psutil.Error):
                processes |= set(run.children(recursive=True))
            for process in processes:
                with suppress(psutil.Error):
                    hosts |= {
                        end.ip for link in process.net_connections("tcp") for end in (link.laddr, link.raddr) if end
                    }
                    if process.name() == "raylet" and (own := process.environ().get("HOME")):
                        homes |= {Path(own)} if Path(own, "ray_bootstrap_config.yaml").exists() else set()
            time.sleep(1.5)
    output = (tmp_path / "log").read_text()
    assert run.returncode == 0, output
    assert "2 cpu worker(s), ZeRO stage 2" in output or "2 cuda worker(s)" in output
    assert "hotels   accuracy" in output
    assert hosts and all(map(is_loopback, hosts)), hosts
    [private] = homes
    assert private != home and not private.exists()
    assert [file.name for file in home.iterdir()] == ["ray_bootstrap_config.yaml"]
    _, alive = psutil.wait_procs(processes - {run}, timeout=20)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def test_a_sweep_job_finds_the_result_of_an_mma_job(home, tmp_path_factory):
    dashboard = free_port()
    environment = os.environ | {"HOME": str(home), "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    environment |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "GLOO_SOCKET_IFNAME": "lo"}
    start = "ray start --head --block --node-ip-address=127.0.0.1 --dashboard-host=127.0.0.1 --disable-usage-stats"
    ports = [f"--port={free_port()}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={free_port()}"]
    head = psutil.Popen([*start.split(), *ports, "--num-cpus=2"], env=environment, cwd=home, stdout=subprocess.DEVNULL)

    def ray_job(action, *arguments):
        command = ["ray", "job", action, "--address", f"http://127.0.0.1:{dashboard}", *arguments]
        return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=900)

    try:
        deadline = time.monotonic() + 180
        while ray_job("list").returncode:
            assert head.poll() is None and time.monotonic() < deadline
        for job in (f"mma.py --model {TINY} --workers 1", "sweep.py runs/mma/meta examples/hotels --rates 1e-5"):
            done = ray_job("submit", "--working-dir", ".", "--", "python", *f"jobs/{job} --epochs 1".split())
            assert done.returncode == 0, done.stdout + done.stderr
    finally:
        started = head.children(recursive=True)
        head.terminate()
        for process in psutil.wait_procs([head, *started], timeout=30)[1]:
            with suppress(psutil.Error):
                process.kill()
    assert Classifier.load(home / "transprompt-runs/runs/sweep/hotels").classes_.tolist() == ["negative", "positive"]
