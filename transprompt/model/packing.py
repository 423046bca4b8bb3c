"""Attention over texts that lie end to end in one row, with no padding."""

from typing import Any

import torch
from torch.nn import functional
from transformers import AttentionInterface

PACKED_ATTENTION = "transprompt_packed"

# Short texts share one attention call under a block mask. Masked pairs still cost work, so groups
# are small on a CPU; on an accelerator the number of calls matters more.
_GROUP_TOKENS_CPU = 96
_GROUP_TOKENS_ACCELERATOR = 2048


class Packing:
    def __init__(self, lengths: list[int], device: torch.device) -> None:
        self.lengths = lengths
        sizes = torch.tensor(lengths)
        rows = torch.repeat_interleave(sizes)
        starts = sizes.cumsum(0) - sizes
        self.rows, self.starts = rows.to(device), starts.to(device)
        self.positions = (torch.arange(len(rows)) - starts[rows]).to(device)
        self.groups = _groups(lengths, _GROUP_TOKENS_CPU if device.type == "cpu" else _GROUP_TOKENS_ACCELERATOR)
        self._masks: dict[int | None, list[torch.Tensor]] = {}

    def masks(self, window: int | None) -> list[torch.Tensor]:
        """For each group, which tokens may see which: those of one text, nearer than `window`."""
        if window not in self._masks:
            masks = [rows[:, None] == rows for rows in self.rows.split(self.groups)]
            if window:
                masks = [mask.triu(1 - window).tril(window - 1) for mask in masks]
            self._masks[window] = masks
        return self._masks[window]


def _groups(lengths: list[int], limit: int) -> list[int]:
    groups: list[int] = []
    for length in lengths:
        if groups and groups[-1] + length <= limit:
            groups[-1] += length
        else:
            groups.append(length)
    return groups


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
    queries, keys, values = (states.split(packing.groups, dim=2) for states in (query, key, value))
    attended = [
        functional.scaled_dot_product_attention(*group, dropout_p=dropout, scale=scaling).transpose(1, 2)
        for group in zip(queries, keys, values, packing.masks(sliding_window), strict=True)
    ]
    return torch.cat(attended, dim=1), None


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
