"""Independent trials on Ray Tune."""

import secrets
from collections.abc import Sequence
from typing import Any

import torch
from ray import tune

from cluster.placement import Placement
from transprompt.errors import InputError
from transprompt.model.network import PromptModel
from transprompt.progress import Advance
from transprompt.training.runner import Trial
from transprompt.training.stages import Quality


def run_on_tune(
    meta: PromptModel, trials: Sequence[Trial], placement: Placement, scratch: str, advance: Advance
) -> list[Quality | None]:
    trainable = tune.with_parameters(
        _run_trial,
        meta=meta.place(trials[0].settings.replace(device="cpu")),
        trials=[trial.on(placement.device) for trial in trials],
        threads=placement.cpus_each,
        advance=advance,
    )
    results = tune.Tuner(
        tune.with_resources(trainable, {"CPU": placement.cpus_each, "GPU": int(placement.on_gpus)}),
        param_space={"trial": tune.grid_search(list(range(len(trials))))},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=placement.workers),
        run_config=tune.RunConfig(name=f"tms-{secrets.token_hex(4)}", storage_path=scratch, verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    finished = [results[at] for at in range(len(results))]
    reported = {result.config["trial"]: result.metrics for result in finished if result.config and result.metrics}
    if any("quality" not in reported.get(at, {}) for at in range(len(trials))):
        # Tune answers Ctrl-C by returning what it has.
        raise KeyboardInterrupt
    for metrics in reported.values():
        if metrics["refusal"]:
            raise InputError(metrics["refusal"])
    return [Quality(*quality) if (quality := reported[at]["quality"]) else None for at in range(len(trials))]


def _run_trial(config: dict[str, Any], meta: PromptModel, trials: list[Trial], threads: int, advance: Advance) -> None:
    torch.set_num_threads(threads)
    try:
        tune.report({"quality": list(trials[config["trial"]].run(meta, advance) or ()), "refusal": ""})
    except InputError as error:
        # Raised here, it would reach the user as a page of Tune's tracebacks.
        tune.report({"quality": [], "refusal": str(error)})
