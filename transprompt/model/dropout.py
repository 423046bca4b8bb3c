"""Dropout that is cheap on a CPU."""

import torch
from torch.nn import functional


def dropout(states: torch.Tensor, rate: float) -> torch.Tensor:
    """torch draws a number for each element. Here one draw serves eight, so the rate is rounded to 1/256."""
    if not states.is_cpu or not 0 < rate < 0.99:
        return functional.dropout(states, rate)
    draws = torch.empty(-(-states.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    dropped = round(256 * rate)
    kept = draws.view(torch.uint8)[: states.numel()].view(states.shape) >= dropped
    return states * kept.view(torch.uint8).to(states.dtype).mul_(256 / (256 - dropped))
