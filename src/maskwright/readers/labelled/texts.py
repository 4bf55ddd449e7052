"""Tables of a text or a pair with a class, several classes or a number."""

import re
from collections.abc import Callable
from typing import Any

from maskwright.errors import InputError, require
from maskwright.notices import counted
from maskwright.readers.labelled.cells import list_of, name_of, number_of, text_of
from maskwright.readers.labelled.columns import label_columns, text_and_pair
from maskwright.readers.labelled.examples import Found, TextExample
from maskwright.readers.labelled.settings import DataSettings
from maskwright.readers.labelled.table import BadRow, Table, is_empty
from maskwright.readers.rows import Row

_YES, _NO = {"1", "true", "yes", "x"}, {"0", "false", "no"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FEW_CLASSES = 20


def read_texts(table: Table, settings: DataSettings, labelled: bool) -> Found:
    text, pair = text_and_pair(table, settings)
    columns = label_columns(table, settings, [*text, *pair]) if labelled else []
    for column in set(columns) & {*text, *pair}:
        raise InputError(f"{table.path}: {column!r} cannot be both the text and the label")
    task = settings.task or (_task_of(table, columns, settings) if labelled else "classification")
    require(
        pair or not (task == "ranking" or settings.remembered.get("text_pair")),
        f"{table.path}: this task needs pairs of texts; name them with --text and --text-pair",
    )
    label_of = _label_reader(table, columns, task, settings) if labelled else lambda row: None
    spill = _spill_columns(table, text, [*pair, *columns])

    def example(row: Row) -> TextExample:
        whole = [text_of(row, text, labelled), *filter(None, (text_of(row, [c]) for c in spill))]
        return TextExample(
            place=table.where(row),
            cells=row.cells,
            text=(table.separator or "").join(whole).strip(),
            pair=text_of(row, pair).strip() if pair else None,
            label=label_of(row),
        )

    return Found(task, table.parsed(example), {"text": text, "text_pair": pair, "label": columns})


def _spill_columns(table: Table, text: list[str], others: list[str]) -> list[str]:
    """Unnamed columns after the last text, where unquoted separators have cut it up."""
    after = table.columns[table.columns.index(text[-1]) + 1 :]
    if not after or not set(after) <= set(table.unnamed) - set(others):
        return []
    spilt = sum(any(not is_empty(row.cells.get(column)) for column in after) for row in table.rows)
    if spilt > 0.5 * len(table.rows):
        return []
    if spilt:
        table.note(f"joined {counted(spilt, 'text')} that ran on into unnamed columns")
    return after


def _task_of(table: Table, columns: list[str], settings: DataSettings) -> str:
    cells = table.cells(columns[0])
    if columns[1:] or settings.label_separator or any(list_of(cell) for cell in cells):
        return "multi-label"
    names = {str(cell).strip() for cell in cells}
    numeric = [name for name in names if re.fullmatch(r"[-+\u2212]?[\d.,]*\d(e[-+]?\d+)?", name)]
    if len(numeric) <= 0.5 * len(names) or any(name.count(",") > 1 for name in names):
        return "multi-label" if _list_separator(names) else "classification"
    unclear = f"{table.path}: {columns[0]!r} could hold"
    lists = [name.split(",") for name in numeric if "," in name]
    if lists and not settings.decimal and all(a < b and b in names for a, b in lists):
        raise InputError(
            f"{unclear} decimals or lists; add --task regression or --task multi-label"
        )
    whole = {int(name) for name in map(name_of, numeric) if re.fullmatch(r"[-+]?\d+", name)}
    if len(whole) < len(set(map(name_of, numeric))):
        return "regression"
    numbered = max(whole) - min(whole) < 1.1 * len(whole) and len(cells) >= 5 * len(whole)
    if len(whole) <= _FEW_CLASSES or numbered:
        return "classification"
    raise InputError(
        f"{unclear} amounts or classes, with {len(whole):,} different whole numbers; "
        "add --task regression or --task classification"
    )


def _list_separator(names: set[str], sure: bool = False) -> str | None:
    """A mark separates labels if what stands beside it in one cell also occurs in another."""
    for separator in ";|,":
        lists = [{part.strip() for part in name.split(separator)} for name in names]
        joined = [parts for parts in lists if len(parts) > 1]
        alone = {part for parts in lists if len(parts) == 1 for part in parts}
        fewer = len(set().union(*lists)) < len(names)
        if joined and (sure or fewer or any(parts <= alone for parts in joined)):
            return separator
    return None


def _label_reader(
    table: Table, columns: list[str], task: str, settings: DataSettings
) -> Callable[[Row], Any]:
    column, cells = columns[0], table.cells(columns[0])
    require(
        task == "multi-label" or len(columns) == 1,
        f"several --label columns make a multi-label task, and this one is {task}",
    )
    separator = settings.label_separator
    if task == "multi-label" and not separator:
        separator = _list_separator(set(map(str, cells)), sure=True)
    decimal = settings.decimal or (_decimal_mark(table, column) if task == "regression" else "")

    def marked(row: Row) -> tuple[str, ...]:
        return tuple(name for name in columns if _is_marked(row.cells.get(name), name))

    def listed(row: Row) -> tuple[str, ...]:
        cell = row.cells.get(column)
        if (parts := list_of(cell)) is None:
            parts = cell.split(separator) if separator and isinstance(cell, str) else [cell]
        return tuple(dict.fromkeys(name_of(part) for part in parts if not is_empty(part)))

    def single(row: Row) -> str | float:
        if is_empty(cell := row.cells.get(column)):
            raise BadRow(f"has no label in {column!r}")
        if task != "regression":
            return name_of(cell)
        if (number := number_of(cell, decimal)) is None:
            raise BadRow(
                f"{column!r} holds {cell!r}, which is not a number with a decimal {decimal}"
            )
        return number

    return marked if columns[1:] else listed if task == "multi-label" else single


def _is_marked(cell: object, column: str) -> bool:
    name = "0" if is_empty(cell) else name_of(cell).lower()
    if name not in _YES | _NO:
        raise BadRow(f"{column!r} holds {cell!r}, where a label's column takes 0 or 1")
    return name in _YES


def _decimal_mark(table: Table, column: str) -> str:
    written = [cell.strip() for cell in table.cells(column) if isinstance(cell, str)]
    failures = {
        mark: sum(number_of(cell, mark) is None for cell in written) for mark in ("point", "comma")
    }
    if failures["point"] != failures["comma"]:
        return min(failures, key=failures.__getitem__)
    commas = [cell for cell in written if "," in cell]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        row = next(row for row in table.rows if str(row.cells.get(column)).strip() == commas[0])
        raise InputError(
            f"{table.where(row)}: the comma in {commas[0]!r} could mark decimals or thousands; "
            "add --decimal comma or --decimal point"
        )
    return "comma" if commas else "point"
