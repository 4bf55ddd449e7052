"""Reading a file, a folder or in-memory rows as a task's examples, and logging what was found."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from maskwright.data import frames
from maskwright.data.dataset import Dataset, split_of
from maskwright.data.examples import Example, Question
from maskwright.data.formats.glue import GlueTask, as_glue
from maskwright.data.rows import listed
from maskwright.data.schemas.choices import CHOICES
from maskwright.data.schemas.texts import CLASS
from maskwright.data.settings import DataSettings, Found
from maskwright.data.table import Table, is_empty
from maskwright.data.tables import read_table
from maskwright.errors import InputError, require
from maskwright.options.base import Options
from maskwright.options.parsing import as_path
from maskwright.tasks import TASKS, task_named
from maskwright.tasks.base import TaskSpec

PART_ROWS = 2000
_ROLES = {"text": "text", "text_pair": "second text", "choices": "options", "label": "label"}


def data_settings(options: Options, spec: TaskSpec) -> DataSettings:
    """Returns the settings for reading data for a model that is already trained."""
    known = {"remembered": spec.columns, "class_names": spec.labels}
    return options.into(DataSettings, task=spec.task, schema=spec.kind.schema, **known)


def split_or_whole(data: Any, *splits: str) -> Any:
    """Returns the first of these splits where `data` is a folder with one, and else `data`."""
    if not isinstance(data, str | os.PathLike):
        return data
    return split_of(path := as_path(data), *splits) or path


def read_dataset(
    data: object, settings: DataSettings, labelled: bool = True, name: str = "data"
) -> Dataset:
    """Reads all the rows. `name` identifies in-memory rows in messages."""
    if isinstance(data, str | os.PathLike):
        path, glue, settings = _located(data, settings, labelled)
        return _dataset(read_table(path, settings, labelled), settings, labelled, path, glue)
    settings = _with_schema(settings)
    if (table := frames.table_of(data, name, settings, labelled)) is None:
        raise InputError(f"{name}: holds no rows")
    return _dataset(table, settings, labelled)


def read_unlabelled(data: object, settings: DataSettings) -> Dataset:
    """Validates every row. A large file's examples are not kept, but read again on use."""
    if not isinstance(data, str | os.PathLike):
        return read_dataset(data, settings, labelled=False)
    reading = read_in_parts(data, settings)
    first = next(reading)
    count, columns, may_lack = 0, first.all_columns, False
    for part in chain([first], reading):
        count, columns = count + len(part.examples), part.all_columns
        may_lack |= isinstance(one := part.examples[0], Question) and one.may_lack_answer
    if count == len(first.examples):
        return first

    def examples() -> Iterator[Example]:
        for one in (one for part in read_in_parts(data, settings, True) for one in part.examples):
            yield replace(one, may_lack_answer=may_lack) if isinstance(one, Question) else one

    return replace(first, examples=_Reread(count, examples), all_columns=columns)


def read_in_parts(data: object, settings: DataSettings, quiet: bool = False) -> Iterator[Dataset]:
    """Yields unlabelled rows a part at a time, and nothing for an empty list."""
    path, glue, settings = None, None, _with_schema(settings)
    rows = None if settings.schema and settings.schema.compares_rows else PART_ROWS
    if isinstance(data, str | os.PathLike):
        path, glue, settings = _located(data, settings, False)
        table: Table | None = read_table(path, settings, False, rows, quiet)
    else:
        table = frames.table_of(data, "data", settings, False, rows)
    while table:
        yield (part := _dataset(table, settings, False, path, glue))
        # Later parts use the columns that were chosen for the first.
        text, pair, choices = (part.columns.get(k, ()) for k in ("text", "text_pair", "choices"))
        settings = replace(settings, text=text, text_pair=pair, choices=choices)
        table = table.next_part()


def _located(
    data: object, settings: DataSettings, labelled: bool
) -> tuple[Path, GlueTask | None, DataSettings]:
    require((path := as_path(data)).exists(), f"{path}: no such file or folder")
    glue, settings = as_glue(path, _with_schema(settings), labelled)
    return path, glue, _with_schema(settings)


def _with_schema(settings: DataSettings) -> DataSettings:
    if settings.task is None:
        return settings
    kind = task_named(settings.task)
    return replace(settings, task=kind.name, schema=kind.schema)


class _Reread(Sequence[Example]):
    def __init__(self, count: int, read: Callable[[], Iterator[Example]]) -> None:
        self._count, self._read = count, read

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Example]:
        return self._read()

    def __getitem__(self, index: Any) -> Any:
        return next(islice(self, range(self._count)[index], None))


def _dataset(
    table: Table,
    settings: DataSettings,
    labelled: bool,
    path: Path | None = None,
    glue: GlueTask | None = None,
) -> Dataset:
    matching = (kind.schema for kind in reversed(TASKS.values()) if kind.schema.matches(table))
    schema = settings.schema or (CHOICES if settings.choices else next(matching, CLASS))
    found = schema.read(table, settings, labelled)
    task = settings.task or next(
        name for name, kind in TASKS.items() if kind.schema.label_kind == found.label_kind
    )
    examples = _grouped(table, found.examples, settings.group) if settings.group else found.examples
    columns = {option: names for option, names in found.columns.items() if names}
    if path is None:
        _check_text(table, columns.get("text", []), settings, labelled)
    roles = (f"{_ROLES[option]} from {listed(names)}" for option, names in columns.items())
    form = f"GLUE's {glue.name}" if glue else table.form
    table.note("; ".join([form, table.summary(len(examples)), *roles]))
    return Dataset(
        *(table.name, task, examples, columns, table.columns, path, table.separator, glue),
        group=settings.group,
        label_type=None if path else _label_type(table, found),
    )


def _check_text(table: Table, columns: list[str], settings: DataSettings, labelled: bool) -> None:
    """Guards against a frame's wrong column, since nothing else says which one was read."""
    cells = (cell for column in columns for cell in table.cells(column))
    kinds = {type(cell) for cell in islice(cells, PART_ROWS)}
    usual = bool(set(columns) & {"text", "question", "tokens"})
    trained = [name for name in settings.remembered.get("text", ()) if not name.isdecimal()]
    advice = "name the text's column with --text"
    require(
        kinds <= ({int, float, bool} if usual or columns == trained else set())
        or any(issubclass(kind, str | list) for kind in kinds),
        f"{table.name}: {listed(columns)} holds no text; {advice}",
    )
    guessed = not settings.text and not usual and table.has_header is not False
    if guessed and trained and not all(map(table.first_of, trained)):
        absent = f"has no {listed(trained)}, which the model learned from"
        is_label = set(columns) & set(settings.remembered.get("label", ()))
        require(not is_label, f"{table.name}: {absent}; {advice}")
        table.warn_once(f"{absent}, so {listed(columns)} is read")
    for row in table.rows if columns and not labelled else ():
        if not any(
            isinstance(cell := row.cells.get(c), str) or not is_empty(cell) for c in columns
        ):
            table.warn_once("has no text; each such row gets the result of an empty text", row)
            break


def _label_type(table: Table, found: Found) -> str | None:
    columns = found.columns.get("label", [])
    if found.label_kind not in ("class", "classes", "tags") or len(columns) != 1:
        return None
    lists = (cell if isinstance(cell, list) else [cell] for cell in table.cells(columns[0]))
    types = {type(label) for labels in lists for label in labels}
    if types == {bool} and found.label_kind == "classes":  # multi-hot: labels are indices
        return "int"
    return types.pop().__name__ if types in ({int}, {float}, {bool}) else None


def _grouped(table: Table, examples: Sequence[Example], group: str) -> list[Example]:
    (column,) = table.named([group])
    for example in examples:
        require(not is_empty(example.cells.get(column)), f"{example.place}: {column!r} is empty")
    return [replace(one, group=str(one.cells[column]).strip().casefold()) for one in examples]
