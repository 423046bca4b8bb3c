"""Each training row with its prototype score. The lowest are the likeliest to be wrongly labelled."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from transprompt.config import Settings
from transprompt.data.task import Task
from transprompt.pipeline import meta_start
from transprompt.progress import track
from transprompt.training.loop import total_steps
from transprompt.training.prototypes import score_in_process
from transprompt.training.replay import local_engine
from transprompt.training.stages import meta_train

# Longer training learns every row by heart, and the scores then all near 1.
_EPOCHS = 2
_CHUNK_ROWS = 10_000


def row_scores(tasks: Sequence[Task], settings: Settings) -> np.ndarray:
    """The mean of s(x) before meta-training and after each of its epochs, task after task."""
    settings = settings.replace(epochs=_EPOCHS if settings.epochs is None else settings.epochs)
    model, lesson = meta_start(tasks, settings)
    history: list[np.ndarray] = []

    def score() -> np.ndarray:
        history.append(score_in_process(model, lesson.train, settings))
        return history[-1]

    score()
    with track("Meta-training", total_steps(len(lesson.train), settings)) as advance:
        meta_train(local_engine(model, settings), lesson.train, settings, score, advance)
    return np.mean(history, axis=0, dtype=np.float64)


def scored_rows(tasks: Sequence[Task], settings: Settings) -> Iterator[pa.Table]:
    """Lowest first, in chunks."""
    scores = row_scores(tasks, settings)
    parts = []
    for task in tasks:
        labels = pa.array(list(map(str, task.classes))).take(task.train["label"])
        texts = task.train.drop_columns("label")
        parts.append(texts.add_column(0, "task", pa.repeat(task.name, len(texts))).append_column("label", labels))
    rows = pa.concat_tables(parts, promote_options="default").combine_chunks()
    rows = rows.select([name for name in ("task", "text", "text_pair", "label") if name in rows.column_names])
    order = np.argsort(scores, kind="stable")
    for chunk in np.split(order, range(_CHUNK_ROWS, len(order), _CHUNK_ROWS)):
        yield rows.take(chunk).append_column("score", pa.array(scores[chunk].round(4)))
