"""Scoring a model: a fine-tuned one on labelled data, and a masked one on a corpus."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

from maskwright.allocator import keeping_freed_memory
from maskwright.corpus.formats import InputSettings
from maskwright.errors import flag, require
from maskwright.model.folder import StoredModel
from maskwright.notices import log
from maskwright.readers.documents import ReadSettings
from maskwright.readers.labelled.dataset import read_dataset, split_of
from maskwright.readers.labelled.labels import matched
from maskwright.storage import PathLike
from maskwright.tasks.held_out import masked_sums
from maskwright.training.devices import choose_device
from maskwright.verbs.arguments import Paths, as_paths, checked, declared, settings_from
from maskwright.verbs.evaluation import Evaluation, evaluation_of, with_best_threshold
from maskwright.verbs.finetune_options import EvaluateOptions
from maskwright.verbs.labelled import (
    announce_declining,
    data_settings,
    refuse_unless,
    spec_of,
    stored_beliefs,
    task_for,
)
from maskwright.verbs.options import ReadOptions
from maskwright.verbs.sources import open_corpora, passages_of


def evaluate(model: PathLike, data: Paths, **options: Unpack[EvaluateOptions]) -> Evaluation:
    """Scores all of `data` by the model's task. A masked model gets the same masks every time."""
    given = checked(options, EvaluateOptions)
    for path in as_paths(data):
        require(path.exists(), f"{path}: no such file or folder")
    stored = StoredModel(model)
    with keeping_freed_memory():
        if stored.task or "task" in given:
            return _labelled(stored, data, given)
        return _masked(stored, data, given)


def _labelled(stored: StoredModel, data: Paths, given: Mapping[str, Any]) -> Evaluation:
    paths, spec = as_paths(data), spec_of(stored, given)
    require(len(paths) == 1, f"a {spec.task} model is scored on one file or folder at a time")
    refuse_unless(False, given, ["documents"], spec.task)
    task = task_for(stored, spec, given)
    dataset = read_dataset(
        split_of(paths[0], "dev", "test") or paths[0], data_settings(given, spec)
    )
    examples = task.scorable(matched(dataset.examples, spec.labels, str(stored.location)))
    announce_declining(task.spec, examples[0])
    encoded = task.encode(examples)
    beliefs = stored_beliefs(stored, task, encoded, given)
    if tuned := given.get("tune_threshold", False):
        task = with_best_threshold(task, examples, beliefs)
    return evaluation_of(task, examples, encoded, task.assess(examples, beliefs), tuned)


def _masked(stored: StoredModel, data: Paths, given: Mapping[str, Any]) -> Evaluation:
    for name in given.keys() - {*declared(ReadOptions), "max_length", "device"}:
        require(
            given[name] is False,
            f"{flag(name)} does not apply: {stored.location} has no head trained on labels",
        )
    corpora = open_corpora(data, settings_from(given, ReadSettings))
    length = InputSettings(given.get("max_length", stored.usual_length)).max_length
    stored.require_length(length)
    if length > stored.trained_length:
        log.warning(f"{stored.location}: no position past {stored.trained_length} was ever trained")
    where, tokenizer = choose_device(given.get("device", "auto")), stored.tokenizer
    sums = masked_sums(stored.load().to(where), tokenizer, passages_of(corpora, tokenizer), length)
    require(sums.targets, f"{corpora[0]}: the tokenizer knows none of this text")
    return Evaluation(
        task="masked-lm",
        examples=sums.examples,
        tokens=sums.tokens,
        targets=sums.targets,
        loss=sums.loss,
        perplexity=math.exp(min(sums.loss, 700)),
        accuracy=sums.correct / sums.targets,
        loss_per_byte=sums.loss_per_byte,
    )
