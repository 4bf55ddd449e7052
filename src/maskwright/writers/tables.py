"""The user's rows with predictions beside them, where no cell can become a formula."""

import csv
import datetime
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from maskwright.errors import require
from maskwright.notices import counted, log
from maskwright.readers.labelled.dataset import Dataset
from maskwright.readers.records import Record
from maskwright.readers.text import UNDECODABLE
from maskwright.tasks.labelled.prediction import Prediction

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_EXCEL_ROWS, _EXCEL_CELL = 1_048_576, 32_767
_MOST_SCORE_COLUMNS = 20


def require_fits_excel(dataset: Dataset) -> None:
    advice = "write CSV or JSON Lines instead"
    require(len(dataset.examples) < _EXCEL_ROWS, f"a sheet holds {_EXCEL_ROWS:,} rows; {advice}")
    for example in dataset.examples:
        require(
            all(len(_text(cell)) <= _EXCEL_CELL for cell in example.cells.values()),
            f"{example.place}: an Excel cell holds {_EXCEL_CELL:,} characters; {advice}",
        )


def _added(dataset: Dataset, predictions: Sequence[Prediction], flat: bool) -> list[dict[str, Any]]:
    """Each row's new cells, under names that the user's columns do not have."""
    rows = [{k: v for k, v in asdict(one).items() if v is not None} for one in predictions]
    if flat and all(len(row.get("scores", ())) <= _MOST_SCORE_COLUMNS for row in rows):
        for row in rows:
            row |= {f"score_{label}": score for label, score in row.pop("scores", {}).items()}
    prefix, taken = "predicted_", {column.casefold() for column in dataset.all_columns}
    names = {name for row in rows for name in row}
    while any((prefix + name).casefold() in taken for name in names):
        prefix = "new_" + prefix
    return [{prefix + name: value for name, value in row.items()} for row in rows]


def _grid(dataset: Dataset, predictions: Sequence[Prediction]) -> Iterator[list[Any]]:
    added = _added(dataset, predictions, flat=True)
    columns = [*dataset.all_columns, *dict.fromkeys(name for row in added for name in row)]
    yield columns
    for example, new in zip(dataset.examples, added, strict=True):
        cells = {**example.cells, **new}
        yield [cells.get(column) for column in columns]


def _text(cell: object) -> str:
    if isinstance(cell, list | dict):
        cell = json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None else UNDECODABLE.sub("\ufffd", str(cell))


def _write_delimited(
    separator: str, dataset: Dataset, path: Path, predictions: Sequence[Prediction]
) -> None:
    rows, guarded = [list(map(_text, row)) for row in _grid(dataset, predictions)], 0
    for row in rows:
        for at, text in enumerate(row):
            if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
                row[at], guarded = "'" + text, guarded + 1
    if guarded:
        log.info(
            f"put ' before {counted(guarded, 'cell')} that a spreadsheet would run as a formula; "
            ".xlsx and .jsonl keep such text as it is"
        )
    if separator == "," and dataset.separator == ";":  # as the user's spreadsheet expects
        separator = ";"
    # Excel reads UTF-8 only after a byte-order mark.
    plain = all(text.isascii() for row in rows for text in row)
    with path.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)


def _write_json(
    lines: bool, dataset: Dataset, path: Path, predictions: Sequence[Prediction]
) -> None:
    records = []
    for example, new in zip(
        dataset.examples, _added(dataset, predictions, flat=False), strict=True
    ):
        own = example.cells.nested if isinstance(example.cells, Record) else example.cells
        records.append(json.dumps({**own, **new}, ensure_ascii=False, default=str))
    text = "\n".join(records) if lines else "[\n" + ",\n".join(records) + "\n]"
    # Some readers would end a line at these.
    text = re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda m: f"\\u{ord(m[0]):04x}", text)
    path.write_text(text + "\n", encoding="utf-8")


def _write_excel(dataset: Dataset, path: Path, predictions: Sequence[Prediction]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, cut = Workbook(write_only=True), 0
    sheet = book.create_sheet("predictions")
    for row in _grid(dataset, predictions):
        cells = list(row)
        for at, value in enumerate(row):
            if not _is_native(value):
                text = _NOT_IN_XML.sub(lambda m: f"_x{ord(m[0]):04X}_", _text(value))
                cut += len(text) > _EXCEL_CELL
                cells[at] = WriteOnlyCell(sheet, text)
                cells[at].data_type = "s"
        sheet.append(cells)
    book.save(path)
    if cut:
        log.warning(f"cut {counted(cut, 'cell')} to Excel's limit; .jsonl would keep them whole")


def _is_native(value: object) -> bool:
    """Whether Excel keeps it exactly as something other than text."""
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return getattr(value, "tzinfo", None) is None
    if isinstance(value, int):
        return abs(value) < 10**15
    return value is None or (isinstance(value, float) and math.isfinite(value))


FORMATS: dict[str, Callable[[Dataset, Path, Sequence[Prediction]], None]] = {
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".jsonl": partial(_write_json, True),
    ".json": partial(_write_json, False),
    ".xlsx": _write_excel,
}
