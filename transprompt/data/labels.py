"""Users' labels: which spellings are one class, and what type they come back in."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from transprompt.errors import InputError, listed
from transprompt.progress import note

Label = bool | int | float | str


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip()


def label_key(label: object) -> str:
    """Equal for labels that differ only in case, spacing, a full stop or type, such as 1, 1.0 and "1"."""
    key = " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold()
    key = re.sub(r"(?<=[^\W\d])\.$", "", key)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", key)


def find_classes(labels: Iterable[Label], task: str) -> tuple[Label, ...]:
    """The sorted classes, each in its most common spelling."""
    spellings: dict[str, list[Label]] = {}
    for label, _ in Counter(labels).most_common():
        spellings.setdefault(label_key(label), []).append(label)
    classes = [same[0].strip() if isinstance(same[0], str) else same[0] for same in spellings.values()]
    for label, same in zip(classes, spellings.values(), strict=True):
        if len(same) > 1:
            note(f"{task}: the labels {listed(same)} are one class, {label!r}.")
    if len(classes) < 2:
        found = f"only the label {classes[0]!r}" if classes else "no labelled rows"
        raise InputError(f"Task {task!r} has {found}. Training needs at least two classes.")
    return tuple(sorted(classes, key=lambda label: (isinstance(label, str), label)))


def class_indices(labels: Sequence[object], classes: Sequence[Label], origin: str) -> list[int]:
    index_of_key = {label_key(label): index for index, label in enumerate(classes)}
    index_of = {label: index_of_key.get(label_key(label), -1) for label in dict.fromkeys(labels)}
    if unknown := [label for label, index in index_of.items() if index < 0]:
        raise InputError(
            f"{origin} has labels that training never had: {listed(unknown)}. The classes are {listed(classes)}."
        )
    return [index_of[label] for label in labels]


def typed(labels: Sequence[Label | None]) -> list[Label | None]:
    """Labels read as text become integers or booleans if that keeps the spelling of every one."""
    words = {label.strip() for label in labels if isinstance(label, str)} - {""}
    meanings: dict[str, Label]
    if words <= {"True", "False"}:
        meanings = {"True": True, "False": False}
    elif all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", word) for word in words):
        meanings = {word: int(word) for word in words}
    else:
        return list(labels)
    return [meanings.get(label.strip()) if isinstance(label, str) else label for label in labels]
