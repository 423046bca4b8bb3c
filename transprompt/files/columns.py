"""Finding the text, pair and label columns from their names and their contents."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pyarrow as pa

from transprompt.config import Columns
from transprompt.data.labels import Label, is_blank, label_key, typed
from transprompt.data.rows import LabelledRows, text_array
from transprompt.data.spool import chunks_of, joined
from transprompt.errors import InputError, listed
from transprompt.files.names import LABEL_NAMES, PAIR_NAMES, PLAIN_LABEL_NAMES, PLAIN_TEXT_NAMES, TEXT_NAMES, name_key
from transprompt.files.sheet import SAMPLE_ROWS, Sheet


def named(columns: Columns) -> list[str]:
    return [name for name in (*columns.text_column, columns.pair_column, columns.label_column) if name]


def find_columns(
    sheet: Sheet, given: Columns, *, labelled: bool, usual: Columns | None = None, pairs: bool = True
) -> Columns:
    """`given` must be there. `usual`, the columns of the training file, are taken if they are."""
    finder = _Finder(sheet)
    texts = tuple(map(finder.resolve, given.text_column))
    pair = given.pair_column and finder.resolve(given.pair_column)
    label = given.label_column and finder.resolve(given.label_column)
    if usual:
        texts = texts or finder.all_or_none(usual.text_column)
        pair = pair or next(iter(finder.all_or_none([usual.pair_column or ""])), None)
        label = label or next(iter(finder.all_or_none([usual.label_column or ""])), None)
    if not texts:
        found, second = finder.texts(taken={pair, label}, may_pair=pairs)
        texts, pair = (found,), pair or second
    if labelled and not label:
        label = finder.label(taken={*texts, pair})
    columns = Columns(text_column=texts, pair_column=pair, label_column=label if labelled else None)
    if len(set(named(columns))) < len(named(columns)):
        raise InputError(f"One column of {sheet.origin} cannot play two parts: {listed(named(columns))}.")
    return columns


def describe_columns(columns: Columns) -> str:
    parts = {"pair": columns.pair_column, "label": columns.label_column}
    text = " + ".join(map(repr, columns.text_column))
    return ", ".join([f"text = {text}", *(f"{part} = {name!r}" for part, name in parts.items() if name)])


def texts_of(sheet: Sheet, columns: Columns) -> pa.Table:
    def texts(chunk: pa.Table) -> pa.Table:
        first, *more = (text_array(_plain(sheet.origin, chunk, name)) for name in columns.text_column)
        if more:
            first = text_array(map(_joined, zip(*(part.to_pylist() for part in (first, *more)), strict=True)))
        pair = (
            {"text_pair": text_array(_plain(sheet.origin, chunk, columns.pair_column))} if columns.pair_column else {}
        )
        return pa.table({"text": first} | pair)

    return joined(map(texts, chunks_of(sheet.table)))


def rows_of(sheet: Sheet, columns: Columns) -> LabelledRows:
    assert columns.label_column
    # Equal labels share one object.
    known: dict[Label | None, Label | None] = {}
    chunks = (_plain(sheet.origin, chunk, columns.label_column) for chunk in chunks_of(sheet.table))
    labels = [known.setdefault(label, label) for chunk in chunks for label in chunk]
    return LabelledRows(sheet.origin, texts_of(sheet, columns), labels if sheet.typed else typed(labels), sheet.numbers)


def _joined(parts: tuple[str, ...]) -> str:
    """A subject and a body read as two sentences."""
    *heads, last = [part for part in parts if part] or [""]
    return " ".join([*(head.strip() + "." * head.strip()[-1].isalnum() for head in heads), last])


def _plain(origin: str, table: pa.Table, name: str) -> list[Any]:
    column = table[name]
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        raise InputError(f"The column {name!r} of {origin} holds {column.type}, not one value a row.")
    return [value if isinstance(value, Label | None) else str(value) for value in column.to_pylist()]


class _Contents:
    def __init__(self, column: pa.ChunkedArray) -> None:
        self.column = column

    @cached_property
    def counts(self) -> Counter[str]:
        # Spread over the file, which is often sorted by label.
        places = range(0, len(self.column), max(1, len(self.column) // (5 * SAMPLE_ROWS)))
        sample = (self.column[place].as_py() for place in places)
        return Counter(label_key(value) for value in sample if isinstance(value, Label) and not is_blank(value))

    @property
    def repeats(self) -> bool:
        return 2 <= len(self.counts) <= max(2, 0.6 * self.counts.total())

    @property
    def has_letters(self) -> bool:
        return any(character.isalpha() for value in self.counts for character in value)

    @property
    def is_prose(self) -> bool:
        # Chinese, Japanese and Thai put no spaces between words.
        words = sum(
            max(
                sum(any(map(str.isalpha, word)) for word in value[:200].split()),
                sum(c > "\u0e00" for c in value[:200]) / 2,
            )
            for value in self.counts
        )
        return bool(self.counts) and words / len(self.counts) >= (5 if self.repeats else 2.5)


class _Finder:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self.names = sheet, sheet.table.column_names
        self.contents = {name: _Contents(sheet.table[name]) for name in self.names}

    def resolve(self, name: str) -> str:
        if found := self.all_or_none([name]):
            return found[0]
        raise InputError(f"{self.sheet.origin} has no column {name!r}. Its columns are {listed(self.names, 20)}.")

    def all_or_none(self, wanted: tuple[str, ...] | list[str]) -> tuple[str, ...]:
        by_key = {name_key(name): name for name in self.names}
        found = tuple(name if name in self.names else by_key.get(name_key(name), "") for name in wanted)
        return found if all(found) else ()

    def texts(self, taken: set[str | None], may_pair: bool) -> tuple[str, str | None]:
        for names in PAIR_NAMES:
            if may_pair and (pair := self.all_or_none(names)):
                return pair[0], pair[1]
        free = [name for name in self.names if name not in taken and name_key(name) not in PLAIN_LABEL_NAMES]
        text = self._only(
            free,
            "text",
            "Name it with --text-column (repeat that to join columns), and a pair's second text with --pair-column.",
            lambda name: name_key(name) in PLAIN_TEXT_NAMES,
            lambda name: name_key(name) not in LABEL_NAMES and self._holds_text(name),
            lambda name: name_key(name) in TEXT_NAMES,
            lambda name: len(self.names) <= 2 and self.contents[name].has_letters and not self.contents[name].repeats,
            lambda name: len(self.names) == 1,
        )
        return text, None

    def label(self, taken: set[str | None]) -> str:
        label = self._only(
            [name for name in self.names if name not in taken],
            "label",
            "Name it with --label-column.",
            lambda name: name_key(name) in PLAIN_LABEL_NAMES,
            lambda name: name_key(name) in LABEL_NAMES,
            lambda name: self.contents[name].repeats and name_key(name) != "id",
        )
        if self.sheet.header_guessed:
            self._check_header(label)
        return label

    def _holds_text(self, name: str) -> bool:
        contents = self.contents[name]
        return contents.is_prose or (name_key(name) in TEXT_NAMES and contents.has_letters)

    def _only(self, free: list[str], part: str, fix: str, *tests: Callable[[str], bool]) -> str:
        """The one column that passes the first test that any passes."""
        for test in tests:
            match [name for name in free if test(name)]:
                case [name]:
                    return name
                case [_, *_] as several:
                    raise InputError(f"{self.sheet.origin}: the {part} could be in {listed(several)}. {fix}")
        raise InputError(f"{self.sheet.origin}: found no {part} column among {listed(self.names, 20)}. {fix}")

    def _check_header(self, label: str) -> None:
        """A title that holds the separator passes for the header, which then passes for a row."""
        first = self.sheet.table[label][0].as_py()
        counts = Counter(map(label_key, self.sheet.table[label].to_pylist()))
        if counts.pop(label_key(first)) == 1 and min(counts.values(), default=1) > 1:
            raise InputError(
                f"{self.sheet.origin}: cannot tell whether the header is the row with {label!r} or the one with "
                f"{first!r}. Name the columns with --text-column and --label-column."
            )
