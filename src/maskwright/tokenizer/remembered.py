"""Encoding much text quickly, by remembering the ids of the words that have already been met."""

import json
import re
from collections.abc import Sequence
from itertools import chain

import numpy as np

from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.pipelines import RUNS

ID_TYPE = np.dtype("<u4")
# Each ends before a space that follows a visible character, or at the end of the text.
_WORDS = re.compile(r"\s*+\S++(?:[^\S ]\s*+\S*+)*+|\s+")
_MOST_BYTES = 64_000_000
_BYTES_AN_ENTRY, _BYTES_A_CHARACTER = 140, 4


class RememberedWords:
    """Gives exactly the tokenizer's ids. One that may join across a space gets whole texts."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.by_word = _cuts_at_spaces(tokenizer)
        self._known: dict[str, bytes] = {}
        self._bytes = 0

    def encode_all(self, texts: Sequence[str]) -> list[bytes]:
        """Each text's ids, as the bytes of `ID_TYPE`."""
        if not self.by_word:
            return self._encoded(texts)
        if self._bytes > _MOST_BYTES:
            self._known, self._bytes = {}, 0
        words = list(map(_WORDS.findall, texts))
        new = list(set(chain.from_iterable(words)).difference(self._known))
        self._known.update(zip(new, self._encoded(new), strict=True))
        self._bytes += _BYTES_AN_ENTRY * len(new) + _BYTES_A_CHARACTER * sum(map(len, new))
        return [b"".join(map(self._known.__getitem__, one)) for one in words]

    def _encoded(self, texts: Sequence[str]) -> list[bytes]:
        return [np.array(ids, ID_TYPE).tobytes() for ids in self.tokenizer.encode_all(texts)]


def _cuts_at_spaces(tokenizer: Tokenizer) -> bool:
    """Only for the pipelines that are known to: RoBERTa's, BERT's and our own."""
    backend = tokenizer.backend
    added = (token for token in backend.get_added_tokens_decoder().values() if not token.special)
    if any(t.lstrip or t.rstrip or re.search(r"\s", t.content) for t in added):
        return False
    normalizer = type(backend.normalizer).__name__
    if backend.pre_tokenizer is None or getattr(backend.model, "dropout", None):
        return False
    described = json.loads(backend.pre_tokenizer.__getstate__())
    first, *later = described.get("pretokenizers") or [described]
    if any(step.get("add_prefix_space") or step["type"] == "Metaspace" for step in (first, *later)):
        return False
    if first["type"] == "BertPreTokenizer":
        return normalizer in ("NoneType", "NFC", "BertNormalizer")
    by_runs = first.get("use_regex") or first.get("pattern") == {"Regex": RUNS}
    return bool(by_runs) and normalizer in ("NoneType", "NFC")
