"""Two Ray nodes and an S3 server on this machine's loopback, for the fault tests and the scale benchmark."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import boto3
import psutil

ROOT = Path(__file__).parents[1]
BUCKET = "bucket"

_NODES = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
sizes = {"num_cpus": 1, "num_gpus": int(sys.argv[1]), "object_store_memory": 2**30}
cluster.add_node(include_dashboard=False, **sizes)
second = cluster.add_node(**sizes)
print("address", cluster.address, flush=True)
for _ in sys.stdin:
    cluster.remove_node(second, allow_graceful=False)
cluster.shutdown()
"""
# moto keeps its objects in memory, so an outage closes the port and leaves the process.
_S3 = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable()
while True:
    server = ThreadedMotoServer("127.0.0.1", int(sys.argv[1]), verbose=False)
    server.start()
    print(flush=True)
    input()
    server.stop()
    server._server.server_close()
    input()
"""


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """Keeps Ray and the AWS libraries on loopback. Without the file in its home, Ray probes cloud metadata."""
    with tempfile.TemporaryDirectory(prefix="rig", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        yield {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"} | {
            "HOME": home,
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "PYTHONPATH": str(ROOT),
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
        }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(command: list, environment: dict[str, str], **streams) -> Iterator[psutil.Popen]:
    """Leaves neither the process nor its children behind."""
    with psutil.Popen(list(map(str, command)), env=environment, text=True, **streams) as process:
        try:
            yield process
        finally:
            with suppress(psutil.Error):
                for started in [*process.children(recursive=True), process]:
                    with suppress(psutil.Error):
                        started.kill()


@dataclass(frozen=True)
class S3Server:
    process: psutil.Popen
    url: str

    @property
    def client(self):
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        return boto3.client("s3", "us-east-1", endpoint_url=self.url, **keys)

    def upload(self, file: Path) -> str:
        self.client.upload_file(str(file), BUCKET, file.name)
        return f"s3://{BUCKET}/{file.name}"

    def go_away(self, seconds: float) -> None:
        print(file=self.process.stdin, flush=True)
        time.sleep(seconds)
        print(file=self.process.stdin, flush=True)
        self.process.stdout.readline()


@contextmanager
def s3_server(environment: dict[str, str], *, refusing: bool = False) -> Iterator[S3Server]:
    """It has one bucket. `refusing` knows no credentials."""
    port, pipes = free_port(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    own = environment | ({"INITIAL_NO_AUTH_ACTION_COUNT": "1"} if refusing else {})
    with running([sys.executable, "-c", _S3, port], own, **pipes) as process:
        process.stdout.readline()
        server = S3Server(process, f"http://127.0.0.1:{port}")
        server.client.create_bucket(Bucket=BUCKET)
        yield server


@dataclass(frozen=True)
class TwoNodes:
    process: psutil.Popen
    address: str

    def lose_a_node(self) -> None:
        print(file=self.process.stdin, flush=True)


@contextmanager
def two_nodes(environment: dict[str, str], gpus_each: int = 0) -> Iterator[TwoNodes]:
    """Each has one CPU. The GPUs are logical: Ray counts them, and they need not exist."""
    assert Path(environment["HOME"], "ray_bootstrap_config.yaml").exists()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with running([sys.executable, "-c", _NODES, gpus_each], environment, **pipes) as process:
        yield TwoNodes(process, next(line for line in process.stdout if line.startswith("address")).split()[1])
