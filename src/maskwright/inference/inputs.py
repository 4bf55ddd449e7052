"""From a model and a command's options to its task, input encoder and examples."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from maskwright.data.dataset import read_unlabelled
from maskwright.data.examples import Example, Question
from maskwright.data.formats.text import UNDECODABLE
from maskwright.data.labels import positive_label
from maskwright.data.settings import DataSettings
from maskwright.errors import InputError, flag, require, require_choice, require_share
from maskwright.grouping import in_batches
from maskwright.inference.embedding import Embedder, layer_numbers
from maskwright.notices import counted, log
from maskwright.options.parsing import as_path, settings_from
from maskwright.spec.info import ModelInfo
from maskwright.storage import PathLike
from maskwright.tasks import TASKS, AnyTask
from maskwright.tasks.base import LossSettings
from maskwright.tasks.pooling import MODES
from maskwright.tasks.spec import TaskSpec
from maskwright.tasks.windows import InputEncoder


def spec_of(stored: ModelInfo, given: Mapping[str, Any]) -> TaskSpec:
    """That of a model which is used as it is."""
    asked = DataSettings(task=given.get("task")).task
    if stored.task is None:
        if asked != "pronouns":
            raise InputError(
                f"{stored.location}: has no trained head for a labelled task; "
                "`maskwright finetune` trains one"
            )
        return TaskSpec("pronouns")
    spec = stored.task
    stored.require_known_stages()
    require(asked in (None, spec.task), f"--task {asked}: {stored.location} does {spec.task}")
    refuse_unless(spec.task != "multi-label", given, ["positive"], spec.task)
    if "positive" in given:
        positive = positive_label(spec.labels, given["positive"])
        changed = positive != (spec.positive or positive_label(spec.labels))
        require(not changed or spec.task != "ranking", "--positive was settled in training")
        turned = 1 - spec.threshold if changed and spec.threshold is not None else spec.threshold
        spec = replace(spec, positive=positive, threshold=turned)
    return spec


def data_settings(given: Mapping[str, Any], spec: TaskSpec) -> DataSettings:
    known = {"task": spec.task, "remembered": spec.columns, "class_names": spec.labels}
    return settings_from({**given, **known}, DataSettings)


def task_for(
    stored: ModelInfo, spec: TaskSpec, given: Mapping[str, Any], usual_length: int | None = None
) -> AnyTask:
    kind = TASKS[spec.task]
    usual = usual_length or stored.stated_length
    limit = stored.config.max_positions
    length = given.get("max_length", usual or min(kind.defaults.max_length or limit, limit))
    stored.require_length(length)
    input_encoder = InputEncoder(
        stored.tokenizer, length, given.get("long", "window"), given.get("stride")
    )
    spec = replace(spec, threshold=given.get("threshold", spec.threshold))
    task = kind(spec, input_encoder, settings_from(given, LossSettings))
    refuse_unless(task.has_threshold, given, ["threshold", "tune_threshold"], spec.task)
    refuse_unless(spec.heads[0] in ("token", "span"), given, ["stride"], spec.task)
    both = "threshold" in given and given.get("tune_threshold")
    require(not both, "give --threshold or --tune-threshold, not both")
    if spec.answerable or spec.task != "question-answering":  # BERT's score is no probability
        require_share(threshold=given.get("threshold"))
    return task


def refuse_unless(applies: bool, given: Mapping[str, Any], names: list[str], task: str) -> None:
    for name in names:
        unset = given.get(name, False) is False
        require(applies or unset, f"{flag(name)} does not apply to this {task} task")


def announce_long(policies: Iterable[str | None], input_encoder: InputEncoder) -> None:
    for policy, count in Counter(filter(None, policies)).items():
        fate = "read in windows" if policy == "window" else "cut"
        log.info(
            f"past {input_encoder.max_length} tokens, and so {fate}: {counted(count, 'example')}"
        )


def announce_declining(spec: TaskSpec, first: Example) -> None:
    if isinstance(first, Question) and not spec.answerable and spec.threshold is None:
        log.info(
            "the file has unanswerable questions, so the model may decline to answer"
            if first.may_lack_answer
            else "every question gets an answer; --threshold 0 lets a SQuAD 2.0 model decline"
        )


Texts: TypeAlias = PathLike | Sequence[str]
_AT_ONCE = 4096


def examples_of(texts: str | Iterable[str], strip: bool = True) -> Iterator[Example]:
    """Outer spaces go, as they do from a file's texts in training and in use."""
    for number, text in enumerate([texts] if isinstance(texts, str) else texts, 1):
        place = "the text" if isinstance(texts, str) else f"text {number}"
        if not isinstance(text, str):
            raise InputError(f"{place}: is {type(text).__name__}, not text")
        require(not UNDECODABLE.search(text), f"{place}: holds a byte that is not valid UTF-8")
        yield Example(place=place, cells={}, text=text.strip() if strip else text)


def texts_in(
    data: Texts, given: Mapping[str, Any], input_encoder: InputEncoder
) -> Sequence[Example]:
    """Whatever is wrong with any of them is found here, before the model is loaded."""
    examples: Sequence[Example]
    if isinstance(data, str | os.PathLike):
        dataset = read_unlabelled(
            as_path(data), settings_from({**given, "task": "classification"}, DataSettings)
        )
        require(
            "text_pair" not in dataset.columns,
            f"{data}: holds pairs of texts; name one of the two columns with --text",
        )
        examples = dataset.examples
    else:
        examples = list(examples_of(data))
    for part in in_batches(examples, _AT_ONCE) if input_encoder.long == "error" else ():
        for one, ids in zip(part, input_encoder.ids([one.text for one in part]), strict=True):
            input_encoder.policy(one, len(ids), input_encoder.frame.max_content_tokens)
    return examples


def input_encoder_for(
    stored: ModelInfo, given: Mapping[str, Any], usual: int | None = None
) -> InputEncoder:
    length = given.get("max_length", usual or stored.usual_length)
    stored.require_length(length)
    return InputEncoder(stored.tokenizer, length, given.get("long", "window"))


def embedder_for(stored: ModelInfo, given: Mapping[str, Any]) -> Embedder:
    pooling = stored.pooling
    if "pooling" in given:
        mode = {"cls": "first"}.get(given["pooling"], given["pooling"])
        require_choice("pooling", mode, [*MODES, "none"])
        pooling = (
            replace(pooling, modes=[mode])
            if mode != "none"
            else replace(pooling, modes=[], normalize=False)
        )
    else:
        stored.require_known_stages()
    pooling = replace(pooling, normalize=given.get("normalize", pooling.normalize))
    layers = layer_numbers(given.get("layer", ()), stored.config.layers)
    return Embedder(input_encoder_for(stored, given), pooling, layers)
