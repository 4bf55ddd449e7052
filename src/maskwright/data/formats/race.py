"""RACE's passages, each with lists of questions, as a row for each question."""

import json
import re
from collections.abc import Iterator
from typing import Any

from maskwright.data.formats.records import is_json_object
from maskwright.data.rows import Row, RowError
from maskwright.data.table import Table

_KEYS = {"article", "questions", "options"}
_LEVEL = re.compile(r"high|middle")


def is_race(table: Table) -> bool:
    return set(table.columns) >= _KEYS


def is_race_text(text: str) -> bool:
    return is_json_object(text) and json.loads(text).keys() >= _KEYS


def passage_row(file: Row | RowError) -> Row | RowError:
    if isinstance(file, RowError):
        return file
    text = str(file.cells["text"])
    if not is_race_text(text):
        return RowError(file.place, "is not a JSON object with article, questions and options")
    return Row(file.place, json.loads(text))


def by_question(passages: Table) -> Table:
    table = Table(passages.name, passages.skip_bad, skipped=passages.skipped)
    return table.filled("RACE", (row for passage in passages.rows for row in _questions(passage)))


def _questions(passage: Row) -> Iterator[Row | RowError]:
    cells = passage.cells
    lists: dict[str, Any] = {"question": cells.get("questions"), "options": cells.get("options")}
    if "answers" in cells:
        lists["answer"] = cells["answers"]
    lengths = {len(one) if isinstance(one, list) else None for one in lists.values()}
    if len(lengths) > 1 or None in lengths:
        yield RowError(
            passage.place, "its questions, options and answers are not lists of one length"
        )
        return
    level = _LEVEL.match(str(cells.get("id", ""))) or _LEVEL.search(passage.place)
    shared = {"id": cells.get("id"), "level": level and level[0], "article": cells.get("article")}
    for number, values in enumerate(zip(*lists.values(), strict=True), 1):
        yield Row(
            f"{passage.place}, question {number}", shared | dict(zip(lists, values, strict=True))
        )
