"""SQuAD's official scores of one answer, from 0 to 1."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def answer_scores(predicted: str, gold: Sequence[str], version_2: bool) -> tuple[float, float]:
    """Exact match and F1, each against the gold answer that suits it best."""
    said, truths = _words(predicted), [_words(answer) for answer in gold]
    if version_2:
        truths = [words for words in truths if words] or [[]]
    return float(said in truths), max(_f1(said, words, version_2) for words in truths)


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(said: list[str], truth: list[str], version_2: bool) -> float:
    if not said and not truth:
        return float(version_2)
    return 2 * (Counter(said) & Counter(truth)).total() / (len(said) + len(truth))
