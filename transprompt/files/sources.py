"""From what the user typed to a task's rows: a file, a folder, a data set or a name from the paper."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from transprompt.config import Columns, TaskOptions
from transprompt.data.source import Source
from transprompt.errors import InputError, listed
from transprompt.files import hub, paper
from transprompt.files.columns import describe_columns, find_columns, named, rows_of
from transprompt.files.reading import FORMATS, read_sheet, split_name
from transprompt.files.sheet import Sheet, is_frame
from transprompt.progress import note
from transprompt.storage import locate

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "dev": ("dev", "validation", "valid", "val"),
    "test": ("test", "testing"),
}


def read_source(source: Any, options: TaskOptions) -> Source:
    if isinstance(source, str | os.PathLike):
        return _read_named(os.fspath(source), options)
    if is_frame(source):
        return _of_sheets("task", {"train": Sheet.of_frame(source)}, options.only(Columns))
    if type(source).__module__.startswith("datasets."):
        return _of_sheets(
            "task", _by_split("The data set", hub.sheets_of("The data set", source)), options.only(Columns)
        )
    raise InputError(f"Cannot read a task from a {type(source).__name__}. For lists, use Task.of(texts, labels).")


def _read_named(source: str, options: TaskOptions) -> Source:
    files, path = locate(source)
    columns = options.only(Columns)
    if source and files.isdir(path):
        name = PurePosixPath(path).name if "://" in source else Path(source).resolve().name
        if files.exists(f"{path}/dataset_dict.json") or files.exists(f"{path}/state.json"):
            return _of_sheets(name, _by_split(source, hub.read_saved(source)), columns)
        names = sorted(PurePosixPath(file).name for file in files.ls(path, detail=False))
        found = _by_split(source, {name: name for name in names if split_name(name)[1] in FORMATS})
        sheets = {split: read_sheet(f"{source.rstrip('/')}/{file}", named(columns)) for split, file in found.items()}
        return _of_sheets(name, sheets, columns)
    if files.isfile(path):
        return _of_sheets(split_name(source)[0], {"train": read_sheet(source, named(columns))}, columns)
    if task := paper.find(source):
        return paper.read(task, options)
    if _may_be_on_hub(source):
        name = re.split(r"[/:]", source)[-1]
        return _of_sheets(name, _by_split(source, hub.read_named(source)), columns)
    raise InputError(f"No such file or folder: {source}")


def _may_be_on_hub(source: str) -> bool:
    """A mistyped path is not sent to the hub."""
    owner_and_name = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+(:[\w.-]+)?", source)
    return bool(owner_and_name and split_name(source)[1] not in FORMATS and not Path(owner_and_name[1]).exists())


def _by_split[Part](origin: str, parts: dict[str, Part]) -> dict[str, Part]:
    found = {}
    for split, spellings in _SPLIT_NAMES.items():
        exact = [name for name in parts if split_name(name)[0].lower() in spellings]
        names = exact or [name for name in parts if set(re.split(r"[\W_]", name.lower())) & set(spellings)]
        if len(names) > 1:
            raise InputError(f"{origin} has several {split} sets: {listed(names)}. Keep one.")
        if names:
            found[split] = parts[names[0]]
    if "train" not in found:
        raise InputError(
            f"{origin} has no train file, such as train.csv. It holds {listed(parts) or 'no tables'}. "
            "If each file is a task, name the files."
        )
    return found


def _of_sheets(name: str, sheets: dict[str, Sheet], given: Columns) -> Source:
    columns = find_columns(sheets["train"], given, labelled=True)
    note(f"{sheets['train'].origin}: {describe_columns(columns)}")
    splits = {
        split: rows_of(sheet, find_columns(sheet, given, labelled=True, usual=columns, pairs=bool(columns.pair_column)))
        for split, sheet in sheets.items()
    }
    return Source(name, splits, columns)
