"""A table of rows from any file format, with a count of the skipped ones."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from typing import TypeVar

from maskwright.data.rows import Row, RowError, named_column
from maskwright.errors import InputError, require
from maskwright.notices import counted, log

_Parsed = TypeVar("_Parsed")
_MAX_LOGGED_SKIPS = 5


class BadRow(Exception):
    """An unusable row. It carries only the cause; the table adds the file and the row."""


@dataclass
class Table:
    name: str  # the file's path, or the argument's name for in-memory data
    skip_bad: bool | None = None  # None where rows may not be skipped at all
    form: str = ""  # the detected file format
    columns: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    skipped: int = 0
    separator: str | None = None
    has_header: bool | None = None  # None if the format leaves no doubt
    unnamed: Sequence[str] = ()  # columns whose cell in the header is empty
    quiet: bool = False
    part_rows: int | None = None  # rows held in memory at once, for streamed formats
    rest: Iterator[Row | RowError] = field(default_factory=lambda: iter(()))
    earlier_rows: int = 0
    warned: set[str] = field(default_factory=set)  # shared by all the parts

    def started(self, form: str, rows: Iterable[Row | RowError]) -> "Table":
        self.rest = iter(rows)
        return self.filled(form, islice(self.rest, self.part_rows))

    def next_part(self) -> "Table | None":
        if not (rows := list(islice(self.rest, self.part_rows))):
            return None
        later = replace(self, rows=[], quiet=True, earlier_rows=self.earlier_rows + len(self.rows))
        return later.filled(self.form, rows)

    def filled(self, form: str, rows: Iterable[Row | RowError]) -> "Table":
        self.form = form
        for row in rows:
            if isinstance(row, RowError):
                self._skip_or_raise(row.place, row.cause)
            else:
                self.rows.append(row)
        require(self.rows, f"{self.name}: holds no rows")
        found = (name for row in self.rows for name in row.cells)
        self.columns = list(dict.fromkeys([*self.columns, *found]))
        return self

    def parsed(self, parse: Callable[[Row], _Parsed]) -> list[_Parsed]:
        results = []
        for row in self.rows:
            try:
                results.append(parse(row))
            except BadRow as error:
                self._skip_or_raise(row.place, str(error))
        require(results, f"{self.name}: none of its rows can be used")
        return results

    def where(self, row: Row) -> str:
        return f"{self.name}, {row.place}"

    def note(self, message: str) -> None:
        if not self.quiet:
            log.info(f"{self.name}: {message}")

    def warn_once(self, problem: str, row: Row | None = None) -> None:
        if problem not in self.warned:
            self.warned.add(problem)
            log.warning(f"{self.where(row) if row else self.name}: {problem}")

    def named(self, names: Iterable[str]) -> list[str]:
        """Resolves the user's column names or numbers."""
        return [named_column(self.name, self.columns, name) for name in names]

    def first_of(self, *names: str) -> str | None:
        """Returns the column for the first matching name, ignoring case, spaces and `_`."""
        by_name = {_plain(column): column for column in reversed(self.columns)}
        return next((by_name[name] for name in map(_plain, names) if name in by_name), None)

    def cells(self, column: str) -> list[object]:
        """Returns the column's non-empty cells."""
        cells = (row.cells.get(column) for row in self.rows)
        return [cell for cell in cells if not is_empty(cell)]

    def summary(self, kept: int) -> str:
        first = "the first " if kept == self.part_rows else ""
        skipped = f", {self.skipped:,} skipped" if self.skipped else ""
        return first + counted(kept, "example") + skipped

    def _skip_or_raise(self, place: str, cause: str) -> None:
        if not self.skip_bad:
            hint = "" if self.skip_bad is None else "; --skip-bad skips such rows"
            raise InputError(f"{self.name}, {place}: {cause}{hint}")
        self.skipped += 1
        if self.skipped <= _MAX_LOGGED_SKIPS:
            self.note(f"skipped {place}: {cause}")


@lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub(r"[\s_]", "", name.lower())


def is_empty(cell: object) -> bool:
    # Data frames store missing values as NaN, which is unequal to itself.
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())
