"""A labelled file or folder as examples, with what was found said aloud."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from maskwright.errors import InputError, require
from maskwright.readers.labelled import choices, pronouns, questions, tagged
from maskwright.readers.labelled.examples import Example, Found
from maskwright.readers.labelled.formats import read_table
from maskwright.readers.labelled.glue import GlueTask, as_glue, split_in
from maskwright.readers.labelled.settings import DataSettings
from maskwright.readers.labelled.table import Table, is_empty
from maskwright.readers.labelled.texts import read_texts
from maskwright.readers.rows import listed

# For the tasks whose rows have a shape of their own: how to tell it, and how to read it.
_SHAPES: dict[str, tuple[Callable[[Table], bool], Callable[[Table, DataSettings, bool], Found]]] = {
    "pronouns": (pronouns.has_pronouns, pronouns.read_pronouns),
    "multiple-choice": (choices.has_choices, choices.read_choices),
    "question-answering": (questions.has_questions, questions.read_questions),
    "tagging": (tagged.has_tags, tagged.read_tagged),
}
_ROLES = {"text": "text", "text_pair": "second text", "choices": "options", "label": "label"}


@dataclass(frozen=True)
class Dataset:
    path: Path
    task: str
    examples: Sequence[Example]
    columns: dict[str, list[str]]  # those that were read, by the flag that would name them
    all_columns: list[str]
    separator: str | None
    glue: GlueTask | None


def read_dataset(path: Path, settings: DataSettings, labelled: bool = True) -> Dataset:
    require(path.exists(), f"{path}: no such file or folder")
    glue, settings = as_glue(path, settings, labelled)
    return dataset_of(read_table(path, settings, labelled), settings, labelled, glue)


def dataset_of(
    table: Table, settings: DataSettings, labelled: bool, glue: GlueTask | None = None
) -> Dataset:
    task = settings.task or ("multiple-choice" if settings.choices else None)
    task = task or next((name for name, (fits, _) in _SHAPES.items() if fits(table)), None)
    read = _SHAPES[task][1] if task in _SHAPES else read_texts
    found = read(table, settings, labelled)
    examples = _grouped(table, found.examples, settings.group) if settings.group else found.examples
    roles = (
        f"{_ROLES[flag]} from {listed(names)}" for flag, names in found.columns.items() if names
    )
    form = f"GLUE's {glue.name}" if glue else table.form
    table.note("; ".join([form, table.summary(len(examples)), *roles]))
    columns = {flag: names for flag, names in found.columns.items() if names}
    return Dataset(table.path, found.task, examples, columns, table.columns, table.separator, glue)


def split_of(path: Path, *splits: str) -> Path | None:
    """The first of these splits that a folder holds."""
    for split in splits:
        found = split_in(path, split)
        if len(found) > 1:
            names = listed([entry.name for entry in found])
            raise InputError(f"{path}: any of {names} could be its {split} split; name the file")
        if found:
            return found[0]
    return None


def _grouped(table: Table, examples: Sequence[Example], group: str) -> list[Example]:
    (column,) = table.named([group])
    for example in examples:
        require(not is_empty(example.cells.get(column)), f"{example.place}: {column!r} is empty")
    return [replace(one, group=str(one.cells[column]).strip().casefold()) for one in examples]
