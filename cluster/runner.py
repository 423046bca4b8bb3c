"""The pipeline's runner on Ray."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cluster.config import ClusterSettings
from cluster.session import ray_session
from transprompt.config import Settings
from transprompt.data.examples import Examples
from transprompt.errors import InputError
from transprompt.model.network import PromptModel
from transprompt.pipeline import scratch_in
from transprompt.progress import Advance, note
from transprompt.training.runner import Trial
from transprompt.training.stages import Quality, Scores

if TYPE_CHECKING:
    from cluster.placement import Placement


@contextmanager
def on_ray(cluster: ClusterSettings, out: str) -> Iterator[RayRunner]:
    if not (find_spec("ray") and find_spec("deepspeed")):
        raise InputError(
            "Workers, sweeps and clusters need Ray and DeepSpeed. On Python 3.14, run: "
            "pip install 'transprompt[cluster]'"
        )
    with scratch_in(out) as scratch, ExitStack() as stack:
        yield RayRunner(cluster, scratch, stack)


class RayRunner:
    """Ray starts at the first work, so that bad input is refused before it. The imports wait for that."""

    def __init__(self, cluster: ClusterSettings, scratch: str, stack: ExitStack) -> None:
        self.cluster, self.scratch, self.stack = cluster, scratch, stack
        self.started = False

    def meta_train(self, model: PromptModel, examples: Examples, settings: Settings, advance: Advance) -> Scores:
        placement = self._place(settings)
        from cluster.relay import relayed
        from cluster.train import meta_train_on_ray

        stage = self.cluster.zero_stage
        note(f"Meta-training on {placement.workers} {placement.device} worker(s), ZeRO stage {stage}.")
        with relayed(advance) as from_afar:
            return meta_train_on_ray(model, examples, settings, placement, stage, self.scratch, from_afar)

    def run_trials(self, meta: PromptModel, trials: Sequence[Trial], advance: Advance) -> list[Quality | None]:
        placement = self._place(trials[0].settings, at_most=len(trials))
        from cluster.relay import relayed
        from cluster.tune import run_on_tune

        note(f"Running {len(trials)} trial(s) on Tune, {placement.workers} at a time.")
        with relayed(advance) as from_afar:
            return run_on_tune(meta, trials, placement, self.scratch, from_afar)

    def _place(self, settings: Settings, at_most: int | None = None) -> Placement:
        if not self.started:
            self.stack.enter_context(ray_session(self.cluster.address))
            self.started = True
        from cluster.placement import check_shared, live_nodes, place

        check_shared(self.scratch)
        return place(list(live_nodes().values()), settings.device, self.cluster.workers, at_most)
