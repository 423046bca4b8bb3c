"""A trained model of one task, applied to tables of texts."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from transprompt.data.examples import Examples
from transprompt.data.labels import Label
from transprompt.data.spool import Spool, chunks_of
from transprompt.errors import InputError
from transprompt.metrics import measure
from transprompt.model.inference import Reader
from transprompt.progress import note, track

_WORST_MISTAKES, _SHOWN_CHARACTERS = 10, 300


def probabilities(reader: Reader, texts: pa.Table) -> np.ndarray:
    return np.concatenate(list(probabilities_by_chunk(reader, chunks_of(texts), len(texts))))


def probabilities_by_chunk(reader: Reader, chunks: Iterable[pa.Table], rows: int) -> Iterator[np.ndarray]:
    [prompt] = reader.model.prompts

    def checked(texts: pa.Table) -> pa.Table:
        if len(texts) and prompt.has_pairs != ("text_pair" in texts.column_names):
            wanted = "a pair of texts" if prompt.has_pairs else "one text, not a pair,"
            raise InputError(f"The model of {prompt.task!r} takes {wanted} in each row.")
        return texts

    encoded = Examples.in_chunks(map(checked, chunks), prompt, reader.model.backbone.tokenizer)
    with track(f"Predicting {prompt.task}", rows) as advance:
        yield from map(np.exp, reader.log_probabilities(encoded, advance))


def evaluate(reader: Reader, rows: pa.Table) -> dict[str, Any]:
    """Also lists the most confident mistakes, with the start of their texts."""
    if not len(rows):
        raise InputError("There are no labelled rows to evaluate on.")
    truth, found, classes = rows["label"].to_numpy(), probabilities(reader, rows), reader.model.prompts[0].classes
    predicted, confidence = found.argmax(1), found.max(1)
    figures, wrong = measure(truth, predicted, classes), np.flatnonzero(predicted != truth)
    figures["worst_mistakes"] = [
        {
            "texts": [column[at].as_py()[:_SHOWN_CHARACTERS] for column in rows.drop_columns("label").columns],
            "label": classes[truth[at]],
            "prediction": classes[predicted[at]],
            "confidence": round(float(confidence[at]), 3),
        }
        for at in wrong[np.argsort(-confidence[wrong], kind="stable")[:_WORST_MISTAKES]].tolist()
    ]
    return figures


def with_predictions(
    reader: Reader, spool: Spool, texts_of: Callable[[pa.Table], pa.Table], top_k: int, every_class: bool
) -> Iterator[pa.Table]:
    """Each chunk with its own columns as they were, and the predictions after them."""
    waiting: deque[pa.Table] = deque()

    def texts() -> Iterator[pa.Table]:
        for table in spool.chunks():
            waiting.append(table)
            yield texts_of(table)

    names: list[str] = []
    for found in probabilities_by_chunk(reader, texts(), spool.rows):
        table, added = waiting.popleft(), _columns(found, reader.model.prompts[0].classes, top_k, every_class)
        names = names or _with_free_names(table.column_names, added)
        yield pa.table([*table.columns, *added.values()], names)


def _columns(found: np.ndarray, classes: Sequence[Label], top_k: int, every_class: bool) -> dict[str, pa.Array]:
    mixed = len(set(map(type, classes))) > 1
    labels = pa.array([str(label) for label in classes] if mixed else classes)
    added = {}
    for place, best in enumerate(np.argsort(-found, axis=1, kind="stable")[:, :top_k].T, 1):
        suffix = f"_{place}" if place > 1 else ""
        added[f"prediction{suffix}"] = labels.take(best)
        added[f"confidence{suffix}"] = pa.array(found[np.arange(len(found)), best].round(6))
    if every_class:
        added |= {f"probability_{label}": pa.array(found[:, at].round(6)) for at, label in enumerate(classes)}
    return added


def _with_free_names(taken: list[str], wanted: Iterable[str]) -> list[str]:
    for name in wanted:
        free = name
        while free in taken:
            free = f"new_{free}"
        if free != name:
            note(f"The file has a column {name!r} already, so the new one is {free!r}.")
        taken = [*taken, free]
    return taken
