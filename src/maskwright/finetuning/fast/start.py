"""Where the fast recipe starts: a head fitted to the frozen encoder, or the model as it is."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from maskwright.arrays import Floats, Ints
from maskwright.finetuning.encoding import folds_of
from maskwright.finetuning.fast.features import FrozenPasses
from maskwright.finetuning.fast.head import FittedHead, Sample, fit_head
from maskwright.finetuning.fast.rounds import Weights
from maskwright.finetuning.fast.schedule import Schedule
from maskwright.finetuning.fast.suitability import is_single
from maskwright.model.heads import TaskHead
from maskwright.notices import counted, hushed, log
from maskwright.objectives.labelled import EncodedDataset, windows_of
from maskwright.objectives.outputs import aggregated, in_groups
from maskwright.seeds import Purpose, generator
from maskwright.tasks.base import Encoded, TrainingInstance
from maskwright.tasks.windows import Window, by_window

_FOLDS = 5
_NAMES_HELP_BELOW = 20  # rows a label


@dataclass(frozen=True)
class Start:
    by_split: list[Weights]
    on_training: Weights
    on_all: Weights | None = None  # with the held-out examples too
    head: FittedHead | None = None
    sample: int = 0
    # Features are known by their windows' identity, so the windows must outlive them.
    examples: Sequence[list[TrainingInstance]] = ()

    def __str__(self) -> str:
        if not self.head:
            return "the model as it came"
        names = " and the labels' names" if self.head.uses_names else ""
        return f"a head fitted to the frozen features of {counted(self.sample, 'example')}{names}"


def scored_windows(encoded: Sequence[Encoded]) -> list[Window]:
    return [window for one in encoded for window in one.windows]


def fitted_start(
    schedule: Schedule, data: EncodedDataset, passes: FrozenPasses, size: int, depth: int
) -> Start:
    """Fits a head to `size` examples. The states at `depth` of all that it reads are kept."""
    plan, task, name = schedule.plan, data.task, data.task.head.name
    if not schedule.fits_head:
        return Start([{}] * (plan.folds or 1), {})
    pools = not task.head.per_token
    sample = _sample(schedule, data, size, pools)
    log.info(f"the frozen encoder reads {counted(len(sample.folds), 'example')}, for a head")
    windows = list(windows_of(sample.examples))
    scored = scored_windows(data.valid_encoded) if pools else []
    passes.read(list({id(one): one for one in (*windows, *scored)}.values()), name, depth)

    def fitted() -> FittedHead:
        head = deepcopy(passes.model.head(TaskHead)).cpu()
        return fit_head(task, head, passes.features(windows), sample, pools, plan.folds or 0)

    # The answerability classifier is not fitted, so until it trains it must decline nothing.
    state = passes.model.state_dict().items()
    silent = {n: torch.zeros(one.shape) for n, one in state if n.startswith("heads.answerable.out")}

    def named(weights: Weights) -> Weights:
        return silent | {f"heads.{name}.{key}": one for key, one in weights.items()}

    head = passes.distributed.on_main(fitted)
    by_split = list(map(named, head.by_fold or [head.on_training]))
    on_all = head.on_all and named(head.on_all)
    return Start(
        by_split, named(head.on_training), on_all, head, len(sample.folds), sample.examples
    )


def outputs_from_features(passes: FrozenPasses, data: EncodedDataset) -> list[Any]:
    """Runs the model's head alone, on the features that were kept."""
    model = passes.model.eval()

    def each_output() -> Iterator[Floats]:
        for group in in_groups(model, scored_windows(data.valid_encoded)):
            with torch.no_grad():
                rows = model.head(TaskHead)(passes.features(group).to(model.words.device))
            yield from by_window(rows.cpu().numpy().astype(np.float64), group)

    return aggregated(data.task, data.valid_encoded, each_output())


def _sample(schedule: Schedule, data: EncodedDataset, size: int, pools: bool) -> Sample:
    plan, task, options = schedule.plan, data.task, schedule.plan.options
    chosen = _drawn(schedule, data, size)
    rows = [data.rows[i] for i in chosen]
    if plan.fold_of is None:
        folds = folds_of(
            task, [plan.train.examples[row] for row in rows], _FOLDS, options.split_seed
        )
    else:
        folds = plan.fold_of[rows]
    refits = pools and size == len(data.instances) and options.valid_share is None
    few = size < _NAMES_HELP_BELOW * len(task.spec.labels)
    names = task.label_examples() if few and is_single(task.spec, plan.train.examples) else []
    with hushed():
        held = (
            task.instances(data.valid, data.valid_encoded) if refits and plan.valid.held_out else []
        )
        named = task.instances(names, task.encode(names)) if names else []
    return Sample(
        [*(data.instances[i] for i in chosen), *held, *named], folds, len(held), len(named)
    )


def _drawn(schedule: Schedule, data: EncodedDataset, size: int) -> list[int]:
    """Draws examples at random, but first one of each fold, so that none is left without any."""
    plan, count = schedule.plan, len(data.instances)
    if size == count:
        return list(range(count))
    order: Ints = generator(plan.options.seed, Purpose.HELD_OUT).permutation(count)
    if plan.fold_of is None:
        return sorted(order[:size].tolist())
    firsts = np.unique(plan.fold_of[data.rows][order], return_index=True)[1]
    return sorted({*order[firsts].tolist(), *order[:size].tolist()})
