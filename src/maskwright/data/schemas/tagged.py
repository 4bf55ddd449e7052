"""Tables of words with a tag each, or of texts with entities as character offsets."""

from bisect import bisect_right
from itertools import pairwise
from typing import Any

from maskwright.data.cells import decoded, index_of, list_of, name_of, text_of
from maskwright.data.columns import column_for, text_and_pair
from maskwright.data.examples import Span, TaggedText
from maskwright.data.rows import Row
from maskwright.data.schemas.words import joined, words_of
from maskwright.data.settings import DataSettings, Found, Schema
from maskwright.data.table import BadRow, Table, is_empty
from maskwright.errors import require
from maskwright.notices import counted

WORD_NAMES = ("tokens", "words")
_TAGS = ("tags", "ner_tags", "upos", "labels", "label", "pos_tags", "ner")
_ENTITIES = ("entities", "spans", "ents", "annotations", "labels", "label")


def has_tags(table: Table) -> bool:
    words, tags = table.first_of(*WORD_NAMES), table.first_of(*_TAGS)
    lists = words and tags and _holds(table, words, str) and _holds(table, tags, str | int)
    entities, label = _entity_column(table), table.first_of("label")
    require(
        not (entities and label and not any(map(list_of, table.cells(label)))),
        f"{table.name}: has both {label!r} and {entities!r}; "
        "add --task classification or --task tagging",
    )
    return bool(lists or entities or table.form.startswith("CoNLL"))


def read_tagged(table: Table, settings: DataSettings, labelled: bool) -> Found:
    entities = table.named(settings.label) or [*filter(None, [_entity_column(table)])]
    words = column_for(table, settings, "text", WORD_NAMES, None)
    by_offsets = entities and _holds(table, entities[0], list | dict | tuple)
    if words and _holds(table, words[0], str) and not by_offsets:
        tags = column_for(table, settings, "label", _TAGS, "the tags") if labelled else []
        examples = table.parsed(lambda row: _from_lists(table, row, words[0], tags))
        return Found("tags", examples, {"text": words, "label": tags})
    text = column_for(table, settings, "text", ["text"], None) or text_and_pair(table, settings)[0]
    if labelled:
        entities = entities or column_for(table, settings, "label", _ENTITIES, "the entities")
    entities = entities if labelled else []
    examples = table.parsed(lambda row: _from_offsets(table, row, text, entities))
    if cutting := sum(map(_count_split_words, examples)):
        table.note(
            f"{counted(cutting, 'entity span')} with an end inside a word: training takes the "
            "whole word, and scoring the given offsets"
        )
    return Found("tags", examples, {"text": text, "label": entities})


def _holds(table: Table, column: str, kind: Any) -> bool:
    """Returns whether the column's cells are lists of `kind`."""
    first = next(filter(None, map(list_of, table.cells(column)[:2000])), None)
    return first is not None and isinstance(first[0], kind)


def _entity_column(table: Table) -> str | None:
    columns = filter(None, map(table.first_of, _ENTITIES))
    return next((column for column in columns if _holds(table, column, list | dict | tuple)), None)


def _from_lists(table: Table, row: Row, column: str, tag_columns: list[str]) -> TaggedText:
    if (words := list_of(row.cells.get(column))) is None:
        raise BadRow(f"{column!r} is not a list of words")
    text, spans = joined([decoded(str(word)) for word in words])
    tags = None
    if tag_columns:
        cells = list_of(row.cells.get(tag_columns[0])) or []
        if len(cells) != len(words) or any(map(is_empty, cells)):
            filled = sum(not is_empty(cell) for cell in cells)
            raise BadRow(f"has {counted(len(words), 'word')}, but {counted(filled, 'tag')}")
        tags = tuple(map(name_of, cells))
    return TaggedText(place=table.where(row), cells=row.cells, text=text, words=spans, label=tags)


def _from_offsets(table: Table, row: Row, columns: list[str], labels: list[str]) -> TaggedText:
    text = text_of(row, columns)
    words, entities, tags = words_of(text), None, None
    if labels:
        cell = row.cells.get(labels[0])
        if (raw := [] if is_empty(cell) else list_of(cell)) is None:
            raise BadRow(f"{labels[0]!r} is not a list of entities")
        entities = sorted({_entity(text, one) for one in raw})
        for before, after in pairwise(entities):
            if after.start < before.end:
                raise BadRow(f"the entities at {before.start} and {after.start} overlap")
        tags = _tags(words, entities)
    return TaggedText(
        place=table.where(row),
        cells=row.cells,
        text=text,
        words=words,
        entities=entities,
        label=tags,
    )


def _entity(text: str, raw: Any) -> Span:
    quoted = None
    if isinstance(raw, dict):
        keys = (("start", "start_offset", "begin"), ("end", "end_offset"), ("label", "type", "tag"))
        quoted = raw.get("text")
        raw = [next((raw[key] for key in names if key in raw), None) for names in keys]
    if not isinstance(raw, list | tuple) or len(raw) != 3 or any(map(is_empty, raw)):
        raise BadRow("an entity must have a start, an end and a label")
    start, end = index_of(raw[0], "an entity's start"), index_of(raw[1], "an entity's end")
    inside = text[start:end]
    if end > len(text) or not inside.strip():
        raise BadRow(f"the entity from {start} to {end} is empty or past its text of {len(text)}")
    if quoted is not None and quoted != inside:
        raise BadRow(f"the entity {quoted!r} does not match its offsets, where {inside!r} stands")
    start = end - len(inside.lstrip())
    return Span(start, start + len(inside.strip()), name_of(raw[2]))


def _tags(words: list[Span], entities: list[Span]) -> tuple[str, ...]:
    tags, ends = ["O"] * len(words), [word.end for word in words]
    for entity in entities:
        at, prefix = bisect_right(ends, entity.start), "B"
        while at < len(words) and words[at].start < entity.end:
            tags[at], prefix = f"{prefix}-{entity.label}", "I"
            at += 1
    return tuple(tags)


def _count_split_words(example: TaggedText) -> int:
    starts, ends = {word.start for word in example.words}, {word.end for word in example.words}
    return sum(one.start not in starts or one.end not in ends for one in example.entities or ())


TAGS = Schema("tags", read_tagged, has_tags, inputs=("tokens",))
