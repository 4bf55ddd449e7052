"""Entities from tags, by the lenient rule of conlleval and of seqeval's default mode."""

import re
from collections.abc import Iterable, Sequence

from maskwright.data.examples import Span

_PREFIXED = re.compile(r"([BIESLU])[-_](.+)|([BI])", re.DOTALL | re.IGNORECASE)
_AS_BIOES = {"L": "E", "U": "S"}


def strays(tags: Iterable[str]) -> list[str]:
    """The tags that are neither `O` nor part of an entity."""
    return [tag for tag in tags if tag not in ("O", "o") and not _PREFIXED.fullmatch(tag)]


def marks_entities(tags: Sequence[str]) -> bool:
    return not strays(tags)


def entities_in(tags: Sequence[str]) -> list[Span]:
    """Spans of words. `I-` opens an entity too, where none of its type is open."""
    entities: list[Span] = []
    is_open = False
    for at, tag in enumerate(tags):
        if not (match := _PREFIXED.fullmatch(tag)):
            is_open = False
            continue
        prefix = (match[1] or match[3]).upper()
        prefix, kind = _AS_BIOES.get(prefix, prefix), match[2] or "entity"
        if is_open and prefix in "IE" and entities[-1].label == kind:
            entities[-1] = entities[-1]._replace(end=at + 1)
        else:
            entities.append(Span(at, at + 1, kind))
        is_open = prefix in "BI"
    return entities
