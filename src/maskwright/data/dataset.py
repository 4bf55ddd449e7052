"""A data set read from one source, and the lookup of splits in a folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from maskwright.data.examples import Example
from maskwright.data.formats.glue import GlueTask, split_in
from maskwright.data.rows import listed
from maskwright.errors import InputError


@dataclass(frozen=True)
class Dataset:
    name: str  # the file's path, or the argument's name for in-memory data
    task: str
    examples: Sequence[Example]
    columns: dict[str, list[str]]  # option name to the columns that were read
    all_columns: list[str]
    path: Path | None = None
    separator: str | None = None
    glue: GlueTask | None = None
    group: str | None = None  # the column whose rows are kept together
    label_type: str | None = None  # `int`, `float` or `bool`, if in-memory labels had that type
    held_out: bool = False  # whether these rows were taken from the training data


def split_of(path: Path, *splits: str) -> Path | None:
    """Returns the first of these splits that a folder holds."""
    for split in splits:
        found = split_in(path, split)
        if len(found) > 1:
            names = listed([entry.name for entry in found])
            raise InputError(f"{path}: any of {names} could be its {split} split; name the file")
        if found:
            return found[0]
    return None
