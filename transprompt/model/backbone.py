"""The only module that knows a pretrained model's insides."""

from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from transprompt.data.examples import Batch
from transprompt.data.template import plain_tokens
from transprompt.errors import InputError
from transprompt.model.packing import PACKED_ATTENTION, Packing
from transprompt.model.pretrained import Reading, load_pretrained, quiet

_BERT_LAYERS = {"bert", "roberta", "xlm-roberta", "camembert"}
PACKABLE = _BERT_LAYERS | {"distilbert", "modernbert"}
"""Model types that run without padding. Any other takes the padded path."""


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
        self.packed = network.config.model_type in PACKABLE
        base = network.base_model
        if self.packed:
            network.set_attn_implementation(PACKED_ATTENTION)
        if self.has_mask and network.config.model_type in _BERT_LAYERS:
            # After the last attention, no other token can reach the mask.
            base.encoder.layer[-1].attention.output.register_forward_pre_hook(_narrow_early)
        base.register_forward_hook(_narrow_output)
        network.requires_grad_(False)
        base.requires_grad_(True)
        network.get_input_embeddings().requires_grad_(False)
        if getattr(base, "pooler", None):
            base.pooler.requires_grad_(False)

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

    def forward(self, batch: Batch, corrections: torch.Tensor, bf16: bool) -> States:
        inputs = self.network.get_input_embeddings()(batch.ids) + corrections
        if self.has_mask:
            packing = Packing(batch.lengths, inputs.device)
            return self._run(inputs, packing, packing.starts + inputs.new_tensor(batch.anchors, dtype=torch.long), bf16)

        # A sentence encoder reads the halves of a pair apart. How far they differ is the pair's vector.
        parts = [[at, length - at] if at else [length] for length, at in zip(batch.lengths, batch.anchors, strict=True)]
        packing = Packing([length for row in parts for length in row], inputs.device)
        if self.reading == "first":
            pooled = self._run(inputs, packing, packing.starts, bf16).embeddings
        else:
            states = self._run(inputs, packing, torch.arange(len(inputs), device=inputs.device), bf16).embeddings
            pooled = torch.stack([text.mean(0) for text in states.split(packing.lengths)])
        texts = functional.normalize(pooled).split([len(row) for row in parts])
        vectors = torch.stack([row[0] if len(row) == 1 else (row[0] - row[1]).abs() for row in texts])
        return States(vectors, vectors)

    def _run(self, inputs: torch.Tensor, packing: Packing, tokens: torch.Tensor, bf16: bool) -> States:
        """The states of these tokens, counted through the texts laid end to end."""
        arguments: dict[str, Any]
        if self.packed:
            positions = packing.positions + self.first_position
            arguments = {"inputs_embeds": inputs[None], "position_ids": positions[None], "packing": packing}
            wanted = _Wanted(torch.zeros_like(tokens), tokens)
        else:
            padded, mask = (
                pad_sequence(list(flat.split(packing.lengths)), batch_first=True)
                for flat in (inputs, torch.ones_like(packing.rows))
            )
            arguments = {"inputs_embeds": padded, "attention_mask": mask}
            wanted = _Wanted(packing.rows[tokens], packing.positions[tokens])
        context = copy_context()
        context.run(_wanted.set, wanted)
        # Autocast starts here, since DeepSpeed turns off any that surrounds its engine.
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=bf16):
            word_features = context.run(self.network, **arguments)[0][0]
        assert wanted.states is not None
        return States(wanted.states.float(), word_features.float())


@dataclass
class _Wanted:
    """The positions that one forward pass is after, and their last hidden states."""

    rows: torch.Tensor
    columns: torch.Tensor
    narrowed: bool = False
    states: torch.Tensor | None = None

    def pick(self, states: torch.Tensor) -> torch.Tensor:
        return states[self.rows, self.columns][None]


# Hooks get no arguments of ours, and an attribute would not be safe between threads.
_wanted: ContextVar[_Wanted] = ContextVar("wanted")


def _narrow_early(module: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    wanted = _wanted.get()
    wanted.narrowed = True
    return tuple(map(wanted.pick, inputs))


def _narrow_output(module: nn.Module, inputs: Any, output: Any) -> Any:
    wanted = _wanted.get()
    if not wanted.narrowed:
        output.last_hidden_state = wanted.pick(output.last_hidden_state)
    wanted.states = output.last_hidden_state[0]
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
