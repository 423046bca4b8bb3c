"""One run at a time in a folder, and the place there for its unfinished work."""

from __future__ import annotations

import getpass
import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from transprompt import storage
from transprompt.errors import InputError


@dataclass(frozen=True)
class Claim:
    out: str
    token: str

    @property
    def work(self) -> str:
        return f"{self.out}/.unfinished"

    @property
    def scratch(self) -> str:
        """For what no later run needs. It lies beside the results, so every node reaches it."""
        return f"{self.work}/.scratch/{self.token}"

    def check(self) -> None:
        """Every process of a run calls this just before it publishes anything."""
        if storage.read_json(f"{self.work}/.owner") != self.token:
            raise InputError(f"A newer run has taken over {self.out}, so this one stops.")


@contextmanager
def claimed(out: str) -> Iterator[Claim]:
    """A live run on this machine keeps its folder. One elsewhere cannot be told from a dead one, so it has to yield."""
    name = hashlib.sha256(f"{getpass.getuser()} {out if '://' in out else os.path.realpath(out)}".encode()).hexdigest()
    lock = FileLock(Path(tempfile.gettempdir(), f"transprompt-{name[:24]}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {out}. Wait for it, or choose another --out.") from None
    claim = Claim(out, secrets.token_hex(8))
    try:
        storage.write_json(f"{claim.work}/.owner", claim.token)
        storage.remove(f"{claim.work}/.scratch")
        try:
            yield claim
        finally:
            with suppress(InputError, OSError):
                _leave(claim)
    finally:
        lock.release()


def _leave(claim: Claim) -> None:
    claim.check()
    if not storage.manifests_under(claim.work):
        storage.remove(claim.work)
    else:
        storage.remove(f"{claim.work}/.scratch")
        storage.remove(f"{claim.work}/.owner")
