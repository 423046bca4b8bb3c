"""A task's prompt, and how it is laid around a text's tokens."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from transprompt.config import Options
from transprompt.data.labels import Label
from transprompt.errors import InputError

SLOT_LENGTH = 8
"""Pseudo tokens in each slot: before, between and after the texts. A slot's further words stay as written."""
PSEUDO_TOKENS = 3 * SLOT_LENGTH
PLAIN = PSEUDO_TOKENS
"""The slot number of a token that no prompt encoder corrects."""

_TEXT_FIELD = re.compile(r"\{(text|text_pair)\}")
# No tokeniser averages more characters a token, so the middle of a huge text need not be read.
_CHARACTERS_PER_TOKEN = 32


class Prompt(Options):
    """All that a model knows of one task, weights aside."""

    task: str
    classes: tuple[Label, ...]
    template: str
    label_words: tuple[str, ...] | None
    max_length: int

    @property
    def has_pairs(self) -> bool:
        return "{text_pair}" in self.template

    def render(self, texts: dict[str, str]) -> str:
        """The prompt for one row, with the words that become pseudo tokens in ⟦brackets⟧."""
        fields = texts | {"mask": "[MASK]"}
        parts = re.split(r"\{(text|text_pair|mask)\}", self.template)
        return "".join(
            fields[part] if at % 2 else re.sub(r"\S(.*\S)?", r"⟦\g<0>⟧", part) for at, part in enumerate(parts)
        )


def check_template(template: str, task: str, has_pairs: bool, has_mask: bool) -> None:
    needed = ["{text}"] + ["{text_pair}"] * has_pairs + ["{mask}"] * has_mask
    if sorted(re.findall(r"\{\w*\}", template)) != sorted(needed):
        raise InputError(f"The template of {task!r} needs each of {', '.join(needed)} once: {template!r}")


class Row(NamedTuple):
    ids: list[int]
    slots: list[int]
    anchor: int
    was_cut: bool


class _Piece(NamedTuple):
    ids: list[int]
    slots: list[int]
    anchor: int | None


class Template:
    def __init__(self, prompt: Prompt, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        parts = _TEXT_FIELD.split(prompt.template)
        self.literals, self.fields = parts[::2], parts[1::2]
        opening, closing = self._special_tokens()
        slots = (0, 1, 2) if prompt.has_pairs else (0, 2)
        self.pieces = [
            self._piece(literal, slot, opening if slot == 0 else [], closing if slot == 2 else [])
            for literal, slot in zip(self.literals, slots, strict=True)
        ]
        if prompt.has_pairs and "{mask}" not in prompt.template:
            # A sentence encoder reads each half as a whole text.
            words, joint = self.pieces[1], closing + opening
            self.pieces[1] = _Piece(joint + words.ids, [PLAIN] * len(joint) + words.slots, len(closing))
        self.room = prompt.max_length - sum(len(piece.ids) for piece in self.pieces)
        if self.room < len(self.fields):
            raise InputError(f"The template of {prompt.task!r} leaves no room for text in {prompt.max_length} tokens.")

    def fill(self, columns: dict[str, list[str]]) -> list[Row]:
        tokens = [
            self._tokenise([self._fitted(text, at) for text in columns[field]]) for at, field in enumerate(self.fields)
        ]
        return [self._row(texts) for texts in zip(*tokens, strict=True)]

    def _row(self, texts: Sequence[list[int]]) -> Row:
        kept = _share(self.room, [len(text) for text in texts])
        ids: list[int] = []
        slots: list[int] = []
        anchor = 0
        for at, piece in enumerate(self.pieces):
            if piece.anchor is not None:
                anchor = len(ids) + piece.anchor
            ids += piece.ids
            slots += piece.slots
            if at < len(texts):
                ids += _both_ends(texts[at], kept[at])
                slots += [PLAIN] * kept[at]
        return Row(ids, slots, anchor, sum(kept) < sum(map(len, texts)))

    def _fitted(self, text: str, at: int) -> str:
        """The text as it reads inside the template: "It rains." before "?" loses its full stop."""
        before, after = self.literals[at], self.literals[at + 1]
        text = _both_ends(text.strip(), _CHARACTERS_PER_TOKEN * self.room)
        if after.startswith(("?", ".", ",", "!")):
            text = text.rstrip(".?!,;: ") or text
        if before.rstrip().endswith(",") and re.match(r"(A |[A-Z][a-z])", text):
            text = text[0].lower() + text[1:]
        return " " + text if text and before.endswith(" ") else text

    def _piece(self, literal: str, slot: int, opening: list[int], closing: list[int]) -> _Piece:
        head, mask, tail = literal.partition("{mask}")
        before, after = self._tokenise([head.rstrip(" "), tail.rstrip(" ")])
        ids = before + after
        slots = [slot * SLOT_LENGTH + at if at < SLOT_LENGTH else PLAIN for at in range(len(ids))]
        if mask:
            ids.insert(len(before), self.tokenizer.mask_token_id)
            slots.insert(len(before), PLAIN)
        slots = [PLAIN] * len(opening) + slots + [PLAIN] * len(closing)
        return _Piece(opening + ids + closing, slots, len(opening) + len(before) if mask else None)

    def _special_tokens(self) -> tuple[list[int], list[int]]:
        sample = self.tokenizer("a", return_special_tokens_mask=True)
        ids, special = sample["input_ids"], sample["special_tokens_mask"]
        opening, closing = (len(list(takewhile(bool, flags))) for flags in (special, special[::-1]))
        return ids[:opening], ids[len(ids) - closing :]

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        return plain_tokens(self.tokenizer, texts)


def plain_tokens(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """Token ids, with "<mask>" or "[SEP]" in a text read as ordinary characters."""
    return tokenizer(
        texts,
        add_special_tokens=False,
        split_special_tokens=True,
        return_attention_mask=False,
        return_token_type_ids=False,
        verbose=False,
    )["input_ids"]


def _share(room: int, lengths: list[int]) -> list[int]:
    """How many tokens each text keeps. The longer half of a pair gives way first."""
    if len(lengths) == 1:
        return [min(lengths[0], room)]
    first = min(lengths[0], max(room // 2, room - lengths[1]))
    return [first, min(lengths[1], room - first)]


def _both_ends[Items: (str, list[int])](items: Items, count: int) -> Items:
    if len(items) <= count:
        return items
    return items[: count - count // 2] + items[len(items) - count // 2 :]
