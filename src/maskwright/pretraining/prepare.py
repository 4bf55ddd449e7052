"""The two steps before pretraining, for those who want their results in several runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from maskwright.corpus.documents import ReadSettings
from maskwright.corpus.preparing import prepared_once
from maskwright.corpus.sources import raw_corpus, tokenizer_of
from maskwright.errors import require_choice, require_positive
from maskwright.options.parsing import Paths, as_path, checked, require_seed, settings_from
from maskwright.options.pretraining import PrepareOptions, TrainTokenizerOptions
from maskwright.storage import PathLike, require_vacant, staged
from maskwright.tokenizer.train import PUBLISHED_SIZES, TokenizerSettings, learn_tokenizer


@dataclass(frozen=True)
class TrainedTokenizer:
    """A new tokenizer's size and folder."""

    vocab_size: int
    tokenizer: Path


@dataclass(frozen=True)
class Prepared:
    """The size of a prepared corpus."""

    documents: int
    tokens: int


def train_tokenizer(
    corpus: Paths, out: PathLike, *, seed: int = 0, **options: Unpack[TrainTokenizerOptions]
) -> TrainedTokenizer:
    """Learns a vocabulary from a seeded sample of the corpus."""
    given = checked(options, TrainTokenizerOptions)
    require_seed(seed)
    kind = given.get("kind", "byte")
    require_choice("kind", kind, PUBLISHED_SIZES)
    settings = settings_from({"vocab_size": PUBLISHED_SIZES[kind]} | given, TokenizerSettings)
    raw = raw_corpus(corpus, settings_from(given, ReadSettings))
    require_vacant(as_path(out))
    tokenizer = learn_tokenizer(raw, settings, seed)
    raw.stats.announce()
    with staged(as_path(out)) as folder:
        tokenizer.save(folder)
    return TrainedTokenizer(tokenizer.size, as_path(out))


def prepare(
    corpus: Paths, tokenizer: PathLike, out: PathLike, **options: Unpack[PrepareOptions]
) -> Prepared:
    """Stores the corpus as tokens, for any length and format. Doing so again changes nothing."""
    given = checked(options, PrepareOptions)
    raw = raw_corpus(corpus, settings_from(given, ReadSettings))
    require_positive(workers=given.get("workers"))
    keep_duplicates = given.get("keep_duplicates", False)
    prepared = prepared_once(
        raw, tokenizer_of(tokenizer), as_path(out), keep_duplicates, given.get("workers")
    )
    return Prepared(prepared.documents, prepared.tokens)
