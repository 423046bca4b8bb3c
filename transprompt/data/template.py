"""A task's prompt, and how it is laid around a text's tokens."""

import re
from itertools import chain, takewhile
from typing import Any, NamedTuple

import numpy as np

from transprompt.config import Options
from transprompt.data.labels import Label
from transprompt.errors import InputError

SLOT_LENGTH = 8
"""Pseudo tokens in each slot: before, between and after the texts. A slot's further words stay as written."""
PSEUDO_TOKENS = 3 * SLOT_LENGTH
PLAIN = PSEUDO_TOKENS
"""The slot number of a token that no prompt encoder corrects."""

_CAPITALISED = re.compile(r"A |[A-Z][a-z]")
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
    joined: bool = False
    """With no mask, whether the halves of a pair are still read together."""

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


class Filled(NamedTuple):
    """Rows in their template. `ids` and `slots` have an entry per token, the other arrays one per row."""

    ids: np.ndarray
    slots: np.ndarray
    lengths: np.ndarray
    masks: np.ndarray
    splits: np.ndarray
    """Where a pair's second text starts, if the two are read apart; else 0."""
    cut_rows: int


class _Piece(NamedTuple):
    ids: list[int]
    slots: list[int]
    anchor: int | None


class Template:
    def __init__(self, prompt: Prompt, tokenizer: Any) -> None:
        self.tokenizer, self.has_mask = tokenizer, "{mask}" in prompt.template
        parts = _TEXT_FIELD.split(prompt.template)
        self.literals, self.fields = parts[::2], parts[1::2]
        opening, closing = self._special_tokens()
        slots = (0, 1, 2) if prompt.has_pairs else (0, 2)
        self.pieces = [
            self._piece(literal, slot, opening if slot == 0 else [], closing if slot == 2 else [])
            for literal, slot in zip(self.literals, slots, strict=True)
        ]
        if prompt.has_pairs and not self.has_mask:
            # A sentence encoder reads each half as a whole text.
            joint, split = (self._separator(), None) if prompt.joined else (closing + opening, len(closing))
            words = self.pieces[1]
            self.pieces[1] = _Piece(joint + words.ids, [PLAIN] * len(joint) + words.slots, split)
        self.room = prompt.max_length - sum(len(piece.ids) for piece in self.pieces)
        if self.room < len(self.fields):
            raise InputError(f"The template of {prompt.task!r} leaves no room for text in {prompt.max_length} tokens.")

    def fill(self, columns: dict[str, list[str]]) -> Filled:
        texts = [self._tokenise(self._fitted(columns.get(field, []), at)) for at, field in enumerate(self.fields)]
        sizes = np.array([[len(ids) for ids in column] for column in texts], np.int64)
        kept = _share(self.room, sizes)
        # Each row is a few runs out of one pool: the template's pieces, and both ends of each text.
        words = [piece.ids for piece in self.pieces]
        pool = np.fromiter(chain.from_iterable(chain(words, *texts)), np.int32)
        pool_slots = np.full(len(pool), PLAIN, np.int8)
        piece_starts = np.cumsum([0, *map(len, words)])
        pool_slots[: piece_starts[-1]] = [slot for piece in self.pieces for slot in piece.slots]
        text_ends = piece_starts[-1] + sizes.cumsum().reshape(sizes.shape)
        runs: list[tuple[Any, Any]] = []
        anchors = np.zeros(sizes.shape[1], np.int64)
        for at, piece in enumerate(self.pieces):
            if piece.anchor is not None:
                anchors += piece_starts[at] + kept[:at].sum(0) + piece.anchor
            runs.append((piece_starts[at], len(piece.ids)))
            if at < len(texts):
                tail = kept[at] // 2
                runs += [(text_ends[at] - sizes[at], kept[at] - tail), (text_ends[at] - tail, tail)]
        starts, lengths = (np.stack(np.broadcast_arrays(*column), axis=1) for column in zip(*runs, strict=True))
        places, none = spans(starts.ravel(), lengths.ravel()), np.zeros_like(anchors)
        masks, splits = (anchors, none) if self.has_mask else (none, anchors)
        return Filled(pool[places], pool_slots[places], lengths.sum(1), masks, splits, int((kept < sizes).any(0).sum()))

    def _fitted(self, texts: list[str], at: int) -> list[str]:
        """The texts as they read inside the template: "It rains." before "?" loses its full stop."""
        before, after = self.literals[at], self.literals[at + 1]
        half = _CHARACTERS_PER_TOKEN * self.room // 2
        texts = [text if len(text) <= 2 * half else text[:half] + text[-half:] for text in map(str.strip, texts)]
        if after.startswith(("?", ".", ",", "!")):
            texts = [text.rstrip(".?!,;: ") or text for text in texts]
        if before.rstrip().endswith(","):
            texts = [text[0].lower() + text[1:] if _CAPITALISED.match(text) else text for text in texts]
        return [text and " " + text for text in texts] if before.endswith(" ") else texts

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
        sample = self.tokenizer("a", return_special_tokens_mask=True, split_special_tokens=True)
        ids, special = sample["input_ids"], sample["special_tokens_mask"]
        opening, closing = (len(list(takewhile(bool, flags))) for flags in (special, special[::-1]))
        return ids[:opening], ids[len(ids) - closing :]

    def _separator(self) -> list[int]:
        opening, closing = self._special_tokens()
        [letter] = self._tokenise(["a"])
        return self.tokenizer("a", "a")["input_ids"][len(opening + letter) : -len(letter + closing)]

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        return plain_tokens(self.tokenizer, texts)


def plain_tokens(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """Token ids, with "<mask>" or "[SEP]" in a text read as ordinary characters."""
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    if not tokenizer.is_fast:
        return tokenizer(texts, **options)["input_ids"]
    # The wrapper costs more than the tokenising. One empty call has it set up its backend.
    tokenizer("", **options)
    return [encoding.ids for encoding in tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """range(start, start + length) for each pair, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def _share(room: int, sizes: np.ndarray) -> np.ndarray:
    """How many tokens each text keeps, by field and row. The longer half of a pair gives way first."""
    if len(sizes) == 1:
        return sizes.clip(max=room)
    first = np.minimum(sizes[0], np.maximum(room // 2, room - sizes[1]))
    return np.stack([first, np.minimum(sizes[1], room - first)])
