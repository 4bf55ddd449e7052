"""Finding each row of WNLI among WSC's, which asks the same questions in another order."""

import re
from difflib import SequenceMatcher
from pathlib import Path

from maskwright.data.dataset import Dataset, read_dataset, split_or_whole
from maskwright.data.examples import Pronoun, TextExample
from maskwright.data.settings import DataSettings
from maskwright.errors import require

_SAME_TEXT = 0.8


def wnli_rows(path: Path, wsc: Dataset) -> list[tuple[str, int]]:
    """Each WNLI index, with the WSC row whose text and resolved sentence are most like its pair."""
    from scipy.optimize import linear_sum_assignment

    wnli = read_dataset(split_or_whole(path, "test"), DataSettings(task="classification"), False)
    pairs = [one for one in wnli.examples if isinstance(one, TextExample)]
    pronouns = [one for one in wsc.examples if isinstance(one, Pronoun)]
    require(
        len(pairs) == len(pronouns),
        f"{wnli.path} has {len(pairs):,} rows and {wsc.path} {len(pronouns):,}; they must match",
    )
    likeness = [[_likeness(pair, pronoun) for pronoun in pronouns] for pair in pairs]
    rows = []
    for ours, theirs in zip(*linear_sum_assignment(likeness, maximize=True), strict=True):
        require(likeness[ours][theirs], f"{pairs[ours].place}: {wsc.path} has no such text")
        rows.append((str(pairs[ours].cells.get("index", ours)), int(theirs)))
    return rows


def _likeness(pair: TextExample, pronoun: Pronoun) -> float:
    ours, theirs = set(_words(pair.text)), set(_words(pronoun.text))
    shared = len(ours & theirs) / max(len(ours | theirs), 1)
    if shared < _SAME_TEXT:
        return 0.0
    start, end, _ = pronoun.pronoun
    before, query = _words(pronoun.text[:start]), _words(pronoun.query)
    resolved = [*before, *query, *_words(pronoun.text[end:])]
    claim = _words(pair.pair or "")
    # The claim is the clause around the pronoun, so the match must pass through the query.
    near = resolved[max(0, len(before) - len(claim)) : len(before) + len(query) + len(claim)]
    blocks = SequenceMatcher(None, claim, near, autojunk=False).get_matching_blocks()
    named = sum(word in claim for word in query) / max(len(query), 1)
    return 10 * shared + named + sum(block.size**2 for block in blocks) / max(len(claim), 1) ** 2


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
