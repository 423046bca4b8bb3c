"""The settings of work on Ray."""

import os
from typing import Literal

from pydantic import Field

from transprompt.config import Options


class ClusterSettings(Options):
    workers: int | None = Field(None, ge=1)
    """Train on Ray, with this many DeepSpeed workers. On a cluster the default is one per GPU, or two on CPUs."""
    zero_stage: Literal[1, 2, 3] = 2
    """What the workers shard: the optimiser (1), the gradients too (2), or the weights too (3)."""
    zero_rows: int = Field(20_000, ge=1)
    """A task of this many rows is adapted by all the workers under ZeRO, unless there is such a trial for each."""
    address: str | None = None
    """The Ray cluster to join: host:port, or auto for one started on this machine."""


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
