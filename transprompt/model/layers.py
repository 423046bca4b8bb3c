"""The layers of BERT and its close kin, run over unpadded tokens. The weights stay in `transformers`' modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from transprompt.model.dropout import dropout
from transprompt.model.frozen import Freezer, Transform
from transprompt.model.packing import Packing

BERT_FAMILY = {"bert", "roberta", "xlm-roberta", "camembert", "mpnet"}


class Layer(NamedTuple):
    project: Callable[[torch.Tensor], Sequence[torch.Tensor]]
    """To queries, keys and values."""
    mix: Transform
    mix_norm: Transform
    widen: Transform
    narrow: Transform
    narrow_norm: Transform

    @classmethod
    def live(cls, module: Any) -> Layer:
        """Calls the modules themselves, which is what makes ZeRO-3 gather their weights."""
        projections, mix, mix_norm = _attention_parts(module.attention)

        def project(states: torch.Tensor) -> list[torch.Tensor]:
            if torch.is_autocast_enabled(states.device.type):
                states = states.bfloat16()  # once, for all three
            return [projection(states) for projection in projections]

        return cls(project, mix, mix_norm, module.intermediate, module.output.dense, module.output.LayerNorm)

    @classmethod
    @torch.no_grad()
    def frozen(cls, module: Any, freeze: Freezer, dtype: torch.dtype) -> Layer:
        """For many passes over states of this type, with the weights as they are now."""
        projections, mix, mix_norm = _attention_parts(module.attention)

        def norm(part: nn.LayerNorm) -> Transform:
            weights = {"weight": part.weight.to(dtype), "bias": part.bias.to(dtype)}
            return partial(functional.layer_norm, normalized_shape=part.normalized_shape, eps=part.eps, **weights)

        joint, wide = freeze(projections), freeze([module.intermediate.dense])
        return cls(
            lambda states: joint(states).chunk(3, dim=1),
            freeze([mix]),
            norm(mix_norm),
            lambda states: module.intermediate.intermediate_act_fn(wide(states)),
            freeze([module.output.dense]),
            norm(module.output.LayerNorm),
        )


def run_layers(
    layers: Sequence[Layer],
    states: torch.Tensor,
    packing: Packing,
    wanted: torch.Tensor | None,
    base: Any,
    recompute: bool = False,
    outputs: list[torch.Tensor] | None = None,
) -> torch.Tensor:
    """The last states of the `wanted` tokens, or of all. Every layer's states are added to `outputs`."""
    config = base.config
    drop = partial(dropout, rate=config.hidden_dropout_prob * base.training)

    def run(layer: Layer, states: torch.Tensor) -> torch.Tensor:
        query, key, value = (part.unflatten(1, (config.num_attention_heads, -1)) for part in layer.project(states))
        attended = packing.attend(query, key, value, config.attention_probs_dropout_prob * base.training).flatten(1)
        if layer is layers[-1] and wanted is not None:
            # After the last attention, no other token can reach these.
            attended, states = attended.index_select(0, wanted), states.index_select(0, wanted)
        states = layer.mix_norm(states + drop(layer.mix(attended)))
        return layer.narrow_norm(states + drop(layer.narrow(layer.widen(states))))

    for layer in layers:
        # The other kind of checkpoint takes ZeRO-3's emptied weights for a change in the model.
        states = checkpoint(partial(run, layer), states, use_reentrant=True) if recompute else run(layer, states)
        if outputs is not None:
            outputs.append(states)
    return states


def _attention_parts(attention: Any) -> tuple[list[nn.Linear], nn.Linear, nn.LayerNorm]:
    if hasattr(attention, "attn"):  # MPNet's names
        return [attention.attn.q, attention.attn.k, attention.attn.v], attention.attn.o, attention.LayerNorm
    own = attention.self
    return [own.query, own.key, own.value], attention.output.dense, attention.output.LayerNorm
