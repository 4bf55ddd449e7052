"""Fine-tuning a model on labelled data, once or for each of several seeds."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Literal, Unpack, overload

from maskwright.allocator import keeping_freed_memory
from maskwright.data import frames
from maskwright.errors import require, require_positive, require_switch
from maskwright.finetuning.auto import model_for
from maskwright.finetuning.estimate import FinetuneEstimate, estimate
from maskwright.finetuning.fit import FitResult, fit
from maskwright.finetuning.plan import FinetunePlan, plan_fit
from maskwright.finetuning.recipes import with_recipe
from maskwright.finetuning.result import Finetuned, SeedSpread
from maskwright.finetuning.splits import read_splits, task_to_learn
from maskwright.inference.backends import usable_heads
from maskwright.inference.predictor import Predictor
from maskwright.locations import RUN_FILE, ModelLike
from maskwright.model.io import load_model
from maskwright.notices import hushed, log
from maskwright.options import keywords
from maskwright.options.base import Data, takes
from maskwright.options.finetuning import FinetuneOptions, merge_options
from maskwright.options.parsing import as_path, parse
from maskwright.results import holding
from maskwright.scoring.names import LOWER_IS_BETTER
from maskwright.spec.info import ModelInfo
from maskwright.storage import PARTIAL, PathLike, require_vacant
from maskwright.training.distributed import Distributed, joined_processes
from maskwright.training.run_folder import SEED_RESULTS, RunFolder, clear_runs, runs_in
from maskwright.writers.tables import write_records


@overload
def finetune(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    seeds: int | None = None,
    overwrite: bool = False,
    dry_run: Literal[False] = False,
    **options: Unpack[keywords.Finetune],
) -> Finetuned: ...
@overload
def finetune(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    seeds: int | None = None,
    overwrite: bool = False,
    dry_run: Literal[True],
    **options: Unpack[keywords.Finetune],
) -> FinetuneEstimate: ...
@takes(FinetuneOptions)
def finetune(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    seeds: int | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    **options: Unpack[keywords.Finetune],
) -> Finetuned | FinetuneEstimate:
    """Trains a model on labelled data: a file, a folder, a frame or a list of rows.

    The columns and the task are found. The result predicts, evaluates and saves.
    The model `auto` is a public one, chosen for the data and this machine.
    `dry_run` trains nothing, and returns what was read, the plan and its time.
    `out` is a folder for the run, where the same call resumes; `overwrite` starts afresh there.
    `seeds` trains so many times, and returns the median run.
    The options win over the TOML file `config`.
    """
    started = time.perf_counter()
    settings = parse(FinetuneOptions, options, config, merge_options)
    require_positive(seeds=seeds)
    require(not frames.is_table(model), "the model comes first, and then the data")
    require(
        out is None or isinstance(out, str | os.PathLike),
        "--out must be a folder. Texts and labels go together, as in `zip(texts, labels)`",
    )
    require_switch(overwrite=overwrite, dry_run=dry_run)
    folder = None if out is None else as_path(out)
    with joined_processes() as distributed:
        if folder:
            distributed.on_main(partial(_require_usable, folder, bool(seeds), overwrite))
        paths = (
            []
            if not folder or overwrite
            else [folder]
            if not seeds
            else sorted(folder.glob("seed-*/"))
        )
        stored = list(map(RunFolder, paths))
        settings = with_recipe(settings, stored)
        splits = read_splits(data, settings)
        info = model_for(model, splits, settings, stored)
        inputs = info, task_to_learn(info, splits.spec, settings), splits.train, splits.valid
        if dry_run:
            once = estimate(plan_fit(*inputs, settings))
            return replace(once, minutes=once.minutes * (seeds or 1))
        if folder and overwrite and distributed.on_main(folder.exists):
            with hushed():
                plan = plan_fit(*inputs, settings)
                distributed.on_main(partial(_make_way, plan, folder, bool(seeds)))

        def train(seed: int, path: Path | None) -> FitResult:
            with keeping_freed_memory():
                run, since = RunFolder(path) if path else None, None if seeds else started
                return fit(*inputs, replace(settings, seed=seed), run, since)

        if seeds:
            return _over_seeds(
                range(settings.seed, settings.seed + seeds), folder, distributed, train
            )
        fitted = train(settings.seed, folder)
        return holding(fitted.summary, fitted.predictor)


def _require_usable(out: Path, for_seeds: bool, overwrite: bool) -> None:
    has_seeds = any(out.glob(f"seed-*/{RUN_FILE}"))
    if overwrite and (has_seeds or (out / RUN_FILE).exists()):
        runs_in(out, for_seeds)
    elif for_seeds:
        results = (SEED_RESULTS, SEED_RESULTS + PARTIAL) if has_seeds else ()
        require_vacant(out, (*(one.name for one in out.glob("seed-*/")), *results))
    else:
        RunFolder(out).require_usable()


def _make_way(plan: FinetunePlan, out: Path, for_seeds: bool) -> None:
    """Deletes the earlier run, once the new one's models have loaded."""
    RunFolder(out).require_outside(plan.train.path, plan.valid.path)
    for info in (plan.model, *(one.teacher.info for one in plan.stages if one.teacher)):
        RunFolder(out).require_outside(info.location.folder)
        load_model(info, usable_heads(info))
    clear_runs(out, for_seeds)


def _over_seeds(
    seeds: range,
    out: Path | None,
    distributed: Distributed,
    train: Callable[[int, Path | None], FitResult],
) -> Finetuned:
    """Returns the run with the median score, or the lower of the two in the middle."""
    runs, predictors = {}, {}
    for number, seed in enumerate(seeds, 1):
        log.info(f"seed {seed}, run {number} of {len(seeds)}")
        fitted = train(seed, out and out / f"seed-{seed}")
        # A model that is in a folder need not stay in memory too.
        runs[seed], predictors[seed] = fitted.summary, None if out else fitted.predictor
    metric = runs[seeds[0]].metric
    scores = {seed: getattr(run, metric) for seed, run in runs.items()}
    if out:
        kind = {"metric": metric, "better": "lower" if metric in LOWER_IS_BETTER else "higher"}
        arm = out.resolve().name
        rows = [{"arm": arm, "seed": seed, "score": one, **kind} for seed, one in scores.items()]
        distributed.on_main(partial(write_records, out / SEED_RESULTS, rows))
    values = list(scores.values())
    spread = SeedSpread(
        *(median(values), fmean(values), stdev(values) if values[1:] else None),
        *(min(values), max(values), scores),
    )
    middle = sorted(scores, key=scores.__getitem__)[(len(scores) - 1) // 2]
    predictor = predictors[middle] or Predictor(
        ModelInfo(runs[middle]).in_memory(), fitted.predictor.options
    )
    return holding(replace(runs[middle], seeds=spread), predictor)
