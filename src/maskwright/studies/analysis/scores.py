"""The table that every comparison starts from: a score for each arm and seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from maskwright.data import frames
from maskwright.data.cells import decoded, name_of, number_of
from maskwright.data.rows import Row, listed
from maskwright.data.settings import DataSettings
from maskwright.data.table import BadRow, Table, is_empty
from maskwright.data.tables import read_table
from maskwright.errors import InputError, require, suggestion

_NEEDED, _OPTIONAL = ("arm", "seed", "score"), ("task", "model", "metric", "better", "basis", "run")
_MISSING = {"nan", "na", "n/a", "#n/a", "none", "null", "failed", "-"}
_LARGEST = 1e100


@dataclass(frozen=True)
class Score:
    arm: str
    seed: str
    score: float | None  # None where the run failed, or has not run
    task: str = ""
    model: str = ""
    metric: str = ""
    better: str = "higher"
    basis: str = ""  # scores with different bases are not comparable
    run: str = ""


def read_scores(sources: Sequence[object], lower: bool) -> list[Score]:
    places: dict[tuple[str, ...], str] = {}
    scores = []
    for source in sources:
        for place, one in _scores_in(_table(source), lower):
            if (key := (one.arm, one.seed, one.task, one.model)) in places:
                raise InputError(
                    f"{place}: arm {one.arm!r} has seed {one.seed} already, at {places[key]}; "
                    "a column `task` or `model` tells such rows apart"
                )
            places[key] = place
            scores.append(one)
    return scores


def _table(source: object) -> Table:
    if not isinstance(source, Path):
        if table := frames.table_of(source, "results", DataSettings(), labelled=False):
            return table
        raise InputError("no results were given")
    require(source.exists(), f"{source}: no such file")
    require(not source.is_dir(), f"{source}: is a folder; `report` reads a study's folder")
    return read_table(source, DataSettings(header=True), labelled=False)


def _scores_in(table: Table, lower: bool) -> list[tuple[str, Score]]:
    columns = {name: found for name in (*_NEEDED, *_OPTIONAL) if (found := table.first_of(name))}
    for name in _NEEDED:
        require(
            name in columns,
            f"{table.name}: has no column {name!r}, only {listed(table.columns)}"
            + suggestion(name, set(table.columns) - set(columns.values())),
        )
    written = [cell for cell in table.cells(columns["score"]) if isinstance(cell, str)]
    commas, points = (sum(mark in cell for cell in written) for mark in ",.")
    mark = "comma" if commas > points else "point"

    def score(row: Row) -> tuple[str, Score]:
        cells = {name: row.cells.get(column) for name, column in columns.items()}
        value = _number(cells.pop("score"), mark)
        names = {
            name: name_of(cell) if name == "seed" else normalize("NFC", decoded(str(cell)).strip())
            for name, cell in cells.items()
            if not is_empty(cell)
        }
        for name in {"arm", "seed"} - names.keys():
            raise BadRow(f"has no {name}")
        allowed = ["lower"] if lower else ["higher", "lower"]
        if names.setdefault("better", allowed[0]) not in allowed:
            hint = " with --lower-is-better" if lower else ""
            raise BadRow(f"`better` must be {' or '.join(allowed)}{hint}, not {names['better']!r}")
        return table.where(row), Score(score=value, **names)

    return table.parsed(score)


def _number(cell: object, mark: str) -> float | None:
    if is_empty(cell) or str(cell).strip().lower() in _MISSING:
        return None
    # Read as thousands, 0,851 would become 851.
    value = None if mark == "point" and "," in str(cell) else number_of(cell, mark)
    if value is None or abs(value) > _LARGEST:
        raise BadRow(f"its score {cell!r} is not a number with a decimal {mark}")
    return value / 100 if str(cell).strip().endswith("%") else value
