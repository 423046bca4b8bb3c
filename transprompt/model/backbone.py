"""A pretrained model, from a batch's tokens to a state for each row."""

from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from transprompt.data.batch import Batch
from transprompt.data.template import plain_tokens
from transprompt.errors import InputError
from transprompt.model.frozen import Freezer
from transprompt.model.layers import BERT_FAMILY, Layer, run_layers
from transprompt.model.packing import GROUP_TOKENS_ACCELERATOR, PACKED_ATTENTION, Packing, has_flash
from transprompt.model.pretrained import Reading, load_pretrained, quiet

# Outside the BERT family, these run without padding through their own code. Any other model is padded.
_PACKED_BY_INTERFACE = {"distilbert", "modernbert"}


class States(NamedTuple):
    embeddings: torch.Tensor
    """E(x): the last layer's state at the mask, or a sentence encoder's vector."""
    word_features: torch.Tensor
    """The same after the language-model head's transform, ready to meet a word's output vector."""


class Backbone(nn.Module):
    def __init__(self, network: Any, tokenizer: Any, reading: Reading) -> None:
        super().__init__()
        if reading == "words" and not _skip_vocabulary(network.eval(), tokenizer):
            network, reading = network.base_model, "mask"
        self.network, self.tokenizer, self.reading = network.eval(), tokenizer, reading
        self.has_word_vectors, self.has_mask = reading == "words", reading in ("words", "mask")
        self.recomputes = False
        self.kind: str = network.config.model_type
        base = network.base_model
        if self.kind in _PACKED_BY_INTERFACE:
            network.set_attn_implementation(PACKED_ATTENTION)
        base.register_forward_hook(_narrow_output)
        network.requires_grad_(False)
        base.requires_grad_(True)
        network.get_input_embeddings().requires_grad_(False)
        if getattr(base, "pooler", None):
            base.pooler.requires_grad_(False)
        if self.kind == "mpnet":
            # Fused attention gives no gradient for its bias.
            base.encoder.relative_attention_bias.requires_grad_(False)

        # Sizes are noted now, because ZeRO-3 empties the weights outside `forward`.
        self.input_width: int = network.get_input_embeddings().weight.shape[1]
        self.width: int = network.config.hidden_size
        self.word_width: int = network.get_output_embeddings().in_features if self.has_word_vectors else 0
        padding = getattr(getattr(base, "embeddings", None), "padding_idx", None)
        self.first_position: int = 0 if padding is None else padding + 1
        positions = getattr(network.config, "max_position_embeddings", tokenizer.model_max_length)
        self.max_length: int = min(positions - self.first_position, tokenizer.model_max_length)

    @classmethod
    def load(cls, name: str, reading: Reading | None = None) -> "Backbone":
        return cls(*load_pretrained(name, reading))

    def save(self, folder: Path) -> None:
        with quiet():
            self.network.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)

    def word_vector(self, word: str) -> tuple[torch.Tensor, torch.Tensor]:
        """The language-model head's weights and bias for a word, averaged over its tokens."""
        [ids] = plain_tokens(self.tokenizer, [" " + word.strip()])
        if not ids:
            raise InputError(f"The label word {word!r} has no tokens.")
        vocabulary = self.network.get_output_embeddings()
        weights = vocabulary.weight[ids].mean(0)
        return weights, weights.new_zeros(()) if vocabulary.bias is None else vocabulary.bias[ids].mean()

    def freeze(self, share: float) -> None:
        """Keeps the matrices of the lowest layers as they are. Their biases and norms still learn."""
        depth, base = self.network.config.num_hidden_layers, self.network.base_model
        stacks = (part for part in base.modules() if isinstance(part, nn.ModuleList) and len(part) == depth)
        for at, layer in enumerate(next(stacks, nn.ModuleList())):
            for linear in (part for part in layer.modules() if isinstance(part, nn.Linear)):
                if at < int(share * depth):
                    linear.weight.requires_grad_(False)
                elif not linear.weight.requires_grad:
                    # Copies of a model share their frozen weights.
                    linear.weight = nn.Parameter(linear.weight.detach().clone())

    def recompute(self, wanted: bool) -> None:
        """Whether training keeps each layer's input alone, and computes the rest again in the backward pass."""
        self.recomputes = wanted
        if not wanted or self.kind in BERT_FAMILY:
            return
        if not self.network.supports_gradient_checkpointing:
            raise InputError(f"Models of type {self.kind} have no activation checkpointing. Try accumulation.")
        self.network.activation_checkpointing_enable({"use_reentrant": True})
        for module in self.network.modules():
            if getattr(module, "gradient_checkpointing", False):
                module.training = True  # without which it is ignored; dropout is in other modules

    def frozen_layers(self, freeze: Freezer, bf16: bool) -> list[Layer] | None:
        """For `forward`, while the weights do not change."""
        if self.kind not in BERT_FAMILY:
            return None
        dtype = torch.bfloat16 if bf16 else torch.float32
        return [Layer.frozen(layer, freeze, dtype) for layer in self.network.base_model.encoder.layer]

    def is_replayable(self, tokens: int, device: torch.device, bf16: bool) -> bool:
        """Whether a pass over so many tokens runs the same kernels, whatever the lengths of the texts."""
        flash = bf16 and has_flash(device) and self.kind != "mpnet" and self._head_width % 8 == 0
        return self.kind in BERT_FAMILY and (flash or tokens <= GROUP_TOKENS_ACCELERATOR)

    @property
    def _head_width(self) -> int:
        return self.width // self.network.config.num_attention_heads

    def forward(
        self,
        batch: Batch,
        corrections: torch.Tensor,
        bf16: bool,
        frozen: list[Layer] | None = None,
        outputs: list[torch.Tensor] | None = None,
    ) -> States:
        """A model of the BERT family adds every layer's states to `outputs`."""
        inputs = self.network.get_input_embeddings()(batch.ids) + corrections
        tokens = batch.masks if self.has_mask else None if self.reading == "mean" else batch.bounds[:-1]
        # Autocast starts here, since DeepSpeed turns off any that surrounds its engine.
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=bf16, cache_enabled=False):
            if self.kind in BERT_FAMILY:
                found = self._run_layers(inputs, batch, tokens, frozen, outputs)
            else:
                found = self._run_network(inputs, batch, tokens)
        states, word_features = (part.float() for part in found)
        if self.has_mask or self.reading == "plain":
            return States(states, word_features)

        if self.reading == "mean":
            # A sum will do, as only the direction counts.
            states = batch.membership @ states
        first, last = (functional.normalize(states).index_select(0, at) for at in (batch.first_texts, batch.last_texts))
        # A sentence encoder reads the halves of a pair apart. How far they differ is the pair's vector.
        vectors = first.where((batch.first_texts == batch.last_texts)[:, None], (first - last).abs())
        return States(vectors, vectors)

    def _run_layers(
        self,
        inputs: torch.Tensor,
        batch: Batch,
        tokens: torch.Tensor | None,
        frozen: list[Layer] | None,
        outputs: list[torch.Tensor] | None,
    ) -> States:
        base = self.network.base_model
        positions = batch.positions + self.first_position
        [states] = base.embeddings(inputs_embeds=inputs[None], position_ids=positions[None])
        packing = self._packing(batch)
        if frozen:
            states = states.bfloat16() if torch.is_autocast_enabled(inputs.device.type) else states
            with torch.autocast(inputs.device.type, enabled=False):
                states = run_layers(frozen, states, packing, tokens, base).float()
        else:
            layers = [Layer.live(layer) for layer in base.encoder.layer]
            recompute = self.recomputes and torch.is_grad_enabled()
            states = run_layers(layers, states, packing, tokens if outputs is None else None, base, recompute, outputs)
            states = states if outputs is None else states[tokens]
        if not self.has_word_vectors:
            return States(states, states)
        [head] = (part for part in self.network.children() if part is not base)
        return States(states, head(states))

    def _packing(self, batch: Batch) -> Packing:
        def relative_bias(tokens: int) -> torch.Tensor:
            return self.network.base_model.encoder.compute_position_bias(batch.ids.new_empty(1, tokens))

        # A recorded step keeps this number, so it has to hold for every batch of the size.
        recording = batch.ids.is_cuda and torch.cuda.is_current_stream_capturing()
        longest = min(len(batch.ids), self.max_length) if recording else max(batch.lengths)
        return Packing(batch, longest, relative_bias if self.kind == "mpnet" else None)

    def _run_network(self, inputs: torch.Tensor, batch: Batch, tokens: torch.Tensor | None) -> States:
        if tokens is None:
            tokens = torch.arange(len(inputs), device=inputs.device)
        arguments: dict[str, Any]
        if self.kind in _PACKED_BY_INTERFACE:
            positions = batch.positions + self.first_position
            arguments = {"inputs_embeds": inputs[None], "position_ids": positions[None]}
            arguments["packing"] = self._packing(batch)
            wanted = _Wanted(torch.zeros_like(tokens), tokens)
        else:
            padded, mask = (
                pad_sequence(list(flat.split(batch.lengths)), batch_first=True)
                for flat in (inputs, torch.ones_like(batch.ids))
            )
            arguments = {"inputs_embeds": padded, "attention_mask": mask}
            wanted = _Wanted(batch.texts[tokens], batch.positions[tokens])
        context = copy_context()
        context.run(_wanted.set, wanted)
        word_features = context.run(self.network, **arguments)[0][0]
        assert wanted.states is not None
        return States(wanted.states, word_features)


@dataclass
class _Wanted:
    """The positions that one forward pass is after, and their last hidden states."""

    rows: torch.Tensor
    columns: torch.Tensor
    states: torch.Tensor | None = None


# Hooks get no arguments of ours, and an attribute would not be safe between threads.
_wanted: ContextVar[_Wanted] = ContextVar("wanted")


def _narrow_output(module: nn.Module, inputs: Any, output: Any) -> Any:
    """Spares the language-model head all the other positions."""
    wanted = _wanted.get()
    wanted.states = output.last_hidden_state[wanted.rows, wanted.columns]
    output.last_hidden_state = wanted.states[None]
    return output


class _SkippedVocabulary(nn.Linear):
    """Keeps every word's output vector, and computes the logit of none."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return input


@torch.no_grad()
def _skip_vocabulary(network: Any, tokenizer: Any) -> bool:
    """Takes the last projection out of the language-model head, if the head ends in a plain one."""
    vocabulary = network.get_output_embeddings()
    if not isinstance(vocabulary, nn.Linear):
        return False
    outputs: list[torch.Tensor] = []
    with vocabulary.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        logits = network(input_ids=torch.tensor([tokenizer("a")["input_ids"]])).logits
    if not any(output is logits for output in outputs):
        return False
    skipped = _SkippedVocabulary(vocabulary.in_features, vocabulary.out_features, device="meta")
    skipped.weight, skipped.bias = vocabulary.weight, vocabulary.bias
    network.set_submodule(next(name for name, part in network.named_modules() if part is vocabulary), skipped)
    return True
