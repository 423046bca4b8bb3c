"""Attention over texts that lie end to end, with no padding."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from torch.nn import functional
from transformers import AttentionInterface

from transprompt.data.batch import Batch
from transprompt.model.dropout import dropout as dropped

PACKED_ATTENTION = "transprompt_packed"

# On an accelerator the number of calls matters most, so texts share one under a block mask.
GROUP_TOKENS_ACCELERATOR = 1024


def has_flash(device: torch.device) -> bool:
    """Flash attention takes texts of any lengths in one call."""
    return (
        device.type == "cuda"
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


class Packing:
    def __init__(self, batch: Batch, longest: int, bias: Callable[[int], torch.Tensor] | None = None) -> None:
        """No text exceeds `longest`. `bias` gives, for so many tokens in a row, what each head adds to its scores."""
        self.batch, self.longest, self.bias = batch, longest, bias
        self.flash = bias is None and has_flash(batch.ids.device)
        self._masks: dict[int | None, list[torch.Tensor]] = {}

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        dropout: float,
        scale: float | None = None,
        window: int | None = None,
    ) -> torch.Tensor:
        """All are (token, head, width). A token sees those of its own text that are nearer than `window`."""
        if self.flash and query.dtype == torch.bfloat16 and query.shape[2] % 8 == 0:
            # The public `varlen_attn` has no dropout.
            reach = {"window_size_left": window - 1, "window_size_right": window - 1} if window else {}
            texts = (self._bounds, self._bounds, self.longest, self.longest)
            return torch.ops.aten._flash_attention_forward(
                query, key, value, *texts, dropout, False, False, scale=scale, **reach
            )[0]
        sizes = [count * tokens for count, tokens in self._groups]
        masks, attended = self._group_masks(window, query.dtype), []
        # On a CPU, torch's own is slower at these lengths, and with dropout it leaves bf16.
        attention: Any = _plain_attention if query.is_cpu else functional.scaled_dot_product_attention
        for shape, mask, *parts in zip(
            self._groups, masks, *(x.split(sizes) for x in (query, key, value)), strict=True
        ):
            queries, keys, values = (part.unflatten(0, shape).transpose(1, 2) for part in parts)
            found = attention(queries, keys, values, mask, dropout, scale=scale or query.shape[2] ** -0.5)
            attended.append(found.transpose(1, 2).flatten(0, 1))
        return torch.cat(attended)

    @cached_property
    def _bounds(self) -> torch.Tensor:
        return self.batch.bounds.int()

    @cached_property
    def _groups(self) -> list[tuple[int, int]]:
        """For each call, its sequences and their tokens. On a CPU a sequence is one text."""
        if self.batch.ids.is_cpu:
            return [(len(list(texts)), length) for length, texts in groupby(self.batch.lengths)]
        sizes: list[int] = []
        for length in self.batch.lengths:
            if sizes and sizes[-1] + length <= GROUP_TOKENS_ACCELERATOR:
                sizes[-1] += length
            else:
                sizes.append(length)
        return [(1, size) for size in sizes]

    def _group_masks(self, window: int | None, dtype: torch.dtype) -> Sequence[torch.Tensor | None]:
        if self.batch.ids.is_cpu and not window and not self.bias:
            return [None] * len(self._groups)
        if window not in self._masks:
            groups = self.batch.texts.split([count * tokens for count, tokens in self._groups])
            firsts = [texts[:tokens] for texts, (_, tokens) in zip(groups, self._groups, strict=True)]
            masks = [texts[:, None] == texts for texts in firsts]
            if window:
                masks = [mask.triu(1 - window).tril(window - 1) for mask in masks]
            if self.bias:
                # The bias depends on distance alone, so one table serves wherever a text starts.
                bias = self.bias(max(map(len, masks))).to(dtype)
                masks = [bias[..., : len(mask), : len(mask)].where(mask, -torch.inf) for mask in masks]
            self._masks[window] = masks
        return self._masks[window]


def _plain_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, dropout: float, scale: float
) -> torch.Tensor:
    scores = query @ key.mT * scale
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else scores.where(mask, -torch.inf)
    return dropped(scores.softmax(-1), dropout) @ value


def _packed_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    packing: Packing,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    query, key, value = (states[0].transpose(0, 1).to(value.dtype) for states in (query, key, value))
    return packing.attend(query, key, value, dropout, scaling, sliding_window)[None], None


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
