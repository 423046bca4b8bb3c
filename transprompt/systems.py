"""TransPrompt and the paper's baselines, as the parts in which they differ. All run on the one training loop."""

from typing import Literal, NamedTuple

SystemName = Literal[
    "transprompt",
    "fine-tuning",
    "lm-bff-man",
    "lm-bff-auto",
    "p-tuning",
    "fine-tuning-mtl",
    "meta-fine-tuning",
    "lm-bff-mtl",
    "p-tuning-mtl",
]


class System(NamedTuple):
    title: str
    prompts: Literal["none", "written", "searched", "learnt", "shared"]
    """A learnt prompt has an encoder for each task, and a shared one the universal encoder too."""
    stages: Literal["alone", "joint", "both"]
    """Each task on its own, one model for all the tasks, or that model and then each task."""

    @property
    def learns_prompts(self) -> bool:
        return self.prompts in ("learnt", "shared")


SYSTEMS: dict[SystemName, System] = {
    "fine-tuning": System("Fine-tuning", "none", "alone"),
    "lm-bff-man": System("LM-BFF (man)", "written", "alone"),
    "lm-bff-auto": System("LM-BFF (auto)", "searched", "alone"),
    "p-tuning": System("P-tuning", "learnt", "alone"),
    "fine-tuning-mtl": System("Fine-tuning (mtl)", "none", "joint"),
    "meta-fine-tuning": System("Meta Fine-tuning", "none", "both"),
    "lm-bff-mtl": System("LM-BFF (mtl)", "written", "joint"),
    "p-tuning-mtl": System("P-tuning (mtl)", "learnt", "joint"),
    "transprompt": System("TransPrompt", "shared", "both"),
}
