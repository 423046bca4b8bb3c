"""Opening a file, as bytes or as lines, as often as its reader needs."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO

import chardet

from transprompt.errors import InputError
from transprompt.progress import note
from transprompt.storage import locate

MAX_WHOLE_BYTES = 2 * 2**30
"""For what has to be held at once: a JSON document or a workbook."""
MAX_LINE_CHARACTERS = 100_000_000

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_ENCODINGS += ["cp1252", "cp1251", "gb18030", "cp932", "cp949"]
_BLOCK_BYTES, _SAMPLE_BLOCKS = 2**16, 64


def open_bytes(path: str) -> IO[bytes]:
    files, name = locate(path)
    return files.open(name, "rb", compression="gzip" if path.lower().endswith(".gz") else None)


def read_whole(path: str) -> bytes:
    data = bytearray()
    with open_bytes(path) as file:
        while part := file.read(2**24):
            data += part
            check_whole_size(path, len(data))
    return bytes(data)


def check_whole_size(path: str, size: int) -> None:
    if size > MAX_WHOLE_BYTES:
        raise InputError(f"{path} holds more than {MAX_WHOLE_BYTES // 2**30} GiB. Use CSV, JSON Lines or Parquet.")


class Text:
    """Iterating gives the lines, with their ends."""

    def __init__(self, path: str) -> None:
        with open_bytes(path) as file:
            # Plain ASCII says nothing about the encoding, and a file's first accent may come late.
            blocks = enumerate(iter(partial(file.read, _BLOCK_BYTES), b""))
            sample = b"".join(islice((block for at, block in blocks if not (at and block.isascii())), _SAMPLE_BLOCKS))
        most = (_SAMPLE_BLOCKS - 1) * _BLOCK_BYTES
        encoding = chardet.detect(sample, max_bytes=most, include_encodings=_ENCODINGS)["encoding"]
        if encoding is None:
            raise InputError(f"{path} is not text. If it is a workbook, its name must end in .xlsx.")
        if not (sample.isascii() or encoding.lower().startswith("utf")):
            note(f"{path}: read as {encoding}. If that is wrong, save it as UTF-8.")
        self.path, self.encoding = path, encoding

    def __iter__(self) -> Iterator[str]:
        with io.TextIOWrapper(open_bytes(self.path), self.encoding, newline="") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(f"{self.path}: line {number} has {MAX_LINE_CHARACTERS:,} characters or more.")
                yield line.lstrip("\ufeff") if number == 1 else line

    def whole(self) -> str:
        return read_whole(self.path).decode(self.encoding).lstrip("\ufeff")
