"""Detects and parses a table's labels: one class, several classes or a number."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from maskwright.data.cells import list_of, name_of, number_of, without_zeros
from maskwright.data.rows import Row, listed
from maskwright.data.settings import DataSettings, LabelKind
from maskwright.data.table import BadRow, Table, is_empty
from maskwright.errors import InputError, require

_YES, _NO = {"1", "true", "yes", "x"}, {"0", "false", "no"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FEW_CLASSES = 20


def label_kind_of(table: Table, columns: list[str], settings: DataSettings) -> LabelKind:
    cells = table.cells(columns[0])
    if columns[1:] or settings.label_separator or any(list_of(cell) for cell in cells):
        return "classes"
    names = {str(cell).strip() for cell in cells}
    readings = [{number_of(name, mark) for mark in ("point", "comma")} - {None} for name in names]
    numbers = [number for reading in readings for number in reading if number is not None]
    lists = [name.split(",") for name in names if re.fullmatch(r"\d+(,\d+)+", name)]
    if any(number_of(",".join(parts)) is None for parts in lists if parts[2:]):
        return "classes"
    if sum(map(bool, readings)) <= 0.5 * len(names):
        return "classes" if _list_separator(names) else "class"
    unclear = f"{table.name}: {columns[0]!r} could hold"
    if lists and not settings.decimal and all(parts[-1] in names for parts in lists):
        raise InputError(
            f"{unclear} decimals or lists; add --task regression or --task multi-label"
        )
    if not all(number.is_integer() for number in numbers):
        return "number"
    whole = set(numbers)
    numbered = max(whole) - min(whole) < 1.1 * len(whole) and len(cells) >= 5 * len(whole)
    if len(whole) <= _FEW_CLASSES or numbered:
        return "class"
    raise InputError(
        f"{unclear} amounts or classes, with {len(whole):,} different whole numbers; "
        "add --task regression or --task classification"
    )


def label_reader(
    table: Table, columns: list[str], kind: LabelKind, settings: DataSettings
) -> Callable[[Row], Any]:
    if kind == "classes":
        return _marks_reader(columns) if columns[1:] else _list_reader(table, columns[0], settings)
    require(
        not columns[1:],
        f"several --label columns make a multi-label task, and this is {settings.task}",
    )
    (column,) = columns
    numeric = kind == "number"
    decimal = settings.decimal or (_decimal_mark(table, column) if numeric else "")
    if not numeric:
        _announce_merged(table, column)

    def single(row: Row) -> str | float:
        if is_empty(cell := row.cells.get(column)):
            raise BadRow(f"has no label in {column!r}")
        if not numeric:
            return name_of(cell)
        if (number := number_of(cell, decimal)) is None:
            raise BadRow(f"{column!r} holds {cell!r}, not a number with a decimal {decimal}")
        return number

    return single


def _announce_merged(table: Table, column: str) -> None:
    spellings = defaultdict(list)
    for spelling in {cell.strip() for cell in table.cells(column) if isinstance(cell, str)}:
        spellings[without_zeros(spelling)].append(spelling)
    for name, several in sorted(spellings.items()):
        if several[1:]:
            table.note(f"the labels {listed(sorted(several))} are taken as one, {name!r}")


def _marks_reader(columns: list[str]) -> Callable[[Row], tuple[str, ...]]:
    def is_marked(cell: object, column: str) -> bool:
        name = "0" if is_empty(cell) else name_of(cell).lower()
        if name not in _YES | _NO:
            raise BadRow(f"{column!r} holds {cell!r}, where a label's column takes 0 or 1")
        return name in _YES

    return lambda row: tuple(name for name in columns if is_marked(row.cells.get(name), name))


def _list_reader(
    table: Table, column: str, settings: DataSettings
) -> Callable[[Row], tuple[str, ...]]:
    cells = table.cells(column)
    separator = settings.label_separator or _list_separator(set(map(str, cells)), sure=True)
    lists = [list_of(cell) or [] for cell in cells]
    widths = set(map(len, lists))
    one_hot = len(widths) == 1 and min(widths) >= max(2, len(settings.class_names))
    marks = [mark for one in lists for mark in one] if one_hot else []
    one_hot = one_hot and all(isinstance(mark, int | float) and 0 <= mark <= 1 for mark in marks)
    require(
        not one_hot or set(marks) <= {0, 1},
        f"{table.name}: {column!r} holds probabilities, which cannot be learned from; give labels",
    )
    if one_hot:
        table.note(f"{column!r} holds a 0 or 1 for each label, so the labels go by their places")

    def names(row: Row) -> tuple[str, ...]:
        cell = row.cells.get(column)
        if (parts := list_of(cell)) is None:
            parts = cell.split(separator) if separator and isinstance(cell, str) else [cell]
        elif one_hot:
            parts = [place for place, mark in enumerate(parts) if mark]
        return tuple(dict.fromkeys(name_of(part) for part in parts if not is_empty(part)))

    return names


def _list_separator(names: set[str], sure: bool = False) -> str | None:
    """Returns the label separator: a character whose parts also occur in other cells."""
    for separator in ";|,":
        lists = [{part.strip() for part in name.split(separator)} for name in names]
        joined = [parts for parts in lists if len(parts) > 1]
        alone = {part for parts in lists if len(parts) == 1 for part in parts}
        fewer = len(set().union(*lists)) < len(names)
        if joined and (sure or fewer or any(parts <= alone for parts in joined)):
            return separator
    return None


def _decimal_mark(table: Table, column: str) -> str:
    written = [cell.strip() for cell in table.cells(column) if isinstance(cell, str)]
    failures = {
        mark: sum(number_of(cell, mark) is None for cell in written) for mark in ("point", "comma")
    }
    if failures["point"] != failures["comma"]:
        return min(failures, key=failures.__getitem__)
    marked = [cell for cell in written if "," in cell or "." in cell]
    commas = any("," in cell for cell in marked)
    # Three decimals are common after a point, so it is ambiguous only beside 3-digit integers.
    hundreds = any(re.fullmatch(r"[-+]?\d{3}", cell) for cell in written)
    if marked and (commas or hundreds) and all(map(_THOUSANDS.fullmatch, marked)):
        row = next(row for row in table.rows if str(row.cells.get(column)).strip() == marked[0])
        raise InputError(
            f"{table.where(row)}: the {'comma' if commas else 'point'} in {marked[0]!r} could mark "
            "decimals or thousands; add --decimal comma or --decimal point"
        )
    return "comma" if commas else "point"
