"""CSV, TSV and plain text, as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, count, islice

from transprompt.errors import InputError
from transprompt.files.names import USUAL_NAMES, name_key
from transprompt.files.sheet import HEADER_ROWS, SAMPLE_ROWS, NumberedRow, Sheet, known_names
from transprompt.files.text import Text

MAX_FIELD_CHARACTERS = 10_000_000


def read_delimited(text: Text, suffix: str, wanted: Collection[str]) -> Iterator[Sheet]:
    separator = _separator(text, suffix, USUAL_NAMES | set(map(name_key, wanted)))
    grid = partial(_lines, text) if separator is None else partial(_rows, text, separator, **_dialect(text, separator))
    return Sheet.chunks_of_grid(text.path, grid, wanted)


def _separator(text: Text, suffix: str, known: Collection[str]) -> str | None:
    """The one that brings out a header's names, or else gives rows of one width. None: a text per line."""
    own = "," if suffix == ".csv" else "\t"

    def evidence(separator: str) -> tuple[int, float]:
        rows = [row for _, row in islice(_rows(text, separator), SAMPLE_ROWS)]
        if not rows:
            return 0, 0
        width, even_rows = Counter(map(len, rows)).most_common(1)[0]
        evenness = even_rows / len(rows) if width > 1 else 0
        # A lone name is the header of one column, not a reason to split the texts below it.
        headers = [row for at, row in enumerate(rows[:HEADER_ROWS]) if len(row) > 1 or (at == 0 and separator == own)]
        names = max((known_names(row, known) for row in headers), default=0)
        if separator != own and names < 2 and evenness < 0.9 and not (names and evenness > 0.5):
            return 0, 0
        return names, evenness

    found = {separator: evidence(separator) for separator in dict.fromkeys([own, "\t", ";", ",", "|"])}
    best = max(found, key=found.__getitem__)
    names, evenness = found[best]
    if suffix == ".txt" and not (evenness and (names or best == "\t")):
        return None
    return best


def _dialect(text: Text, separator: str) -> dict[str, int]:
    """Quotes are markup if they are well formed and swallow no whole rows. Otherwise they are text."""
    plain: dict[str, int] = {"quoting": csv.QUOTE_NONE}
    if not any('"' in line for line in text):
        return plain
    plain_rows = 0
    below_title: set[int] = set()
    for _, row in _rows(text, separator, **plain):
        plain_rows += 1
        if below_title or len(row) > 1:
            below_title.add(len(row))
    quoted_rows = last = 0
    try:
        for last, _ in _rows(text, separator, strict=True):  # noqa: B007
            quoted_rows += 1
    except csv.Error as error:
        if len(below_title) <= 1:
            return plain
        line = next((number for number, _ in _rows(text, separator, **plain) if number > last), 1)
        raise InputError(
            f"{text.path}: a double quote at or after row {line} is not closed properly ({error}). "
            'Write a quote inside a quoted text as "".'
        ) from None
    return plain if quoted_rows < plain_rows and len(below_title) == 1 else {"strict": True}


def _rows(text: Text, separator: str, **dialect: int) -> Iterator[NumberedRow]:
    """Rows with the number that a spreadsheet shows."""
    reader = csv.reader(_without_hint(text), delimiter=separator, skipinitialspace=True, **dialect)  # type: ignore[arg-type]
    for number in count(1):
        # The limit is the whole process's, so it is raised for one row at a time.
        usual_limit = csv.field_size_limit(MAX_FIELD_CHARACTERS)
        try:
            row = next(reader, None)
        finally:
            csv.field_size_limit(usual_limit)
        if row is None:
            return
        if row:
            yield number, row


def _lines(text: Text) -> Iterator[NumberedRow]:
    return ((number, [line.rstrip("\r\n")]) for number, line in enumerate(_without_hint(text), 1) if line.strip())


def _without_hint(text: Text) -> Iterator[str]:
    """Excel may name the separator in a first line, which the rows below give as well."""
    lines = iter(text)
    return chain([re.sub(r'\A"?sep=."?(?=\r?\n)', "", next(lines, ""))], lines)
