"""Cutting a document into sentences that join back into exactly the same text."""

import re
from collections.abc import Iterator

from maskwright.unspaced import THAI_AND_LAO, is_mark

LONGEST_SENTENCE = 2000  # characters
_SHORTEST_THAI_SENTENCE = 40

_CLOSERS = r"""["'”’»)\]」』）]*"""
_STOPS, _WIDE_STOPS = ".!?…؟۔։।॥", "。！？｡።፧။។៕།"
# Starts with a single character class, which the regex engine can scan for quickly.
_ENDING = re.compile(
    rf"[{_STOPS}{_WIDE_STOPS}{THAI_AND_LAO}\n]"
    rf"(?:(?<=(?P<stop>[{_STOPS}])){_CLOSERS}(?=\s)"
    rf"|(?<=[{_WIDE_STOPS}])[{_WIDE_STOPS}]*{_CLOSERS}"
    rf"|(?<=(?P<thai>[{THAI_AND_LAO}]))(?= +[{THAI_AND_LAO}])"
    r"|(?<=(?P<line>\n)))"
)
_SPACE = re.compile(r"\s*")
_ABBREVIATION = re.compile(
    r"(?<![^\W_])([^\W\d_]|Mrs?|Ms|Dr|Prof|St|Jr|Sr|Mt|No|Nr|Figs?|Vol|Gen|Rev|vs|al|cf|ca|pp)$"
)
_LONG_WORD_OR_SPACE = re.compile(r"([^\W\d_]{5}| )$")


def split_sentences(text: str) -> list[str]:
    sentences: list[str] = []
    start = 0
    for end in (*_boundaries(text), len(text)):
        while end - start > LONGEST_SENTENCE:
            cut = _forced_cut(text, start)
            sentences.append(text[start:cut])
            start = cut
        if end > start:
            sentences.append(text[start:end])
            start = end
    return sentences


def _boundaries(text: str) -> Iterator[int]:
    last = resume = 0
    for ending in _ENDING.finditer(text):
        if ending.start() < resume:
            continue
        space = _SPACE.match(text, ending.start() if ending["line"] else ending.end())
        assert space is not None
        gap, resume = space.group(), space.end()
        if resume == len(text):
            return
        if "\n" not in gap:
            if ending["thai"] and ending.end() - last < _SHORTEST_THAI_SENTENCE:
                continue  # Thai has no full stop: a space ends a phrase or a sentence
            if ending["stop"] and _sentence_continues(text, ending.start(), text[resume]):
                continue
        # Cut where a byte-level tokenizer would, so per-sentence ids match the whole text's.
        last = resume if gap in ("", "\n") else resume - 1
        yield last


def _sentence_continues(text: str, stop: int, following: str) -> bool:
    before = text[max(0, stop - 6) : stop]
    if text[stop] == "." and _ABBREVIATION.search(before):
        return True
    # Lower case next implies an abbreviation or a quoted question, except in lower-cased text.
    return following.islower() and not (text[stop] == "." and _LONG_WORD_OR_SPACE.search(before))


def _forced_cut(text: str, start: int) -> int:
    limit = start + LONGEST_SENTENCE
    if (space := text.rfind(" ", start + LONGEST_SENTENCE // 2, limit)) > 0:
        return space
    return next((cut for cut in range(limit, limit - 16, -1) if not is_mark(text[cut])), limit)
