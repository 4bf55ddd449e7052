"""The two steps before pretraining, for those who want their results in several runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from maskwright.corpus.documents import ReadSettings
from maskwright.corpus.preparing import prepared_once
from maskwright.corpus.sources import raw_corpus, tokenizer_of
from maskwright.errors import require_choice, require_positive, require_seed
from maskwright.locations import ModelHolder, ModelLike, ModelLocation, locate
from maskwright.options import keywords
from maskwright.options.base import Data, takes
from maskwright.options.parsing import as_path, parse
from maskwright.options.pretraining import PrepareOptions, TrainTokenizerOptions
from maskwright.results import Result
from maskwright.storage import PathLike, require_vacant, staged
from maskwright.tokenizer.train import PUBLISHED_SIZES, TokenizerSettings, learn_tokenizer


@dataclass(frozen=True, repr=False)
class TrainedTokenizer(Result, ModelHolder):
    """A new tokenizer's size and folder."""

    vocab_size: int
    tokenizer: Path

    def __model_location__(self) -> ModelLocation:
        return locate(self.tokenizer)


@dataclass(frozen=True, repr=False)
class Prepared(Result):
    """The size of a prepared corpus."""

    documents: int
    tokens: int


@takes(TrainTokenizerOptions)
def train_tokenizer(
    corpus: Data, out: PathLike, *, seed: int = 0, **options: Unpack[keywords.TrainTokenizer]
) -> TrainedTokenizer:
    """Learns a vocabulary from a seeded sample of the corpus."""
    asked = parse(TrainTokenizerOptions, options)
    require_seed(seed)
    kind = asked.kind or "byte"
    require_choice("kind", kind, PUBLISHED_SIZES)
    settings = asked.into(
        TokenizerSettings,
        vocab_size=PUBLISHED_SIZES[kind] if asked.vocab_size is None else asked.vocab_size,
    )
    raw = raw_corpus(corpus, asked.into(ReadSettings))
    require_vacant(as_path(out))
    tokenizer = learn_tokenizer(raw, settings, seed)
    raw.stats.announce()
    with staged(as_path(out)) as folder:
        tokenizer.save(folder)
    return TrainedTokenizer(tokenizer.size, as_path(out))


@takes(PrepareOptions)
def prepare(
    corpus: Data, tokenizer: ModelLike, out: PathLike, **options: Unpack[keywords.Prepare]
) -> Prepared:
    """Stores the corpus as tokens, for any length and format. Doing so again changes nothing."""
    asked = parse(PrepareOptions, options)
    raw = raw_corpus(corpus, asked.into(ReadSettings))
    require_positive(workers=asked.workers)
    prepared = prepared_once(
        raw, tokenizer_of(tokenizer), as_path(out), asked.keep_duplicates, asked.workers
    )
    return Prepared(prepared.documents, prepared.tokens)
