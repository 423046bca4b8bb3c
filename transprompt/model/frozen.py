"""Linear layers for inference, with their weights converted once. They give the type that they take."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn
from torch.nn import functional

Transform = Callable[[torch.Tensor], torch.Tensor]
Freezer = Callable[[Sequence[nn.Linear]], Transform]
"""Joins layers that have the same input."""

# Not 127, which bf16's rounding could carry past the range.
_LEVELS = 126
_MIDDLE = 128
_HAS_VNNI = any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


def bf16_linear(parts: Sequence[nn.Linear]) -> Transform:
    weight, bias = _joined(parts)
    return partial(functional.linear, weight=weight.bfloat16(), bias=bias.bfloat16())


class Int8Linear:
    """For a CPU. Every token has a scale of its own, so that no text affects another.

    A few of a transformer's channels are far larger than the rest, and would use up that scale. So each channel is
    first centred and shrunk, as the first input suggests, and the weights make up for it.
    """

    def __init__(self, parts: Sequence[nn.Linear]) -> None:
        self.parts = parts
        self.weights: tuple[torch.Tensor, ...] = ()

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        if not self.weights:
            self._convert(states.float(), states.dtype)
        centred = torch.addcmul(self.shift, states, self.shrink)
        levels, steps = _quantised(centred, centred)
        # The packed weights have a fast kernel for unsigned inputs only.
        unsigned = levels.view(torch.uint8).bitwise_xor_(_MIDDLE)
        products = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, _MIDDLE, *self.weights, None, 1.0, 0, states.dtype, "none", [], ""
        )
        return torch.addcmul(self.bias, products, steps, out=products)

    def _convert(self, sample: torch.Tensor, dtype: torch.dtype) -> None:
        centre = sample.median(0).values
        reach = (sample - centre).abs().amax(0)
        self.shrink = (reach / reach.median()).nan_to_num(1, 1).clamp(min=1).rsqrt().to(dtype)
        self.shift = (-centre * self.shrink).to(dtype)
        weight, bias = _joined(self.parts)
        weight /= self.shrink.float()
        self.bias = (bias - weight @ self.shift.float()).to(dtype)
        # Without VNNI, neighbouring products are added in 16 bits. So the sum of two weights has to be in range too.
        sums = weight[:, :-1:2] + weight[:, 1::2]
        levels, steps = _quantised(weight, weight if _HAS_VNNI else torch.cat([weight, sums], dim=1))
        zeros = torch.zeros(len(steps), dtype=torch.long)
        self.weights = (torch.ops.onednn.qlinear_prepack(levels, None), steps.flatten(), zeros)


def _joined(parts: Sequence[nn.Linear]) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])


def _quantised(rows: torch.Tensor, in_range: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's step fits its line of `in_range` into the levels. This uses `rows` up."""
    # Positive floats sort as their bits do, and integers compare faster.
    bits = in_range.abs().view(torch.int16 if rows.itemsize == 2 else torch.int32)
    steps = bits.amax(1, keepdim=True).view(rows.dtype).clamp_(min=1e-12) / _LEVELS
    return rows.div_(steps).round_().to(torch.int8), steps
