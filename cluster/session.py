"""Joining a Ray cluster, or starting a private one that leaves nothing behind."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from cluster.config import in_ray_job
from transprompt.config import S3_ENDPOINT_VARIABLE
from transprompt.errors import InputError, first_line
from transprompt.progress import note

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Tune's newer output prints a banner even when told to be silent.
    "RAY_AIR_NEW_OUTPUT": "0",
    # Under `uv run`, Ray would build a new environment for every worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_LOOPBACK = {
    # Despite its name, this is what keeps every listener on 127.0.0.1, on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_CONNECT_SECONDS = 10
# A process reads Ray's token once, so all the clusters that it starts share one.
_TOKEN = secrets.token_hex(32)


@contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    """Ray reads these variables as it is imported, so nothing imports it before this."""
    address = address or os.environ.get("RAY_ADDRESS") or ("auto" if in_ray_job() else None)
    embedded = address in (None, "local")
    with patch.dict(os.environ, _QUIET | (_LOOPBACK if embedded else {})), ExitStack() as stack:
        import ray

        on_terminate = signal.getsignal(signal.SIGTERM)
        if not ray.is_initialized():
            # Ray's sockets live in this folder, and a socket's path is short.
            private = stack.enter_context(
                tempfile.TemporaryDirectory(
                    prefix="tp", dir=os.environ.get("RAY_TMPDIR", "/tmp"), ignore_cleanup_errors=True
                )
            )
            stack.callback(ray.shutdown, wait_for_processes=embedded)
            if embedded:
                _start(Path(private))
            else:
                _join(str(address))
            # Ray's own handler would exit without letting the workers save.
            signal.signal(signal.SIGTERM, on_terminate)
        yield


def _start(private: Path) -> None:
    import ray

    note("Starting Ray on this machine.")
    # Without this file in its home, Ray asks the cloud providers' metadata addresses where it runs,
    # even with usage statistics off.
    (private / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_TOKEN)
    os.environ.setdefault("AWS_SHARED_CREDENTIALS_FILE", str(Path.home() / ".aws/credentials"))
    os.environ.setdefault("AWS_CONFIG_FILE", str(Path.home() / ".aws/config"))
    with patch.dict(os.environ, HOME=str(private)):
        ray.init(
            "local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(private),
        )


def _join(address: str) -> None:
    import ray

    host, _, port = address.rpartition(":")
    try:
        if "://" in address or not (address == "auto" or port.isdigit()):
            raise ValueError("give the head's host:port, or use `ray job submit` for a dashboard's address")
        if address != "auto":
            # Ray itself would retry for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        # Credentials are never passed on: each node has its own.
        endpoint = {name: os.environ[name] for name in [S3_ENDPOINT_VARIABLE] if name in os.environ}
        ray.init(address, runtime_env={"env_vars": endpoint}, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address!r}: {first_line(error)}") from error
