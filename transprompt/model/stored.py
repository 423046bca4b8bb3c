"""A model's stored form: safetensors and JSON, with nothing to download and nothing to unpickle."""

from typing import Any, Literal

import torch
from pydantic import Field
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from transprompt import storage
from transprompt.config import Columns, Options, Settings
from transprompt.data.template import Prompt
from transprompt.errors import InputError, first_line, listed
from transprompt.hardware import seeded
from transprompt.model.backbone import Backbone
from transprompt.model.network import CURVE, PromptModel
from transprompt.storage import Location

Kind = Literal["classifier", "meta-learner"]

_PROMPT_WEIGHTS = "prompts.safetensors"


class Record(Options):
    """What is stored beside the weights."""

    kind: Kind
    settings: Settings
    columns: Columns = Columns()
    recipe: dict[str, Any] = Field(default_factory=dict)
    """All that decided the weights, to tell whether a command would train the same model again."""
    results: dict[str, Any] = Field(default_factory=dict)


def save_model(model: PromptModel, record: Record, folder: Location, guard: storage.Guard = None) -> None:
    manifest = record.model_dump(mode="json") | {
        "model_name": model.model_name,
        "system": model.system_name,
        "curves": {name.removeprefix(CURVE): curve.tolist() for name, curve in model.curves.items()},
        "reading": model.backbone.reading,
        "prompt_width": model.prompt_width,
        "prompts": [prompt.model_dump(mode="json") for prompt in model.prompts],
    }
    weights = {
        name: weight for name, weight in model.state_dict().items() if not name.startswith(("backbone.", "confusion."))
    }
    with storage.writing(folder, manifest, guard) as files:
        model.backbone.save(files)
        # cuDNN keeps an LSTM's weights in one buffer, which safetensors refuses.
        save_file({name: weight.to("cpu", copy=True) for name, weight in weights.items()}, files / _PROMPT_WEIGHTS)


def find_classifier(folder: Location) -> Location:
    """`folder` itself, or the only classifier inside it."""
    inside = [] if storage.read_manifest(folder) else _models_inside(folder, "classifier")
    return f"{storage.absolute(folder)}/{inside[0]}" if len(inside) == 1 else folder


def _models_inside(folder: Location, kind: Kind) -> list[str]:
    root = storage.absolute(folder)
    manifests = {name: storage.read_json(f"{root}/{name}/{storage.MANIFEST}") for name in storage.children(root)}
    return [name for name, found in manifests.items() if isinstance(found, dict) and found.get("kind") == kind]


def open_manifest(folder: Location, kind: Kind) -> dict[str, Any]:
    manifest = storage.read_manifest(folder)
    if manifest is None:
        inside = _models_inside(folder, kind)
        hint = f" Name one of its subfolders: {listed(inside)}." if inside else ""
        raise InputError(f"There is no model in {folder}.{hint}")
    if manifest.get("kind") != kind:
        raise InputError(f"{folder} holds a {manifest.get('kind')}, and this needs a {kind}.")
    return manifest


def record_of(manifest: dict[str, Any]) -> Record:
    return Record.of(**{name: manifest.get(name) for name in Record.model_fields})


def load_model(folder: Location, kind: Kind) -> tuple[PromptModel, Record]:
    manifest = open_manifest(folder, kind)
    try:
        with storage.reading(folder, manifest) as files, seeded(0):
            weights = load_file(files / _PROMPT_WEIGHTS)
            backbone = Backbone.load(str(files), manifest["reading"])
            model = PromptModel(
                backbone, manifest["model_name"], manifest["prompt_width"], manifest.get("system", "transprompt")
            )
            model.curves = {CURVE + name: torch.tensor(curve) for name, curve in manifest.get("curves", {}).items()}
            for prompt in manifest["prompts"]:
                model.add_task(Prompt.of(**prompt), model.new_encoder())
        missing, unexpected = model.load_state_dict(weights, strict=False)
        if odd := unexpected + [name for name in missing if not name.startswith("backbone.")]:
            raise ValueError(f"its weights do not match its manifest at {odd[0]}")
        return model.eval(), record_of(manifest)
    except (ConnectionError, PermissionError) as error:
        raise InputError(f"Cannot read {folder}: {first_line(error)}") from error
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged: {first_line(error.__cause__ or error)}") from error
