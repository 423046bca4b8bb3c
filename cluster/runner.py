"""The pipeline's runner on Ray."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import compress
from typing import TYPE_CHECKING

from safetensors.torch import load

from cluster.config import ClusterSettings
from cluster.session import ray_session
from transprompt import storage
from transprompt.claim import Claim
from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.errors import InputError
from transprompt.model.network import CURVE, PromptModel
from transprompt.progress import Advance, note
from transprompt.training.checkpoints import Shelf
from transprompt.training.engine import Tensors
from transprompt.training.runner import Trial
from transprompt.training.setup import Lesson
from transprompt.training.stages import Scores

if TYPE_CHECKING:
    from cluster.placement import Placement


def check_installed() -> None:
    if not (find_spec("ray") and find_spec("deepspeed")):
        raise InputError(
            "Workers, sweeps and clusters need Ray and DeepSpeed. On Python 3.14, run: "
            "pip install 'transprompt[cluster]'"
        )


@contextmanager
def on_ray(cluster: ClusterSettings) -> Iterator[RayRunner]:
    check_installed()
    with ExitStack() as stack:
        yield RayRunner(cluster, stack)


class RayRunner:
    """Ray starts at the first work, so that bad input is refused before it. The imports wait for that."""

    def __init__(self, cluster: ClusterSettings, stack: ExitStack) -> None:
        self.cluster, self.stack = cluster, stack
        self.started = False

    def meta_train(
        self, model: PromptModel, examples: Examples, settings: Settings, advance: Advance, shelf: Shelf
    ) -> Scores:
        found = self._train(model, examples, None, settings, advance, shelf)
        return Scores(*(found[name].numpy() for name in Scores._fields))

    def run_trials(self, meta: PromptModel, trials: Sequence[Trial], advance: Advance) -> None:
        settings, claim = trials[0].settings, trials[0].shelf.claim
        large = [len(trial.lesson.train) >= self.cluster.zero_rows for trial in trials]
        if sum(large) >= self._place(settings, claim).workers:
            large = [False] * len(trials)
        for trial in compress(trials, large):
            trial.on(settings.device).run(meta, advance, self._adapt)
        if others := [trial for trial, is_large in zip(trials, large, strict=True) if not is_large]:
            from cluster.relay import watched
            from cluster.tune import run_on_tune

            placement = self._place(settings, claim, at_most=len(others))
            note(f"Running {len(others)} trial(s) on Tune, {placement.workers} at a time.")
            watched(partial(run_on_tune, meta, others, placement), advance)

    def _adapt(
        self, model: PromptModel, lesson: Lesson, settings: Settings, advance: Advance, shelf: Shelf | None
    ) -> None:
        assert shelf
        self._train(model, lesson.train, lesson, settings, advance, shelf)

    def _train(
        self,
        model: PromptModel,
        examples: Examples,
        lesson: Lesson | None,
        settings: Settings,
        advance: Advance,
        shelf: Shelf,
    ) -> Tensors:
        """With no `lesson`, this is meta-training."""
        placement, zero_stage = self._place(settings, shelf.claim), self.cluster.zero_stage
        import ray

        from cluster.placement import live_nodes, place
        from cluster.relay import watched
        from cluster.train import Stage, train_on_ray

        def place_again() -> Placement:
            return place(list(live_nodes().values()), settings.device, None, at_most=placement.workers)

        work = "Adapting" if lesson else "Meta-training"
        sharding = f", ZeRO stage {zero_stage}" if placement.workers > 1 else ""
        note(f"{work} on {placement.workers} {placement.device} worker(s){sharding}.")
        result = f"{shelf.claim.scratch}/{secrets.token_hex(4)}.safetensors"
        shipped = ray.put(model.place(settings.replace(device="cpu"))), ray.put(examples)
        dev, is_seen = (lesson.dev, lesson.is_seen) if lesson else (None, False)
        stage = Stage(*shipped, not lesson, ray.put(dev) if dev else None, is_seen, settings, zero_stage, shelf, result)
        watched(partial(train_on_ray, stage, placement, place_again), advance)
        found = load(storage.read_whole(result))
        storage.remove(result)
        model.load_state_dict(found, strict=False)
        model.curves = {name: curve for name, curve in found.items() if name.startswith(CURVE)}
        model.place(settings)
        return found

    def _place(self, settings: Settings, claim: Claim, at_most: int | None = None) -> Placement:
        """The first request has to fit. Later, a cluster that has lost nodes gives what it has."""
        is_first = not self.started
        if is_first:
            self.stack.enter_context(ray_session(self.cluster.address))
            self.started = True
        from cluster.placement import check_shared, live_nodes, place

        check_shared(claim)
        nodes, workers = list(live_nodes().values()), self.cluster.workers
        if is_first:
            place(nodes, settings.device, workers)
        return place(nodes, settings.device, None, workers or at_most)
