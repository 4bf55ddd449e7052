"""The heads of fine-tuned models. Each has the arithmetic of its family's class in transformers."""

import torch
from torch import Tensor, nn

from maskwright.model.config import EncoderConfig
from maskwright.model.dropout import dropout
from maskwright.model.encoder import Linear


class SentenceHead(nn.Module):
    """Scores a whole input from its first token."""

    def __init__(self, config: EncoderConfig, outputs: int, pooled: bool = False) -> None:
        """RoBERTa drops its input too, except where it goes through the pooler."""
        super().__init__()
        distilled = config.family == "distilbert"
        self.activation = torch.relu if distilled else torch.tanh
        self.input_rate = 0.0 if pooled or "roberta" not in config.family else config.dropout
        self.rate = config.sentence_dropout
        self.dense = Linear(config.width, config.width)
        self.out = Linear(config.width, outputs)

    def forward(self, states: Tensor) -> Tensor:
        inner = self.activation(self.dense(dropout(states, self.input_rate * self.training)))
        return self.out.forward(dropout(inner, self.rate * self.training))


class TokenHead(nn.Module):
    def __init__(self, config: EncoderConfig, outputs: int, drops: bool = True) -> None:
        super().__init__()
        self.rate = config.dropout * drops
        self.out = Linear(config.width, outputs)

    def forward(self, states: Tensor) -> Tensor:
        return self.out.forward(dropout(states, self.rate * self.training))
