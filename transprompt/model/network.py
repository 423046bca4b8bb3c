"""The whole model: one backbone, the universal prompt encoder, and an encoder and a head per task."""

from __future__ import annotations

import copy
from typing import NamedTuple, Self

import torch
from torch import nn
from torch.nn import functional

from transprompt.config import Hardware
from transprompt.data.batch import Batch
from transprompt.data.template import Prompt
from transprompt.hardware import choose_device, predicts_in_int8, uses_bf16
from transprompt.model.backbone import Backbone, States
from transprompt.model.confusion import TaskConfusion
from transprompt.model.heads import FittedHead, WordHead
from transprompt.model.prompt_encoder import NoCorrection, PromptEncoder, run_together
from transprompt.systems import SYSTEMS, SystemName

# The logit of a class that a row's task lacks. Minus infinity would make the entropy NaN.
_NO_SUCH_CLASS = -1e9
CURVE = "curve/"
"""Starts the name of a tensor that has a figure for each epoch."""


class Output(NamedTuple):
    logits: torch.Tensor
    embeddings: torch.Tensor
    penalties: torch.Tensor | float = 0.0
    """What a baseline adds to each row's loss."""


class PromptModel(nn.Module):
    def __init__(
        self, backbone: Backbone, model_name: str, prompt_width: int, system: SystemName = "transprompt"
    ) -> None:
        super().__init__()
        self.backbone, self.model_name, self.prompt_width = backbone, model_name, prompt_width
        self.system_name, self.system = system, SYSTEMS[system]
        self.universal = self.new_encoder() if self.system.prompts == "shared" else NoCorrection(backbone.input_width)
        self.confusion: TaskConfusion | None = None
        self.curves: dict[str, torch.Tensor] = {}
        self.prompts: list[Prompt] = []
        self.encoders = nn.ModuleList()
        self.heads = nn.ModuleList()
        self.device, self.bf16, self.int8 = torch.device("cpu"), False, False

    def place(self, hardware: Hardware) -> Self:
        self.device = choose_device(hardware.device)
        self.bf16 = uses_bf16(hardware.precision, self.device)
        self.int8 = predicts_in_int8(hardware.precision, self.device)
        return self.to(self.device)

    def new_encoder(self) -> nn.Module:
        width = self.backbone.input_width
        return PromptEncoder(self.prompt_width, width) if self.system.learns_prompts else NoCorrection(width)

    def add_task(self, prompt: Prompt, encoder: nn.Module) -> None:
        head: nn.Module
        if prompt.label_words:
            head = WordHead(len(prompt.classes), self.backbone.word_width)
        else:
            head = FittedHead(len(prompt.classes), self.backbone.width)
        self.prompts.append(prompt)
        self.encoders.append(encoder.to(self.device))
        self.heads.append(head.to(self.device))

    def copy(self) -> PromptModel:
        """The backbone's frozen weights and the tokeniser are shared."""
        frozen = [weight for weight in self.backbone.parameters() if not weight.requires_grad]
        return copy.deepcopy(self, {id(part): part for part in (*frozen, self.backbone.tokenizer)})

    def keep_tasks(self, tasks: list[int]) -> Self:
        self.confusion = None
        self.prompts = [self.prompts[task] for task in tasks]
        self.encoders = nn.ModuleList(self.encoders[task] for task in tasks)
        self.heads = nn.ModuleList(self.heads[task] for task in tasks)
        return self

    def trainable_weights(self) -> dict[str, torch.Tensor]:
        weights = self.named_parameters()
        return {name: weight.detach().to("cpu", copy=True) for name, weight in weights if weight.requires_grad}

    def forward(self, batch: Batch) -> Output:
        layers: list[torch.Tensor] | None = [] if self.confusion else None
        states = self.backbone(batch, functional.embedding(batch.slots, self.corrections()), self.bf16, None, layers)
        output = Output(self.logits(states, batch.tasks), states.embeddings)
        if not (self.confusion and layers):
            return output
        every_third = torch.stack(layers[::-3]).float()
        means = functional.normalize(batch.membership, p=1) @ every_third
        return output._replace(penalties=self.confusion(means, batch.tasks))

    def corrections(self) -> torch.Tensor:
        """What is added to a token's embedding, by its slot."""
        # Every encoder and head runs, whatever the batch holds: ZeRO silently mixes up the gradients
        # of ranks that run different modules.
        universal, *own = run_together([self.universal, *self.encoders], self.device)
        encoders = 2 if self.system.prompts == "shared" else 1
        return functional.pad((torch.stack(own) + universal) / encoders, (0, 0, 0, 1)).flatten(
            0, 1
        )  # 0 for plain tokens

    def logits(self, states: States, tasks: torch.Tensor) -> torch.Tensor:
        most_classes = max(len(prompt.classes) for prompt in self.prompts)
        logits = [head(states) for head in self.heads]
        logits = [functional.pad(own, (0, most_classes - own.shape[1]), value=_NO_SUCH_CLASS) for own in logits]
        return torch.stack(logits).take_along_dim(tasks[None, :, None], dim=0)[0]
