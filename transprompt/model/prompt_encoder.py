"""P-tuning's prompt encoder: a BiLSTM and an MLP over pseudo tokens."""

from collections.abc import Sequence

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


class NoCorrection(nn.Module):
    """Stands where a baseline has no encoder."""

    def __init__(self, output_width: int) -> None:
        super().__init__()
        self.register_buffer("zeros", torch.zeros(PSEUDO_TOKENS, output_width), persistent=False)

    def forward(self) -> torch.Tensor:
        return self.get_buffer("zeros")


def run_together(encoders: Sequence[nn.Module], device: torch.device) -> list[torch.Tensor]:
    """An LSTM is a long chain of tiny kernels. In a recorded step, the chains run side by side."""
    if device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
        return [encoder() for encoder in encoders]
    main, streams = torch.cuda.current_stream(), [torch.cuda.Stream() for _ in encoders]
    corrections = []
    for encoder, stream in zip(encoders, streams, strict=True):
        stream.wait_stream(main)
        with stream:
            corrections.append(encoder())
    for stream in streams:
        main.wait_stream(stream)
    return corrections
