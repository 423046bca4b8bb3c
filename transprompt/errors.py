"""The error that users can act on, and helpers for wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The data, the settings or the machine cannot do the job. The message is one line that names the cause."""


def listed(items: Iterable[object], limit: int = 8) -> str:
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def suggestion(typed: str, known: Iterable[str]) -> str:
    close = get_close_matches(typed, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
