"""Entities from tags, by the lenient rule of conlleval and of seqeval's default mode."""

import re
from collections.abc import Iterable, Sequence

from maskwright.readers.labelled.examples import Span

_PREFIXED = re.compile(r"([BIESLU])-(.+)", re.DOTALL)
_AS_BIOES = {"L": "E", "U": "S"}


def marks_entities(tags: Iterable[str]) -> bool:
    names = set(tags) - {"O"}
    return bool(names) and all(map(_PREFIXED.fullmatch, names))


def entities_in(tags: Sequence[str]) -> list[Span]:
    """Spans of words. `I-` opens an entity too, where none of its type is open."""
    entities: list[Span] = []
    is_open = False
    for at, tag in enumerate(tags):
        if not (match := _PREFIXED.fullmatch(tag)):
            is_open = False
            continue
        prefix, kind = _AS_BIOES.get(match[1], match[1]), match[2]
        if is_open and prefix in "IE" and entities[-1].label == kind:
            entities[-1] = entities[-1]._replace(end=at + 1)
        else:
            entities.append(Span(at, at + 1, kind))
        is_open = prefix in "BI"
    return entities
