"""JSON Lines, JSON and Parquet files as rows."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from maskwright.data.formats.text import TextFile
from maskwright.data.rows import Row, RowError
from maskwright.errors import InputError, first_line

JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
MAX_JSON_CHARACTERS = 256_000_000  # one JSON value cannot be streamed


class NestedCells(dict[str, object]):
    """A record flattened to cells named `outer.inner`. `nested` keeps the original."""

    def __init__(self, nested: dict[str, object]) -> None:
        super().__init__(_flattened(nested))
        self.nested = nested


def is_json_object(line: str) -> bool:
    try:
        return line.lstrip().startswith("{") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def json_form(file: TextFile) -> str | None:
    """Returns "json", "lines" or None. Names often mislead, so the content takes priority."""
    filled = list(islice((line for line in file.lines() if line.strip()), 2))
    one_object_a_line = bool(filled) and is_json_object(filled[0])
    if file.suffix == ".json" and filled and not (one_object_a_line and filled[1:]):
        return "json"
    return "lines" if file.suffix in JSON_LINES_SUFFIXES or one_object_a_line else None


def json_lines_rows(file: TextFile) -> Iterator[Row | RowError]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                yield row_of(f"line {number}", json.loads(line, strict=False))
            except (ValueError, RecursionError) as error:
                yield RowError(f"line {number}", f"not valid JSON: {getattr(error, 'msg', error)}")


def json_rows(content: object) -> Iterator[Row | RowError]:
    """Yields rows from a list, columns, an object keyed by id, or an object that wraps a list."""
    for number, record in enumerate(_records(content), 1):
        yield row_of(f"record {number}", record)


def json_content(file: TextFile) -> object:
    text = "".join(file.head(MAX_JSON_CHARACTERS))
    if len(text) > MAX_JSON_CHARACTERS:
        raise InputError(
            f"{file.path}: a JSON file is read whole, and this one is past the limit of "
            f"{MAX_JSON_CHARACTERS:,} characters; save it as JSON Lines"
        )
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(f"{file.path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{file.path}: the JSON is nested too deeply") from None


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15" or path.suffix.lower() == ".parquet"


def parquet_rows(path: Path) -> Iterator[Row | RowError]:
    import pyarrow
    import pyarrow.parquet

    number = 0
    try:
        with pyarrow.parquet.ParquetFile(path) as table:
            for batch in table.iter_batches(batch_size=256):
                for record in batch.to_pylist():
                    number += 1
                    yield row_of(f"record {number}", record)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {first_line(error)}") from None


def _records(content: object) -> list[object]:
    if isinstance(content, list):
        return content
    if isinstance(content, dict):
        values = list(content.values())
        lists = [value for value in values if isinstance(value, list) and value]
        if columns := _as_columns(values):
            return [dict(zip(content, row, strict=True)) for row in zip(*columns, strict=True)]
        if all(isinstance(value, dict) for value in values):
            return values
        if len(lists) == 1 and (len(values) == 1 or isinstance(lists[0][0], dict)):
            return lists[0]
    return [content]


def _as_columns(values: list[object]) -> list[list[object]]:
    """Returns the values as columns, or nothing if they are not.

    Data frames save columns as lists of one length, or as objects keyed by row number.
    """
    columns = [
        list(value.values())
        if isinstance(value, dict) and all(map(str.isdecimal, value))
        else value
        for value in values
    ]
    lists = [
        one for one in columns if isinstance(one, list) and one and not isinstance(one[0], dict)
    ]
    return lists if len(lists) == len(values) and len(set(map(len, lists))) == 1 else []


def row_of(place: str, record: object) -> Row | RowError:
    if isinstance(record, str):
        return Row(place, {"text": record})
    if isinstance(record, dict):
        return Row(place, NestedCells(record))
    return RowError(place, "is neither an object nor a string")


def _flattened(record: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
