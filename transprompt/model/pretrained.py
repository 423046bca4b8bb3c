"""Fetching a model from the hub or a folder, quietly and without running its code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from logging import getLogger
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, AutoModel, AutoModelForMaskedLM, AutoTokenizer
from transformers.utils import cached_file, logging

from transprompt.config import MASKED_MODEL
from transprompt.errors import InputError, first_line

Reading = Literal["words", "mask", "mean", "first", "plain"]
"""How a row's state is read: at the mask, with or without the language-model head; by a sentence encoder,
as the mean of the tokens' states or the first token's; or, for plain fine-tuning, at the whole row's first token."""


def load_pretrained(name: str, reading: Reading | None = None) -> tuple[Any, Any, Reading]:
    """A network, its tokeniser, and how to read it. With no `reading`, the model's own files tell."""
    try:
        with quiet():
            return _load(name, reading)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(f"{name!r} needs code of its own, which is never run. Try {MASKED_MODEL}.") from error
        raise InputError(
            f"Cannot load the model {name!r}: check its name and the network, or give a folder. ({first_line(error)})"
        ) from error


def _load(name: str, reading: Reading | None) -> tuple[Any, Any, Reading]:
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    reading = reading or _sentence_pooling(name) or "words"
    if reading in ("words", "mask") and tokenizer.mask_token_id is None:
        raise InputError(f"{name!r} has no mask token, and is no sentence encoder. Try {MASKED_MODEL}.")
    if config.is_encoder_decoder or (reading == "words" and type(config) not in MODEL_FOR_MASKED_LM_MAPPING):
        raise InputError(f"{name!r} is neither a masked language model nor a plain encoder. Try {MASKED_MODEL}.")
    loader: Any = AutoModelForMaskedLM if reading == "words" else AutoModel
    network, report = loader.from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    if reading == "words" and report["missing_keys"]:
        # A checkpoint saved without its head gets a random one.
        return network.base_model, tokenizer, "mask"
    return network, tokenizer, reading


def _sentence_pooling(name: str) -> Reading | None:
    file = cached_file(
        name,
        "1_Pooling/config.json",
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    if file is None:
        return None
    pooling = json.loads(Path(file).read_bytes())
    return "first" if pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls" else "mean"


@contextmanager
def quiet() -> Iterator[None]:
    """Hides transformers' reports of unused weights, and puts its settings back afterwards."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **(kwargs | {"disable": True})))
    # Where accelerate is installed, saving imports DeepSpeed, which greets on standard output.
    deepspeed = getLogger("DeepSpeed")
    was_disabled, deepspeed.disabled = deepspeed.disabled, True
    try:
        yield
    finally:
        deepspeed.disabled = was_disabled
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
