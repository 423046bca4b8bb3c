"""Independent trials on Ray Tune."""

import logging
import secrets
from collections.abc import Sequence
from typing import Any

import torch
from ray import tune

from cluster.placement import Placement, ray_storage
from cluster.relay import Relay
from transprompt.errors import InputError, first_line
from transprompt.model.network import PromptModel
from transprompt.progress import note
from transprompt.training.runner import Trial

_RESTARTS = 3


def run_on_tune(meta: PromptModel, trials: Sequence[Trial], placement: Placement, relay: Relay) -> None:
    """A trial whose process dies is started again, and goes on from its checkpoint."""
    logging.getLogger("ray.tune.execution.tune_controller").addFilter(_as_note)
    trainable = tune.with_parameters(
        _run_trial,
        meta=meta.place(trials[0].settings.replace(device="cpu")),
        trials=[trial.on(placement.device) for trial in trials],
        threads=placement.cpus_each,
        relay=relay,
    )
    results = tune.Tuner(
        tune.with_resources(trainable, placement.trial_resources),
        param_space={"trial": tune.grid_search(list(range(len(trials))))},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=placement.workers),
        run_config=tune.RunConfig(
            name=f"tms-{secrets.token_hex(4)}",
            failure_config=tune.FailureConfig(max_failures=_RESTARTS),
            stop=_StopAll(),
            verbose=0,
            **ray_storage(trials[0].shelf.claim.scratch),
        ),
    ).fit()
    for at in range(len(results)):
        if refusal := (results[at].metrics or {}).get("refusal"):
            raise InputError(refusal)
    relay.advance(0)
    if any(trial.shelf.result() is None for trial in trials):
        cause = getattr(results.errors[0], "cause", results.errors[0])
        raise InputError(f"A trial failed {_RESTARTS + 1} times: {first_line(cause)}")


def _as_note(record: logging.LogRecord) -> bool:
    """Puts one line in place of the traceback that Tune logs for a failed trial."""
    if record.exc_info and (error := record.exc_info[1]):
        note(f"A trial failed ({first_line(getattr(error, 'cause', error))}).")
    return not record.exc_info


class _StopAll(tune.Stopper):
    """One refusal ends the sweep."""

    refused = False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.refused |= bool(result.get("refusal"))
        return False

    def stop_all(self) -> bool:
        return self.refused


def _run_trial(config: dict[str, Any], meta: PromptModel, trials: list[Trial], threads: int, relay: Relay) -> None:
    torch.set_num_threads(threads)
    trial, report = trials[config["trial"]], {}
    try:
        relay.advance(0)
        trial.run(meta, relay.advance)
        report = dict(zip(("accuracy", "log_likelihood"), trial.shelf.result(), strict=False))
    except InputError as error:
        # Raised here, it would reach the user as a page of Tune's tracebacks.
        report = {"refusal": str(error)}
    except KeyboardInterrupt:
        pass
    tune.report(report)
