"""Comparing results that were made elsewhere. Nothing here needs torch."""

from typing import Unpack

from maskwright.errors import InputError, require, require_positive
from maskwright.options.parsing import Paths, as_path, as_paths, checked
from maskwright.options.studies import CompareOptions
from maskwright.reports.pages import is_our_page
from maskwright.storage import PathLike, require_vacant
from maskwright.studies.analysis.comparisons import EVERY_TASK
from maskwright.studies.analysis.findings import Findings, findings_of_scores
from maskwright.studies.analysis.report import FILES, published
from maskwright.studies.analysis.scores import read_scores


def compare(
    results: Paths, out: PathLike | None = None, **options: Unpack[CompareOptions]
) -> Findings:
    """From tables with the columns `arm`, `seed` and `score`, and perhaps `task` and `model`.

    The baseline is by default the first arm. `out` is a folder for the report and the tables.
    """
    given, paths = checked(options, CompareOptions), as_paths(results)
    require(paths, "no results were given")
    require_positive(margin=given.get("margin"))
    folder = None if out is None else as_path(out)
    if folder:
        require_vacant(folder, ignoring=FILES if is_our_page(folder / FILES[0]) else ())
        inside = [path for path in paths if path.resolve().parent == folder.resolve()]
        require(not inside, f"--out {folder} holds the results themselves; name another folder")
    scores = read_scores(paths, given.get("lower_is_better", False))
    margins = {EVERY_TASK: given["margin"]} if "margin" in given else {}
    try:
        require(len({one.arm for one in scores}) > 1, f"has the one arm {scores[0].arm!r}")
        found = findings_of_scores(
            paths[0].stem, scores, given.get("baseline", [scores[0].arm]), margins
        )
    except InputError as error:
        raise InputError(f"{paths[0]}: {error}") from None
    return published(found, folder)
