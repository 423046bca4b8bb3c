"""Hugging Face data sets, from the hub or saved in a folder."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from transprompt.errors import InputError, first_line
from transprompt.files.sheet import Sheet


def read_named(source: str) -> dict[str, Sheet]:
    """`source` is "owner/name" or "owner/name:configuration"."""
    import datasets

    name, _, configuration = source.partition(":")
    try:
        return sheets_of(source, datasets.load_dataset(name, configuration or None))
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{source} is no file or folder here, and the Hugging Face hub did not give it: {first_line(error)}"
        ) from error


def read_saved(folder: str) -> dict[str, Sheet]:
    import datasets

    return sheets_of(folder, datasets.load_from_disk(folder))


def _sheet_of(origin: str, dataset: Any) -> Sheet:
    """Class numbers become their names, and -1, the hub's mark for no label, a blank."""
    table = dataset.with_format("arrow")[:]
    for at, name in enumerate(table.column_names):
        if names := getattr(dataset.features[name], "names", None):
            labels = [None if code is None or code < 0 else names[code] for code in table[name].to_pylist()]
            table = table.set_column(at, name, pa.array(labels, pa.string()))
    return Sheet(origin, table, range(1, len(table) + 1))


def sheets_of(origin: str, data: Any) -> dict[str, Sheet]:
    splits = data if isinstance(data, Mapping) else {"train": data}
    return {str(split): _sheet_of(f"{origin} ({split})", dataset) for split, dataset in splits.items()}
