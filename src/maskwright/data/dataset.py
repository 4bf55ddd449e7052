"""A labelled file or folder as examples, with what was found said aloud."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from maskwright.data.examples import Example, Found, Question
from maskwright.data.formats.glue import GlueTask, as_glue, split_in
from maskwright.data.formats.records import row_of
from maskwright.data.rows import listed
from maskwright.data.schemas import choices, pronouns, questions, tagged
from maskwright.data.schemas.texts import read_texts
from maskwright.data.settings import DataSettings
from maskwright.data.table import Table, is_empty
from maskwright.data.tables import read_table
from maskwright.errors import InputError, require

# For the tasks whose rows have a shape of their own: how to tell it, and how to read it.
_SHAPES: dict[str, tuple[Callable[[Table], bool], Callable[[Table, DataSettings, bool], Found]]] = {
    "pronouns": (pronouns.has_pronouns, pronouns.read_pronouns),
    "multiple-choice": (choices.has_choices, choices.read_choices),
    "question-answering": (questions.has_questions, questions.read_questions),
    "tagging": (tagged.has_tags, tagged.read_tagged),
}
PART_ROWS = 2000
COMPARES_ROWS = ("ranking", "pronouns")  # tasks whose rows are each other's rivals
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


def read_unlabelled(path: Path, settings: DataSettings) -> Dataset:
    """Every row is checked now. A large file's examples are not kept, but read again when used."""
    require(path.exists(), f"{path}: no such file or folder")
    glue, settings = as_glue(path, settings, False)

    def parts(quiet: bool) -> Iterator[Dataset]:
        table = read_table(path, settings, False, _part_rows(settings), quiet)
        return _parts(table, settings, glue)

    reading = parts(quiet=False)
    first = next(reading)
    count, columns, may_lack = 0, first.all_columns, False
    for part in chain([first], reading):
        count, columns = count + len(part.examples), part.all_columns
        may_lack |= isinstance(one := part.examples[0], Question) and one.may_lack_answer
    if count == len(first.examples):
        return first

    def examples() -> Iterator[Example]:
        for one in (one for part in parts(quiet=True) for one in part.examples):
            yield replace(one, may_lack_answer=may_lack) if isinstance(one, Question) else one

    return replace(first, examples=_Reread(count, examples), all_columns=columns)


def datasets_of_rows(
    rows: Iterable[object], settings: DataSettings, whole: bool = False
) -> Iterator[Dataset]:
    """Of texts or records that a program gives."""
    records = (_plain(row) if isinstance(row, Mapping) else row for row in rows)
    numbered = (row_of(f"record {number}", record) for number, record in enumerate(records, 1))
    table = Table("data", quiet=True, part_rows=None if whole else _part_rows(settings))
    if first := list(islice(numbered, 1)):
        yield from _parts(table.started("a list", chain(first, numbered)), settings, None)


def _plain(record: Mapping[str, Any]) -> dict[str, Any]:
    """A data frame's cells may be NumPy's arrays and numbers."""
    return {key: cell.tolist() if hasattr(cell, "tolist") else cell for key, cell in record.items()}


def _part_rows(settings: DataSettings) -> int | None:
    return None if settings.task in COMPARES_ROWS else PART_ROWS


def _parts(table: Table, settings: DataSettings, glue: GlueTask | None) -> Iterator[Dataset]:
    yield (first := dataset_of(table, settings, False, glue))
    # Later parts are read by the columns that the first one settled.
    settled: dict[str, Any] = {
        flag: first.columns.get(flag, ()) for flag in ("text", "text_pair", "choices")
    }
    while later := table.next_part():
        table = later
        yield dataset_of(table, replace(settings, **settled), False, glue)


class _Reread(Sequence[Example]):
    def __init__(self, count: int, read: Callable[[], Iterator[Example]]) -> None:
        self._count, self._read = count, read

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Example]:
        return self._read()

    def __getitem__(self, index: Any) -> Any:
        return next(islice(self, range(self._count)[index], None))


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
    return Dataset(
        Path(table.name), found.task, examples, columns, table.columns, table.separator, glue
    )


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


def split_or_whole(path: Path, *splits: str) -> Path:
    return split_of(path, *splits) or path


def _grouped(table: Table, examples: Sequence[Example], group: str) -> list[Example]:
    (column,) = table.named([group])
    for example in examples:
        require(not is_empty(example.cells.get(column)), f"{example.place}: {column!r} is empty")
    return [replace(one, group=str(one.cells[column]).strip().casefold()) for one in examples]
