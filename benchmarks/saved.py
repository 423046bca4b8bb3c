"""Results that are saved as they come, so that a second run does only what is missing."""

import json
from collections.abc import Callable
from pathlib import Path


def saved_or_measured(file: Path, key: dict, measure: Callable[[], dict]) -> dict:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    for row in map(json.loads, file.read_text().splitlines()):
        if key.items() <= row.items():
            return row
    row = key | measure()
    with file.open("a") as lines:
        print(json.dumps(row), file=lines)
    return row
