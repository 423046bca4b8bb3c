"""The paper's seven tasks, from a folder in LM-BFF's layout or from the Hugging Face hub."""

import csv
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from transprompt.config import Columns, Selection, Wording
from transprompt.data.labels import Label
from transprompt.data.rows import LabelledRows, text_table
from transprompt.data.source import Source
from transprompt.data.spool import in_lists, joined
from transprompt.errors import InputError
from transprompt.files import hub
from transprompt.files.columns import rows_of
from transprompt.files.names import name_key
from transprompt.files.reading import explained, split_name
from transprompt.files.text import Text
from transprompt.storage import locate

DATA_VARIABLE = "TRANSPROMPT_DATA"
_PUBLISHED_SHOTS = 16

_SENTIMENT = Wording(template="{text} It was {mask}.", label_words={0: "terrible", 1: "great"})
_INFERENCE = Wording(
    template="{text}? {mask}, {text_pair}", label_words={"entailment": "Yes", "neutral": "Maybe", "contradiction": "No"}
)
_PARAPHRASE = Wording(template="{text} {mask}, {text_pair}", label_words={0: "No", 1: "Yes"})

# The hub's names for the classes that the files call 0 and 1.
_CODES = {"negative": 0, "neg": 0, "not_equivalent": 0, "not_duplicate": 0, "0": 0}
_CODES |= {"positive": 1, "pos": 1, "equivalent": 1, "duplicate": 1, "1": 1}


@dataclass(frozen=True)
class PaperTask:
    name: str
    wording: Wording
    file_texts: tuple[str, ...]
    """The text columns of its TSV files. None means CSV files of a label and a text, with no header."""
    file_label: int
    file_test: str
    hub_name: str
    hub_texts: tuple[str, ...]
    hub_test: str


_SENTENCES, _QUESTIONS = ("sentence1", "sentence2"), ("question1", "question2")
_PREMISE, _STRINGS = ("premise", "hypothesis"), ("#1 String", "#2 String")

# fmt: off
TASKS = (
    PaperTask("SST-2", _SENTIMENT, ("sentence",), -1, "dev", "nyu-mll/glue:sst2", ("sentence",), "validation"),
    PaperTask("mr", _SENTIMENT, (), 0, "test", "cornell-movie-review-data/rotten_tomatoes", ("text",), "test"),
    PaperTask("cr", _SENTIMENT, (), 0, "test", "SetFit/CR", ("text",), "test"),
    PaperTask("MNLI", _INFERENCE, _SENTENCES, -1, "dev", "nyu-mll/glue:mnli", _PREMISE, "validation_matched"),
    PaperTask("SNLI", _INFERENCE, _SENTENCES, -1, "dev", "stanfordnlp/snli", _PREMISE, "validation"),
    PaperTask("MRPC", _PARAPHRASE, _STRINGS, 0, "dev", "nyu-mll/glue:mrpc", _SENTENCES, "validation"),
    PaperTask("QQP", _PARAPHRASE, _QUESTIONS, -1, "dev", "nyu-mll/glue:qqp", _QUESTIONS, "validation"),
)
# fmt: on


def find(name: str) -> PaperTask | None:
    return next((task for task in TASKS if name_key(task.name) == name_key(name) and "/" not in name), None)


def read(task: PaperTask, selection: Selection) -> Source:
    folder = selection.data_dir or os.environ.get(DATA_VARIABLE)
    if not folder:
        return Source(task.name, _read_hub(task), wording=task.wording)
    whole = f"{folder}/original/{task.name}"
    few = f"{folder}/k-shot/{task.name}/{_PUBLISHED_SHOTS}-{selection.split}"
    published = selection.shots == _PUBLISHED_SHOTS and locate(few)[0].isdir(few)
    splits = {"train": _read_file(task, few if published else whole, "train")}
    if published:
        splits["dev"] = _read_file(task, few, "dev")
    splits["test"] = _read_file(task, whole, task.file_test)
    return Source(task.name, splits, wording=task.wording, already_sampled=published)


def _read_file(task: PaperTask, folder: str, stem: str) -> LabelledRows:
    files, path = locate(folder)
    stems = (stem, f"{stem}_matched", f"{stem}_subset")
    found = [file for file in files.glob(f"{path}/{stem}*") if split_name(file)[0] in stems]
    if not found:
        raise InputError(f"{folder} has no {stem} file. Check --data-dir or ${DATA_VARIABLE}.")
    origin = f"{folder}/{found[0].rpartition('/')[2]}"
    labels: list[Label | None] = []

    def tables() -> Iterator[pa.Table]:
        # GLUE's files have no quoting, and SNLI's rows differ in length, with the label last.
        rows = (
            csv.reader(Text(origin), delimiter="\t", quoting=csv.QUOTE_NONE)
            if task.file_texts
            else csv.reader(Text(origin))
        )
        places = list(map(next(rows).index, task.file_texts)) if task.file_texts else [1]
        for chunk in in_lists(rows):
            labels.extend(_coded(sys.intern(row[task.file_label])) for row in chunk)
            yield text_table([row[place] for place in places] for row in chunk)

    with explained(origin):
        texts, first = joined(tables()), 2 if task.file_texts else 1
    return LabelledRows(origin, texts, labels, range(first, first + len(labels)))


def _read_hub(task: PaperTask) -> dict[str, LabelledRows]:
    sheets = hub.read_named(task.hub_name)
    text, *pair = task.hub_texts
    columns = Columns(text_column=(text,), pair_column=next(iter(pair), None), label_column="label")
    splits = {"train": rows_of(sheets["train"], columns), "test": rows_of(sheets[task.hub_test], columns)}
    return {split: replace(rows, labels=list(map(_coded, rows.labels))) for split, rows in splits.items()}


def _coded(label: Label | None) -> Label | None:
    return None if label == "-" else _CODES.get(str(label), label)
