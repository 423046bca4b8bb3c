"""A trained model of one task, applied to tables of texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from transprompt.data.examples import Examples
from transprompt.data.labels import Label
from transprompt.errors import InputError
from transprompt.metrics import measure
from transprompt.model.inference import Reader
from transprompt.progress import note, track


def probabilities(reader: Reader, texts: pa.Table) -> np.ndarray:
    [prompt] = reader.model.prompts
    if len(texts) and prompt.has_pairs != ("text_pair" in texts.column_names):
        wanted = "a pair of texts" if prompt.has_pairs else "one text, not a pair,"
        raise InputError(f"The model of {prompt.task!r} takes {wanted} in each row.")
    chunks = Examples.in_chunks(texts, prompt, reader.model.backbone.tokenizer)
    with track(f"Predicting {prompt.task}", len(texts)) as advance:
        return np.exp(reader.log_probabilities(chunks, len(texts), advance))


def evaluate(reader: Reader, rows: pa.Table) -> dict[str, Any]:
    if not len(rows):
        raise InputError("There are no labelled rows to evaluate on.")
    return measure(rows["label"].to_numpy(), probabilities(reader, rows).argmax(1), reader.model.prompts[0].classes)


def with_predictions(
    table: pa.Table, found: np.ndarray, classes: Sequence[Label], top_k: int, every_class: bool
) -> pa.Table:
    """The table with its own columns as they were, and the predictions after them."""
    mixed = len(set(map(type, classes))) > 1
    labels = pa.array([str(label) for label in classes] if mixed else classes)
    added = {}
    for place, best in enumerate(np.argsort(-found, axis=1, kind="stable")[:, :top_k].T, 1):
        suffix = f"_{place}" if place > 1 else ""
        added[f"prediction{suffix}"] = labels.take(best)
        added[f"confidence{suffix}"] = pa.array(found[np.arange(len(found)), best].round(6))
    if every_class:
        added |= {f"probability_{label}": pa.array(found[:, at].round(6)) for at, label in enumerate(classes)}
    for name, column in added.items():
        free = name
        while free in table.column_names:
            free = f"new_{free}"
        if free != name:
            note(f"The file has a column {name!r} already, so the new one is {free!r}.")
        table = table.append_column(free, column)
    return table
