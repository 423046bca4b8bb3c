"""CSV, TSV and plain text, as people save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice

from transprompt.errors import InputError
from transprompt.files.names import USUAL_NAMES, name_key
from transprompt.files.sheet import HEADER_ROWS, SAMPLE_ROWS, Sheet, known_names

MAX_FIELD_CHARACTERS = 10_000_000

Grid = list[tuple[int, list[str]]]


def read_delimited(origin: str, text: str, suffix: str, wanted: Collection[str]) -> Sheet:
    # Excel's hint, which the rows below give as well.
    text = re.sub(r'\A"?sep=."?(?=\r?\n)', "", text)
    with _long_fields(origin):
        separator = _separator(text, suffix, USUAL_NAMES | set(map(name_key, wanted)))
        if separator is None:
            lines = [line.rstrip("\r\n") for line in io.StringIO(text, newline="")]
            grid = [(number, [line]) for number, line in enumerate(lines, 1) if line.strip()]
        else:
            grid = _parse(origin, text, separator)
    return Sheet.of_grid(origin, grid, wanted, typed=False)


def _separator(text: str, suffix: str, known: Collection[str]) -> str | None:
    """The one that brings out a header's names, or else gives rows of one width. None: a text per line."""
    own = "," if suffix == ".csv" else "\t"

    def evidence(separator: str) -> tuple[int, float]:
        rows = [row for _, row in islice(_rows(text, separator), SAMPLE_ROWS)]
        if not rows:
            return 0, 0
        width, count = Counter(map(len, rows)).most_common(1)[0]
        evenness = count / len(rows) if width > 1 else 0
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


def _parse(origin: str, text: str, separator: str) -> Grid:
    """Quotes are markup if they are well formed and swallow no whole rows. Otherwise they are text."""
    plain = list(_rows(text, separator, quoting=csv.QUOTE_NONE))
    if '"' not in text:
        return plain
    widths = [len(row) for _, row in plain]
    below_title = set(widths[next((at for at, width in enumerate(widths) if width > 1), 0) :])
    quoted: Grid = []
    try:
        quoted.extend(_rows(text, separator, strict=True))
    except csv.Error as error:
        if len(below_title) == 1:
            return plain
        line = next((number for number, _ in plain if number > (quoted[-1][0] if quoted else 0)), 1)
        raise InputError(
            f"{origin}: a double quote at or after row {line} is not closed properly ({error}). "
            'Write a quote inside a quoted text as "".'
        ) from None
    swallowed = len(quoted) < len(plain) and len(below_title) == 1 and below_title != {1}
    return plain if swallowed else quoted


def _rows(text: str, separator: str, **dialect: int) -> Iterator[tuple[int, list[str]]]:
    """Rows with the number that a spreadsheet shows."""
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        skipinitialspace=True,
        **dialect,  # type: ignore[arg-type]
    )
    return ((number, row) for number, row in enumerate(reader, 1) if row)


@contextmanager
def _long_fields(origin: str) -> Iterator[None]:
    before = csv.field_size_limit(MAX_FIELD_CHARACTERS)
    try:
        yield
    except csv.Error as error:
        raise InputError(f"Cannot read {origin}: {error}.") from None
    finally:
        csv.field_size_limit(before)
