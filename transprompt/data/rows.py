"""Rows as users give them, and the Arrow table that they become."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transprompt.data.labels import Label, class_indices, is_blank
from transprompt.data.spool import chunks_of, filtered
from transprompt.errors import InputError, listed
from transprompt.progress import note


@dataclass(frozen=True)
class LabelledRows:
    origin: str
    texts: pa.Table
    labels: list[Any]
    numbers: Sequence[int] | np.ndarray
    """Where the user finds each row."""

    @classmethod
    def of(cls, texts: Iterable[Any], labels: Iterable[Any], origin: str) -> LabelledRows:
        table, values = text_table(texts), python_values(labels, "labels")
        if len(table) != len(values):
            raise InputError(f"There are {len(table)} texts but {len(values)} labels.")
        if odd := [value for value in values if not isinstance(value, Label | None)]:
            raise InputError(f"A label is a string, a number or a boolean, not {odd[0]!r}.")
        return cls(origin, table, values, range(len(values)))

    def without_blank_labels(self) -> LabelledRows:
        return self._without(np.array([is_blank(label) for label in self.labels], bool), "label")

    def without_blank_texts(self) -> LabelledRows:
        def blanks(chunk: pa.Table) -> np.ndarray:
            return np.all(
                [pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy() for column in chunk.columns], axis=0
            )

        return self._without(np.concatenate([blanks(chunk) for chunk in chunks_of(self.texts)]), "text")

    def _without(self, unwanted: np.ndarray, missing: str) -> LabelledRows:
        if not unwanted.any():
            return self
        numbers, kept = np.asarray(self.numbers), ~unwanted
        note(
            f"{self.origin}: left out {unwanted.sum()} row(s) with no {missing}: "
            f"row {listed(numbers[unwanted].tolist())}."
        )
        return LabelledRows(self.origin, filtered(self.texts, kept), list(compress(self.labels, kept)), numbers[kept])

    def table(self, classes: Sequence[Label]) -> pa.Table:
        indices = class_indices(self.labels, classes, self.origin)
        return self.texts.append_column("label", pa.array(indices, pa.int32()))


def text_table(texts: Iterable[Any]) -> pa.Table:
    """Texts or pairs as the columns `text` and `text_pair`. A missing text is an empty one."""
    rows = [row if isinstance(row, list | tuple) else (row,) for row in python_values(texts, "texts")]
    widths = {len(row) for row in rows} or {1}
    if widths not in ({1}, {2}):
        raise InputError("Give either one text in every row, or a pair of texts in every row.")
    names = ["text", "text_pair"][: widths.pop()]
    return pa.table({name: text_array(row[at] for row in rows) for at, name in enumerate(names)})


def text_array(values: Iterable[Any]) -> pa.Array:
    return pa.array([_as_text(value) for value in values], pa.large_string())


def _as_text(value: Any) -> str:
    if type(value) is str and value.isascii() and "\r" not in value and not value.isspace():
        return value
    if not isinstance(value, Label | None):
        raise InputError(f"A text is a string, not {type(value).__name__}: {value!r:.60}")
    if is_blank(value):
        return ""
    # Half an emoji, as left by a careless cut, has no UTF-8 form.
    text = str(value).encode(errors="replace").decode()
    # Texts that look the same must give the same tokens.
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").replace("\r\n", "\n")


def python_values(values: Iterable[Any], what: str) -> list[Any]:
    """The items of a list, an array, a series or a data frame."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"Give the {what} as a list, not as one {type(values).__name__}.")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    if hasattr(values, "columns") and not hasattr(values, "notna"):
        return [list(row.values()) for row in pa.table(values).to_pylist()]
    if hasattr(values, "notna"):
        values = values.astype(object).where(values.notna(), None).to_numpy()  # type: ignore[attr-defined]
    return [value.tolist() if isinstance(value, (np.generic, np.ndarray)) else value for value in values]
