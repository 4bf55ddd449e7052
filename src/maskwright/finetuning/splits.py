"""A fine-tuning run's training and validation examples, and the labels that they share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from maskwright.data.dataset import Dataset, read_dataset, split_of, split_or_whole
from maskwright.data.examples import Example
from maskwright.data.labels import folded, matched, positive_label
from maskwright.data.rows import listed
from maskwright.data.settings import DataSettings
from maskwright.data.splits import held_out_rows, normalised
from maskwright.errors import InputError, require
from maskwright.inference.inputs import refuse_unless
from maskwright.notices import counted, log
from maskwright.options.parsing import as_path, settings_from
from maskwright.storage import PathLike, digest_of
from maskwright.tasks import TASKS
from maskwright.tasks.spec import TaskSpec

# The digests of stored runs depend on these names and their order.
_LEARNED = ("text", "label", "pair", "words", "question", "options", "pronoun", "query", "rivals")


@dataclass(frozen=True)
class Splits:
    path: Path
    valid_path: Path | None  # None where rows of the training file are held out
    spec: TaskSpec
    training: Sequence[Example]
    valid: Dataset
    usual_metric: str | None
    settings: Mapping[str, Any]

    def in_order_of(self, labels: Sequence[str]) -> tuple[str, ...]:
        """Our spelling of the same labels."""
        ours = {folded(label): label for label in self.spec.labels}
        return tuple(ours[folded(label)] for label in labels)


def read_splits(data: PathLike, given: Mapping[str, Any]) -> Splits:
    path, settings = as_path(data), settings_from(given, DataSettings)
    valid_path = as_path(given["valid"]) if "valid" in given else None
    if valid_path:
        valid_path = split_or_whole(valid_path, "dev")
    if inside := split_of(path, "train"):
        path, valid_path = inside, valid_path or split_of(path, "dev")
    share, seed = given.get("valid_share"), given.get("split_seed", 0)
    require(share is None or 0 < share < 1, f"--valid-share must be between 0 and 1, not {share}")
    require(
        not (share and valid_path), f"--valid-share cannot be set, since {valid_path} validates"
    )

    dataset = read_dataset(path, settings)
    kind = TASKS[dataset.task]
    spec = replace(kind.spec_for(dataset.task, dataset.examples), columns=dataset.columns)
    refuse_unless(spec.task != "multi-label", given, ["positive"], spec.task)
    if "positive" in given:
        spec = replace(spec, positive=positive_label(spec.labels, given["positive"]))
    require(
        spec.positive or spec.task != "ranking",
        f"{path}: name the true candidates' label, one of {listed(spec.labels)}, with --positive",
    )
    log.info(f"task: {spec.task}" + _described(spec))
    examples = kind.scorable(matched(dataset.examples, spec.labels, str(path)))
    if valid_path:
        known = replace(settings, task=spec.task, remembered=spec.columns, class_names=spec.labels)
        other = read_dataset(valid_path, known)
        training, valid = examples, kind.scorable(matched(other.examples, spec.labels, str(path)))
        _announce_overlap(dataset, other)
    else:
        other = dataset
        keys, groups = [kind.ties(one) for one in examples], [one.group for one in examples]
        try:
            held = held_out_rows(keys, groups, kind.strata(examples), share, seed)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        training = [one for row, one in enumerate(examples) if row not in held]
        valid = [examples[row] for row in sorted(held)]
        log.info(f"held out {len(valid):,} of {counted(len(examples), 'example')} for validation")
    glue = dataset.glue
    metric = (
        glue.metric if glue and glue.metric in kind.metrics and spec.task != "similarity" else None
    )
    split = {"group": settings.group, "valid_share": share, "split_seed": seed}
    return Splits(path, valid_path, spec, training, replace(other, examples=valid), metric, split)


def digest_of_examples(examples: Sequence[Example]) -> str:
    """Of what is learned from them, so that a file may move, or gain a column."""
    return digest_of(
        [], json.dumps([[getattr(e, part, None) for part in _LEARNED] for e in examples])
    )


def _described(spec: TaskSpec) -> str:
    if not spec.labels:
        return ", with unanswerable questions" * spec.answerable
    positive = f"; the positive one is {spec.positive!r}" if spec.positive else ""
    return f", with {counted(len(spec.labels), 'label')}: {listed(spec.labels)}{positive}"


def _announce_overlap(training: Dataset, valid: Dataset) -> None:
    texts = {normalised(example.shown) for example in training.examples}
    groups = {example.group for example in training.examples} - {None}
    if repeated := sum(normalised(example.shown) in texts for example in valid.examples):
        log.info(f"{valid.path}: has {counted(repeated, 'example')} that training has too")
    if shared := groups & {example.group for example in valid.examples}:
        log.warning(f"{valid.path}: shares {counted(len(shared), 'group')} with {training.path}")
