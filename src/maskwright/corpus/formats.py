"""The input formats by name."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from maskwright.corpus import packing, pairs
from maskwright.corpus.inputs import Format
from maskwright.corpus.passages import Passage
from maskwright.errors import InputError, require, require_choice, require_share
from maskwright.options.pretraining import InputOptions


def _of_sentences(crosses: bool) -> Format:
    pack = partial(packing.packed_sentences, crosses=crosses)
    return Format(pack, short=not crosses, crosses=crosses)


FORMATS = {
    "full-sentences": _of_sentences(crosses=True),
    "doc-sentences": _of_sentences(crosses=False),
    "segment-pair": Format(pairs.segment_pairs, pairs=True),
    "sentence-pair": Format(pairs.sentence_pairs, pairs=True, short=True),
}
SHORTEST_LENGTH = 8


@dataclass(frozen=True)
class InputSettings:
    max_length: int
    format: str = InputOptions.format
    nsp: bool = False
    short_share: float = 0.0

    def __post_init__(self) -> None:
        require_choice("format", self.format, FORMATS)
        require(
            self.max_length >= SHORTEST_LENGTH,
            f"--max-length must be at least {SHORTEST_LENGTH}, not {self.max_length}",
        )
        require(
            FORMATS[self.format].pairs or not self.nsp,
            f"--nsp needs --format segment-pair or sentence-pair, not {self.format}",
        )
        require_share(short_share=self.short_share)
        require(
            self.format == "segment-pair" or not self.short_share,
            "--short-share applies to --format segment-pair alone",
        )


def require_pairable(name: str, text: Iterable[Passage], settings: InputSettings) -> None:
    if FORMATS[settings.format].pairs and (obstacle := pairs.pairing_obstacle(text)):
        raise InputError(
            f"{name}: --format {settings.format} cannot draw pairs for next-sentence "
            f"prediction, since {obstacle}; see --documents, or choose another --format"
        )
