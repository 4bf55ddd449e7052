"""Writes the input rows with prediction columns, guarding against formula injection."""

import csv
import datetime
import json
import math
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

from maskwright.data.dataset import Dataset
from maskwright.data.formats.records import NestedCells
from maskwright.data.formats.text import UNDECODABLE
from maskwright.errors import require
from maskwright.notices import counted, log
from maskwright.storage import replacing
from maskwright.tasks.prediction import Prediction

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ENDS_A_LINE = re.compile("[\x85\u2028\u2029\ud800-\udfff]")  # newlines to some readers, or invalid
_EXCEL_ROWS, _EXCEL_CELL = 1_048_576, 32_767
_MAX_SCORE_COLUMNS = 20


def require_fits_excel(dataset: Dataset) -> None:
    advice = "write CSV or JSON Lines instead"
    require(len(dataset.examples) < _EXCEL_ROWS, f"a sheet holds {_EXCEL_ROWS:,} rows; {advice}")
    for example in dataset.examples:
        require(
            all(len(_text(cell)) <= _EXCEL_CELL for cell in example.cells.values()),
            f"{example.place}: an Excel cell holds {_EXCEL_CELL:,} characters; {advice}",
        )


def _prediction_columns(
    dataset: Dataset, predictions: Iterable[Prediction], flat: bool
) -> tuple[list[str], Iterator[dict[str, Any]]]:
    """Returns the prediction columns, named to avoid the input's, and each row's cells."""
    flat = flat and all(len(one.scores or ()) <= _MAX_SCORE_COLUMNS for one in predictions)

    def cells(prediction: Prediction) -> dict[str, Any]:
        row = {name: value for name, value in asdict(prediction).items() if value is not None}
        scores = row.pop("scores", {}) if flat else {}
        return row | {f"score_{label}": score for label, score in scores.items()}

    prefix, taken = "predicted_", {column.casefold() for column in dataset.all_columns}
    names = dict.fromkeys(name for one in predictions for name in cells(one))
    while any((prefix + name).casefold() in taken for name in names):
        prefix = "new_" + prefix
    rows = ({prefix + name: value for name, value in cells(one).items()} for one in predictions)
    return [prefix + name for name in names], rows


def _grid(dataset: Dataset, predictions: Iterable[Prediction]) -> Iterator[list[Any]]:
    names, added = _prediction_columns(dataset, predictions, flat=True)
    yield (columns := [*dataset.all_columns, *names])
    for example, new in zip(dataset.examples, added, strict=True):
        cells = {**example.cells, **new}
        yield [cells.get(column) for column in columns]


def _text(cell: object) -> str:
    if isinstance(cell, list | dict):
        cell = json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None else UNDECODABLE.sub("\ufffd", str(cell))


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def write_records(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    """Writes records as CSV."""
    rows = [[_escape_formula(_text(cell)) for cell in record.values()] for record in records]
    encoding = "utf-8" if all(cell.isascii() for row in rows for cell in row) else "utf-8-sig"
    with replacing(path) as staged, staged.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([list(records[0]), *rows])


def _write_delimited(
    separator: str, dataset: Dataset, path: Path, predictions: Iterable[Prediction]
) -> None:
    if separator == "," and dataset.separator == ";":  # as the user's spreadsheet expects
        separator = ";"
    # Excel reads UTF-8 only after a byte-order mark.
    plain = all(_text(cell).isascii() for row in _grid(dataset, predictions) for cell in row)
    escaped = 0
    with path.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        for row in _grid(dataset, predictions):
            texts = list(map(_text, row))
            writer.writerow(safe := list(map(_escape_formula, texts)))
            escaped += sum(map(str.__ne__, safe, texts))
    if escaped:
        log.info(
            f"put ' before {counted(escaped, 'cell')} that a spreadsheet would run as a formula; "
            ".xlsx and .jsonl keep such text as it is"
        )


def _write_json(
    lines: bool, dataset: Dataset, path: Path, predictions: Iterable[Prediction]
) -> None:
    _, added = _prediction_columns(dataset, predictions, flat=False)
    before, between, after = ("", "\n", "\n") if lines else ("[\n", ",\n", "\n]\n")
    with path.open("w", encoding="utf-8") as file:
        for example, new in zip(dataset.examples, added, strict=True):
            own = example.cells.nested if isinstance(example.cells, NestedCells) else example.cells
            text = json.dumps({**own, **new}, ensure_ascii=False, default=str)
            if "NaN" in text or "Infinity" in text:  # not valid JSON numbers
                text = json.dumps(
                    json.loads(text, parse_constant=lambda _: None), ensure_ascii=False
                )
            file.write(before + _ENDS_A_LINE.sub(lambda m: f"\\u{ord(m[0]):04x}", text))
            before = between
        file.write(after)


def _write_excel(dataset: Dataset, path: Path, predictions: Iterable[Prediction]) -> None:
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
    """Returns whether Excel can store the value exactly as a non-text cell."""
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return getattr(value, "tzinfo", None) is None
    if isinstance(value, int):
        return abs(value) < 10**15
    return value is None or (isinstance(value, float) and math.isfinite(value))


FORMATS: dict[str, Callable[[Dataset, Path, Iterable[Prediction]], None]] = {
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".jsonl": partial(_write_json, True),
    ".json": partial(_write_json, False),
    ".xlsx": _write_excel,
}


class Spool:
    """Predictions buffered in a temporary file. Re-iterable, but by one reader at a time."""

    def __enter__(self) -> Self:
        self._file, self._count = tempfile.TemporaryFile(), 0
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, prediction: Prediction) -> None:
        pickle.dump(prediction, self._file)
        self._count += 1

    def __iter__(self) -> Iterator[Prediction]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))
