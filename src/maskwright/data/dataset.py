"""Examples that were read from one source, and the folders that hold a data set's splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from maskwright.data.examples import Example
from maskwright.data.formats.glue import GlueTask, split_in
from maskwright.data.rows import listed
from maskwright.errors import InputError


@dataclass(frozen=True)
class Dataset:
    name: str  # of its file, or of the argument that held it
    task: str
    examples: Sequence[Example]
    columns: dict[str, list[str]]  # those that were read, by the option that would name them
    all_columns: list[str]
    path: Path | None = None
    separator: str | None = None
    glue: GlueTask | None = None
    group: str | None = None  # the column whose rows are kept together
    label_type: str | None = None  # `int`, `float` or `bool`, where a program's classes are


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
