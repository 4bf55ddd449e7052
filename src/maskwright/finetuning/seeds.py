"""One fine-tuning run for each of several seeds."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median, stdev

from maskwright.finetuning.result import Finetuned, SeedSpread
from maskwright.locations import RUN_FILE
from maskwright.notices import log
from maskwright.scoring.names import LOWER_IS_BETTER
from maskwright.storage import PARTIAL, require_vacant
from maskwright.training.distributed import Ranks
from maskwright.writers.tables import write_records

_RESULTS = "results.csv"


def require_usable_for_seeds(out: Path) -> None:
    runs = [one.parent.name for one in out.glob(f"seed-*/{RUN_FILE}")]
    begun = [one.name for one in out.glob("seed-*") if one.is_dir()]
    require_vacant(out, (*begun, *([_RESULTS, _RESULTS + PARTIAL] if runs else [])))


def over_seeds(
    seeds: range, out: Path, ranks: Ranks, train: Callable[[int, Path], Finetuned]
) -> Finetuned:
    """The run with the median score, or the lower of the two in the middle."""
    runs = {}
    for number, seed in enumerate(seeds, 1):
        log.info(f"seed {seed}, run {number} of {len(seeds)}")
        runs[seed] = train(seed, out / f"seed-{seed}")
    metric = runs[seeds[0]].metric
    scores = {seed: getattr(run, metric) for seed, run in runs.items()}
    kind = {"metric": metric, "better": "lower" if metric in LOWER_IS_BETTER else "higher"}
    arm = out.resolve().name
    rows = [{"arm": arm, "seed": seed, "score": score, **kind} for seed, score in scores.items()]
    ranks.led(lambda: write_records(out / _RESULTS, rows))
    values = list(scores.values())
    spread = SeedSpread(
        *(median(values), fmean(values), stdev(values) if values[1:] else None),
        *(min(values), max(values), scores),
    )
    middle = sorted(scores, key=scores.__getitem__)[(len(scores) - 1) // 2]
    return replace(runs[middle], seeds=spread)
