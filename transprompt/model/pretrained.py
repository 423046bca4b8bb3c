"""Fetching a model from the hub or a folder, quietly and without running its code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer
from transformers.utils import logging

from transprompt.errors import InputError, first_line


def load_pretrained(name: str) -> tuple[Any, Any]:
    """A masked language model and its tokeniser."""
    try:
        with quiet():
            network = AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        if "Unrecognized configuration class" in str(error):
            raise InputError(f"{name!r} is not a masked language model. Try FacebookAI/roberta-base.") from error
        raise InputError(
            f"Cannot load the model {name!r}: check its name and the network, or give a folder. ({first_line(error)})"
        ) from error
    if tokenizer.mask_token_id is None:
        raise InputError(f"{name!r} has no mask token. Try FacebookAI/roberta-base.")
    return network, tokenizer


@contextmanager
def quiet() -> Iterator[None]:
    """Hides transformers' reports of unused weights, and puts its settings back afterwards."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **(kwargs | {"disable": True})))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
