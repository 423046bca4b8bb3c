"""P-tuning's prompt encoder: a BiLSTM and an MLP over pseudo tokens."""

import torch
from torch import nn

from transprompt.data.template import PSEUDO_TOKENS


class PromptEncoder(nn.Module):
    """Gives a correction to the embedding of each template word. It starts at zero."""

    def __init__(self, width: int, output_width: int) -> None:
        super().__init__()
        self.pseudo_tokens = nn.Parameter(torch.randn(PSEUDO_TOKENS, width))
        self.lstm = nn.LSTM(width, width // 2, num_layers=2, bidirectional=True)
        self.hidden = nn.Linear(width, width)
        self.output = nn.Linear(width, output_width)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self) -> torch.Tensor:
        states, _ = self.lstm(self.pseudo_tokens)
        return self.output(self.hidden(states).relu())
