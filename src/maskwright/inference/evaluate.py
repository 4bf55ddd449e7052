"""Scoring a model: a fine-tuned one on labelled data, and a masked one on a corpus."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from maskwright.allocator import keeping_freed_memory
from maskwright.arrays import Floats
from maskwright.corpus.documents import ReadSettings
from maskwright.corpus.formats import InputSettings
from maskwright.corpus.sources import open_corpora, passages_of
from maskwright.data.dataset import read_dataset, split_or_whole
from maskwright.data.labels import matched
from maskwright.errors import flag, require
from maskwright.grouping import in_batches
from maskwright.inference.backends.base import (
    VOCABULARY,
    Backend,
    example_outputs,
    hidden_log_probs,
    open_backend,
    run_all,
)
from maskwright.inference.evaluation import Evaluation, evaluation_of, with_best_threshold
from maskwright.inference.inputs import (
    announce_declining,
    announce_long,
    data_settings,
    refuse_unless,
    spec_of,
    task_for,
)
from maskwright.notices import log
from maskwright.objectives.masked_inputs import MaskedInput, Sums, summed
from maskwright.options.finetuning import EvaluateOptions
from maskwright.options.parsing import Paths, as_paths, checked, declared, settings_from
from maskwright.options.pretraining import ReadOptions
from maskwright.spec.info import ModelInfo
from maskwright.storage import PathLike
from maskwright.tasks.windows import Window


def evaluate(model: PathLike, data: Paths, **options: Unpack[EvaluateOptions]) -> Evaluation:
    """Scores all of `data` by the model's task. A masked model gets the same masks every time."""
    given = checked(options, EvaluateOptions)
    for path in as_paths(data):
        require(path.exists(), f"{path}: no such file or folder")
    stored = ModelInfo(model)
    with keeping_freed_memory():
        if stored.task or "task" in given:
            return _labelled(stored, data, given)
        return _masked(stored, data, given)


def _labelled(stored: ModelInfo, data: Paths, given: Mapping[str, Any]) -> Evaluation:
    paths, spec = as_paths(data), spec_of(stored, given)
    require(len(paths) == 1, f"a {spec.task} model is scored on one file or folder at a time")
    refuse_unless(False, given, ["documents"], spec.task)
    task = task_for(stored, spec, given)
    dataset = read_dataset(split_or_whole(paths[0], "dev", "test"), data_settings(given, spec))
    examples = task.scorable(matched(dataset.examples, spec.labels, str(stored.location)))
    announce_declining(task.spec, examples[0])
    encoded = task.encode(examples)
    announce_long((one.long for one in encoded), task.input_encoder)
    outputs = example_outputs(
        open_backend(stored, spec.heads, given.get("device", "auto")), task, encoded
    )
    if tuned := given.get("tune_threshold", False):
        task = with_best_threshold(task, examples, outputs)
    return evaluation_of(task, examples, encoded, task.assess(examples, outputs), tuned)


def _masked(stored: ModelInfo, data: Paths, given: Mapping[str, Any]) -> Evaluation:
    for name in given.keys() - {*declared(ReadOptions), "max_length", "device"}:
        require(
            given[name] is False,
            f"{flag(name)} does not apply: {stored.location} has no head trained on labels",
        )
    corpora = open_corpora(data, settings_from(given, ReadSettings))
    length = InputSettings(given.get("max_length", stored.adapting_length)).max_length
    stored.require_length(length)
    if length > stored.trained_length:
        log.warning(f"{stored.location}: no position past {stored.trained_length} was ever trained")
    backend, tokenizer = (
        open_backend(stored, ["mlm"], given.get("device", "auto")),
        stored.tokenizer,
    )
    sums = summed(
        partial(_masked_sums, backend), tokenizer, passages_of(corpora, tokenizer), length
    )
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


def _masked_sums(backend: Backend, inputs: Iterable[MaskedInput]) -> Iterator[Sums]:
    def of_window(window: Window, logits: Floats) -> Sums:
        correct, nats = (
            (logits.argmax(1) == window.hidden).sum(),
            -hidden_log_probs(window, logits).sum(),
        )
        return Sums(examples=1, targets=len(logits), correct=int(correct), nats=float(nats))

    for part in in_batches(inputs, 256):
        windows = [
            Window(replace(one.input, ids=one.masked.input_ids), at, one.input.ids[at])
            for one in part
            for at in [one.masked.positions]
        ]
        yield from run_all(backend, VOCABULARY, windows, of_window)
