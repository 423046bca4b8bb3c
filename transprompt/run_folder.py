"""What a run's folder holds already, and whether the same data and settings made it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from transprompt import storage
from transprompt.claim import Claim
from transprompt.config import Settings, Thrift
from transprompt.data.task import Task
from transprompt.errors import InputError
from transprompt.progress import note
from transprompt.systems import SYSTEMS
from transprompt.training.checkpoints import Shelf

_FREE_SETTINGS = set(Thrift.model_fields) - {"precision"}


@dataclass
class RunFolder:
    """A recipe is all that decides a model's weights."""

    out: str
    settings: Settings
    _: KW_ONLY
    rates: Sequence[float] = ()
    """The learning rates to sweep."""
    overwrite: bool = False
    claim: Claim = field(init=False)

    @property
    def _stages(self) -> str:
        return SYSTEMS[self.settings.system].stages

    def _meta_recipe(self, tasks: Sequence[Task]) -> dict[str, Any]:
        data = {f"the data of {task.name}": task.fingerprint for task in tasks}
        rates = {"rates": list(self.rates)} if self._stages == "joint" else {}
        return (
            {"tasks": [task.name for task in tasks]} | self.settings.model_dump(exclude=_FREE_SETTINGS) | data | rates
        )

    def _recipe(self, task: Task, origin: str | None) -> dict[str, Any]:
        return self._meta_recipe([task]) | {"rates": list(self.rates), "the meta-learner": origin}

    def _is_done(self, name: str, recipe: dict[str, Any]) -> bool:
        folder = f"{self.out}/{name}"
        manifest = storage.check_destination(folder)
        if manifest and self._is_same(manifest, recipe, f"{folder} holds a model"):
            note(f"{folder} is already trained.")
            shelf = Shelf(self.claim, f"{self.claim.work}/{name}", recipe)
            if all(kept.get("recipe") == recipe for kept in storage.manifests_under(shelf.folder)):
                shelf.clear()
            return True
        if not self.overwrite:
            self._shelf(name, recipe)  # to refuse before any training
        return False

    def _shelf(self, name: str, recipe: dict[str, Any]) -> Shelf:
        shelf = Shelf(self.claim, f"{self.claim.work}/{name}", recipe)
        holder = f"{self.out} holds unfinished work on {name.lstrip('.')}"
        if not all(self._is_same(kept, recipe, holder) for kept in storage.manifests_under(shelf.folder)):
            shelf.clear()
        return shelf

    def _is_same(self, manifest: dict[str, Any], recipe: dict[str, Any], holder: str) -> bool:
        stored = manifest.get("recipe", {})
        key = next((key for key, value in recipe.items() if stored.get(key) != value), None)
        if key and not self.overwrite:
            detail = "" if key.startswith("the ") else f" ({stored.get(key)!r}, now {recipe[key]!r})"
            raise InputError(f"{holder} that differs in {key}{detail}. Choose another --out, or pass --overwrite.")
        return key is None
