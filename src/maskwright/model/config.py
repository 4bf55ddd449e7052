"""The shape of an encoder, and what follows from it by arithmetic."""

from dataclasses import dataclass

from maskwright.errors import require, require_below_one, require_positive

SIZES = {
    "tiny": {"layers": 2, "width": 128, "heads": 2},
    "small": {"layers": 4, "width": 256, "heads": 4},
    "base": {"layers": 12, "width": 768, "heads": 12},
    "large": {"layers": 24, "width": 1024, "heads": 16},
}
LONGEST_INPUT = 8192  # for a new model, unless --max-positions asks for more
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")


@dataclass(frozen=True)
class EncoderConfig:
    vocab_size: int
    layers: int
    width: int
    heads: int
    ffn_width: int
    max_positions: int  # the longest input, frame included
    family: str = "roberta"
    pad_id: int = 1
    first_position: int = 2  # the row of the position table that a sequence's first token reads
    segments: int = 1  # rows of the token-type table; 0 for none
    norm_epsilon: float = 1e-5
    activation: str = "gelu"
    head_activation: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    drops_attention_output: bool = True

    def __post_init__(self) -> None:
        require_positive(
            vocab_size=self.vocab_size,
            layers=self.layers,
            width=self.width,
            heads=self.heads,
            ffn_width=self.ffn_width,
            max_positions=self.max_positions,
        )
        require(
            self.width % self.heads == 0,
            f"--heads {self.heads} does not divide --width {self.width}",
        )
        require_below_one(dropout=self.dropout, attention_dropout=self.attention_dropout)
        require(self.activation in ACTIVATIONS, f"activation {self.activation!r} is not supported")

    def __str__(self) -> str:
        return f"{self.family}, {self.layers} layers x {self.width}, {self.heads} heads"

    @property
    def sentence_dropout(self) -> float:
        """Before a sentence head's output. DistilBERT's is 0.2 beside the encoder's 0.1."""
        return min(2 * self.dropout, 0.9) if self.family == "distilbert" else self.dropout

    @property
    def parameters(self) -> int:
        """Of the encoder and its masked-LM head."""
        width = self.width
        rows = self.vocab_size + self.first_position + self.max_positions + self.segments
        head = width * width + 3 * width + self.vocab_size
        return rows * width + 2 * width + self.layer_parameters + head

    @property
    def layer_parameters(self) -> int:
        width, ffn = self.width, self.ffn_width
        return self.layers * (4 * width * width + 2 * width * ffn + 9 * width + ffn)

    def training_flops(self, length: float, read_share: float, vocabulary: bool = True) -> float:
        """For one token, where a share of the rows is read: only the work that is really done."""
        width = self.width
        keys_and_values = 4 * width * width
        rest = 4 * width * width + 4 * width * self.ffn_width + 4 * length * width
        head = 2 * width * (width + self.vocab_size) * vocabulary
        layers = self.layers * keys_and_values + (self.layers - 1) * rest
        return 3 * (layers + read_share * (rest + head))

    def activation_bytes(self, length: int, read_share: float, recomputes: bool = False) -> float:
        """What one token keeps for the backward pass, in fp32."""
        layer = 4 * (9 * self.width + 2 * self.ffn_width) + 5 * self.heads * length
        layers = layer + 4 * self.width * self.layers if recomputes else self.layers * layer
        return layers + 8 * read_share * self.vocab_size
