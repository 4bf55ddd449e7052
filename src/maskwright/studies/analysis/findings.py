"""The findings of a study or of a table of results."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from maskwright.errors import InputError, require
from maskwright.notices import counted
from maskwright.results import Result, record_of
from maskwright.studies.analysis.comparisons import Comparison, Summary, judge, title_of
from maskwright.studies.analysis.results import (
    Cost,
    Point,
    costs_of,
    score_of,
    searched,
    unequal_budgets,
)
from maskwright.studies.analysis.scaling import ScalingFit, fit_scaling
from maskwright.studies.analysis.scores import Score
from maskwright.studies.outline import LOSS_TASK, Cell, Outline, Records


@dataclass(frozen=True)
class Failure:
    run: str
    label: str
    error: str


@dataclass(frozen=True, repr=False)
class Findings(Result):
    """A study's scores and verdicts."""

    _shown = ("title", "comparisons", "report")

    title: str
    comparisons: list[Comparison] = field(default_factory=list)
    arms: list[Summary] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    search: list[Point] = field(default_factory=list)
    scaling: ScalingFit | None = None
    failed: list[Failure] = field(default_factory=list)
    report: Path | None = None

    def _records(self) -> list[dict[str, Any]]:
        return list(map(record_of, self.comparisons))


def findings_of_scores(
    title: str, scores: list[Score], baselines: Sequence[str], margins: Mapping[str, float]
) -> Findings:
    judged = judge(scores, baselines, margins)
    unpaired = [
        f"{title_of(one.model, one.task)}: {one.arm!r} against {one.baseline!r} leaves out seed "
        f"{', '.join(one.unpaired)}, for lack of a pair"
        for one in judged.comparisons
        if one.unpaired and one.pairs
    ]
    return Findings(title, judged.comparisons, judged.arms, scores, judged.warnings + unpaired)


def findings_of_study(outline: Outline, records: Records) -> Findings:
    cells, points = searched(outline, records)
    scores = [score_of(cell, records) for cell in cells]
    found = findings_of_scores(outline.title, scores, outline.baselines, outline.margins)
    costs = costs_of(outline, cells, records)
    warnings = [*found.warnings, *unequal_budgets(costs, outline.baselines)]
    warnings += _run_warnings(outline, records)
    try:
        scaling = None if outline.scaling is None else _scaling(outline.scaling, cells, records)
    except InputError as error:
        scaling, warnings = None, [*warnings, f"no scaling law was fitted: {error}"]
    failed = [
        Failure(key, outline.labels[key], record.error)
        for key, record in records.items()
        if record.error
    ]
    return replace(
        found, warnings=warnings, costs=costs, search=points, scaling=scaling, failed=failed
    )


def scaling_points(cells: Sequence[Cell], records: Records) -> dict[Cell, tuple[int, int, float]]:
    """Returns each cell's parameters, tokens and final loss, which may not be its lowest."""
    return {
        cell: (record.parameters, record.tokens, record.curve[-1]["loss"])
        for cell in cells
        if cell.task == LOSS_TASK and (record := records.get(cell.run)) and not record.error
    }


def _scaling(table: Mapping[str, Any], cells: Sequence[Cell], records: Records) -> ScalingFit:
    points = scaling_points(cells, records)
    require(
        len({records[cell.run].basis for cell in points}) < 2,
        "its runs differ in tokenizer, input length or held-out text",
    )
    left_out = {cell: one for cell, one in points.items() if cell.arm in table.get("leave_out", ())}
    fitted = {cell.run: one for cell, one in points.items() if cell not in left_out}
    sizes, tokens, losses = ([one[at] for one in fitted.values()] for at in range(3))
    forecast = [one[:2] for one in left_out.values()]
    fit = fit_scaling(sizes, tokens, losses, forecast=forecast, flops=table.get("flops", ()))
    tested = zip(fit.forecasts, left_out.items(), strict=True)
    return replace(
        fit, forecasts=[replace(f, arm=c.arm, measured=one[2]) for f, (c, one) in tested]
    )


def _run_warnings(outline: Outline, records: Records) -> Iterator[str]:
    if waiting := len(outline.parents) - len(records):
        yield f"{waiting:,} of {counted(len(outline.parents), 'run')} have not run yet"
    seeds = {cell.seed for cell in outline.cells}
    users = Counter(
        key
        for key, _ in {(k, cell.seed) for cell in outline.cells for k in outline.chain(cell.run)}
    )
    if len(seeds) > 1 and max(users.values()) > 1:
        yield "a stage has a `seed` of its own, so the intervals do not cover that stage's luck"
    if drifted := [outline.labels[key] for key, record in records.items() if record.drifted]:
        yield (
            f"{counted(len(drifted), 'run')}, such as {drifted[0]}, gave other weights when run "
            "again, so arms that were added later did not start from the same model"
        )
    if warned := [key for key, record in records.items() if record.warnings]:
        first = f"{outline.labels[warned[0]]}: {records[warned[0]].warnings[0]}"
        yield f"{counted(len(warned), 'run')} gave warnings, such as {first}"
