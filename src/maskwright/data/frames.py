"""Rows that a program holds: frames, series, arrays and lists, of texts, tuples or records.

pandas, Polars, Arrow, NumPy and `datasets` are known by their methods, so none is imported.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from maskwright.data.formats.records import row_of
from maskwright.data.rows import TEXT_NAMES, Row, RowError, listed
from maskwright.data.settings import DataSettings
from maskwright.data.table import Table
from maskwright.errors import InputError, require

# One word, or anything that ends as the name of a file or a folder does.
_LIKE_A_PATH = re.compile(r"[!-~]*|[^\n]*(\w\.[A-Za-z]\w{0,6}|\w[/\\])")
_ROWS_AT_ONCE = 4096


class Item(NamedTuple):
    """One row, as plain Python values."""

    place: str
    value: Any


def is_path(data: object) -> bool:
    """Whether it names a file, where a string could also be a text."""
    if isinstance(data, str):
        return bool(_LIKE_A_PATH.fullmatch(data)) or is_existing(data)
    return isinstance(data, os.PathLike)


def is_existing(name: str) -> bool:
    with suppress(OSError, ValueError, RuntimeError):  # a text may be too long for a name
        return Path(name).expanduser().exists()
    return False


def is_record(data: object, settings: DataSettings) -> bool:
    """Whether it is one record, and not a mapping from names to whole columns."""
    if not isinstance(data, Mapping) or not data or not all(map(_is_column, data.values())):
        return isinstance(data, Mapping)
    # A tagger's record is lists too: of words, and perhaps of their tags.
    cells = (cell for column in data.values() for cell in column)
    return settings.label_kind == "tags" and not any(
        _is_column(cell) or (isinstance(cell, str) and " " in cell.strip()) for cell in cells
    )


def is_empty(data: object) -> bool:
    return _is_column(data) and not len(data)  # type: ignore[arg-type]


def index_of(data: object) -> Any:
    """Returns a pandas object's index, by which results line up with its rows, or else None."""
    return getattr(data, "index", None) if hasattr(data, "iloc") else None


def items_of(data: Any, name: str = "data") -> Iterator[Item]:
    index = index_of(data)
    places = (f"record {n}" for n in count(1)) if index is None else (f"index {i}" for i in index)
    return map(Item, places, map(_plain, _values(data, name)))


def table_of(
    data: object, name: str, settings: DataSettings, labelled: bool, part_rows: int | None = None
) -> Table | None:
    """Reads the rows as a table, or gives None for no rows. `name` is the argument's."""
    items = items_of(data, name)
    if (first := next(items, None)) is None:
        return None
    table = Table(name, settings.skip_bad if labelled else None, part_rows=part_rows)
    table.quiet, items = not labelled, chain([first], items)
    if not isinstance(first.value, list):
        return table.started(type(data).__name__, (row(*item) for item in items))
    words = settings.label_kind == "tags" and not labelled
    if words and not any(isinstance(value, list) for value in first.value):
        items, first = (Item(place, [value]) for place, value in items), Item("", [first.value])
    names = _names_by_position(name, first.value, settings, labelled)
    table.has_header = False if names[0].isdecimal() else None
    return table.started("tuples", (_by_position(*item, names) for item in items))


def _values(data: Any, name: str) -> Iterable[Any]:
    if isinstance(data, Mapping):
        return _by_row(data, name)
    if hasattr(data, "itertuples"):  # pandas
        names = list(map(str, data.columns))
        require(len(set(names)) == len(names), f"{name}: a column's name recurs: {listed(names)}")
        starts = range(0, len(data), _ROWS_AT_ONCE)
        parts = (_without_gaps(data.iloc[at : at + _ROWS_AT_ONCE]) for at in starts)
        rows = (list(one) for part in parts for one in part.itertuples(index=False, name=None))
        unnamed = list(data.columns) == list(range(len(names)))
        return rows if unnamed else (dict(zip(names, one, strict=True)) for one in rows)
    if hasattr(data, "iloc"):
        require(
            data.index.dtype.kind != "O" or not set(TEXT_NAMES) & set(data.index[:100]),
            f"{name}: this Series looks like one row of a frame; give `row.to_dict()`, or a column",
        )
        return _without_gaps(data)  # type: ignore[no-any-return]
    if hasattr(data, "iter_rows"):  # Polars
        return data.iter_rows(named=True)  # type: ignore[no-any-return]
    if hasattr(data, "to_pylist"):  # Arrow
        starts = range(0, len(data), _ROWS_AT_ONCE)
        return chain.from_iterable(data.slice(at, _ROWS_AT_ONCE).to_pylist() for at in starts)
    if fields := getattr(getattr(data, "dtype", None), "names", None):  # NumPy's records
        return (dict(zip(fields, one, strict=True)) for one in data.tolist())
    # Iterating over any other kind of frame might give its columns' names.
    usable = not isinstance(data, str | bytes | bytearray) and not hasattr(type(data), "columns")
    with suppress(TypeError):
        if usable:
            return iter(data)  # type: ignore[no-any-return]
    raise InputError(
        f"{name}: a {type(data).__name__} is not understood; give a path, a frame of pandas, "
        "Polars or Arrow, a Dataset, or a list or array of texts, tuples or records"
    )


def _without_gaps(frame: Any) -> Any:
    """Puts None for each of pandas' missing values, which are of several types."""
    return frame.astype(object).where(frame.notna(), None)


def _by_row(columns: Mapping[Any, Any], name: str) -> Iterator[dict[Any, Any]]:
    for key, column in columns.items():
        require(
            not (hasattr(column, "column_names") or hasattr(type(column), "columns")),
            f"{name}: holds the tables {listed(list(columns))}; give one, such as {name}[{key!r}]",
        )
        require(_is_column(column), f"{name}: {key!r} is not a column; put a record in a list")
    require(len(set(map(len, columns.values()))) < 2, f"{name}: its columns differ in length")
    rows = zip(*(_values(column, name) for column in columns.values()), strict=True)
    return (dict(zip(columns, one, strict=True)) for one in rows)


def _is_column(value: object) -> bool:
    sized = isinstance(value, Sized) and getattr(value, "ndim", 1) > 0
    return sized and not isinstance(value, str | bytes | Mapping)


def _plain(value: Any) -> Any:
    if type(value) is str:
        return value
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        record = value if isinstance(value, Mapping) else value._asdict()
        return {str(key): _plain(cell) for key, cell in record.items()}
    for method in ("tolist", "to_list"):
        if hasattr(value, method):
            value = getattr(value, method)()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def row(place: str, value: object) -> Row | RowError:
    if isinstance(value, str | dict):
        return row_of(place, value)
    return RowError(place, f"is {_described(value)}, not a text or a record")


def _described(value: object) -> str:
    return "missing" if value is None or value != value else f"of the type {type(value).__name__}"


def _names_by_position(
    name: str, first: list[Any], settings: DataSettings, labelled: bool
) -> list[str]:
    """Names a tuple's values: the task's inputs in order, and then the label."""
    schema, numbers = settings.schema, [str(number + 1) for number in range(len(first))]
    inputs = schema.inputs if schema else ("text", "text_pair")
    if labelled and not schema and all(isinstance(value, list) for value in first):
        inputs = ("tokens",)
    unscored = schema and not schema.needs_labels and len(first) == len(inputs)
    has_label = labelled and not unscored
    single = "text_pair" in inputs and not settings.needs_pairs
    # A text and its label come in either order, which the cells will show.
    if settings.text or settings.label or (has_label and single and len(first) == 2):
        return numbers
    most = 1 if single and settings.remembered else len(inputs)
    require(
        0 < len(first) - has_label <= most,
        f"{name}: its rows have {len(first)} values, where {' and '.join(inputs[:most])}"
        f"{' and a label' if has_label else ''} would be read; `text` names a value by its number",
    )
    label = "answer" if "question" in inputs else "label"
    return [*inputs[: len(first) - has_label], *([label] if has_label else [])]


def _by_position(place: str, values: object, names: list[str]) -> Row | RowError:
    if not isinstance(values, list) or len(values) != len(names):
        return RowError(place, f"does not have {len(names)} values, as the first row has")
    cells = dict(zip(names, values, strict=True))
    for column in cells.keys() & {"text", "text_pair", "question", "context"}:
        if not isinstance(cells[column], str):
            return RowError(place, f"its {column} is {_described(cells[column])}, not a string")
    return Row(place, cells)
