"""From the options to a fine-tuning run's stages, all checked before any long work."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from maskwright.data.dataset import Dataset
from maskwright.data.examples import Example
from maskwright.errors import refuse_set, require, require_choice, require_positive
from maskwright.inference.inputs import announce_long
from maskwright.masking import mask_settings, strategy_named
from maskwright.masking.strategy import MaskSettings, Strategy
from maskwright.masking.typhoon import READINGS
from maskwright.objectives.distillation import Teacher, kept_layers
from maskwright.objectives.supervised import EncodedDataset
from maskwright.options.finetuning import FitOptions, MaskStageOptions
from maskwright.options.training import MaskOptions
from maskwright.spec.config import EncoderConfig
from maskwright.spec.info import ModelInfo
from maskwright.storage import digest_of
from maskwright.tasks.base import AnyTask, TaskDefaults
from maskwright.tasks.heads import VECTOR
from maskwright.training.devices import choose_device, default_micro_batch_tokens, precision_for
from maskwright.training.run_folder import RunFingerprint
from maskwright.training.settings import TrainSettings, rounded

_SMALL_BATCH = 16
_FEWEST_STEPS_AN_EPOCH = 250  # for the paper's batch; with fewer, the small one is used
_ENOUGH_STEPS, _FEWEST_EPOCHS = 1600, 3
_FEWEST_STEPS, _MOST_EPOCHS = 200, 30
_PATIENCE, _PATIENT_STEPS = 3, 100
_BASE_RATE, _HIGHEST_RATE = 2e-5, 5e-4
_MASK_EPOCHS = 3.0
# The digests of stored runs depend on these names and their order.
_LEARNED = ("text", "label", "pair", "words", "question", "options", "pronoun", "query", "rivals")


@dataclass(frozen=True)
class Masking:
    settings: MaskSettings
    strategy: type[Strategy]


@dataclass(frozen=True)
class Stage:
    """One run of the training loop. It starts from the encoder that the stage before it left."""

    name: str  # of its folder within the run's; the last stage has none
    train: TrainSettings
    masking: Masking | None = None
    learns_labels: bool = True
    teacher: Teacher | None = None


@dataclass(frozen=True)
class FinetunePlan:
    model: ModelInfo
    config: EncoderConfig
    train: Dataset
    valid: Dataset
    encoded: EncodedDataset
    stages: tuple[Stage, ...]
    options: FitOptions

    @property
    def task(self) -> AnyTask:
        return self.encoded.task

    def fingerprint(self) -> RunFingerprint:
        """Returns all that a run must share with this one to be resumed by it."""
        teacher = self.stages[-1].teacher
        inputs = {
            "model": self.model.digest,
            "teacher": teacher and teacher.info.digest,
            "data": _digest(self.train.examples),
            "valid": _digest(self.valid.examples),
        }
        names = {
            "model": str(self.model.location),
            "teacher": teacher and str(teacher.info.location),
            "data": self.train.name,
            "valid": None if self.valid.name == self.train.name else self.valid.name,
        }
        stages = [stage.name for stage in self.stages[:-1]]
        return RunFingerprint("finetune", self._settings(), inputs, names, "", stages=stages)

    def _settings(self) -> dict[str, Any]:
        task, options, layers = self.task, self.options, self.config.layers
        first, last = self.stages[0], self.stages[-1]
        masking, earlier = first.masking, None if first is last else first.train
        values = {
            "task": task.name,
            **task.spec.columns,
            "positive": task.spec.positive,
            "metric": self.encoded.metric,
            "max_length": task.input_encoder.max_length,
            "long": task.input_encoder.long,
            "stride": task.input_encoder.stride,
            "dropout": self.config.dropout,
            "keep_layers": layers if layers < self.model.config.layers else None,
            "teacher_weight": last.teacher and last.teacher.weight,
            **asdict(last.train),
            **asdict(task.loss_settings),
            "threshold": task.spec.threshold,
            "tune_threshold": options.tune_threshold,
            "group": self.train.group,
            "valid_share": options.valid_share,
            "split_seed": options.split_seed,
            **(asdict(masking.settings) if masking else {"masking": None}),
            "mask_when": masking and ("beside" if first.learns_labels else "before"),
            "mask_epochs": earlier and earlier.epochs,
            "mask_lr": earlier and earlier.lr,
            "typhoon_reading": masking and options.typhoon_reading,
        }
        return dict(json.loads(json.dumps(values)))  # as settings.json will give them back


def plan_fit(
    model: ModelInfo, task: AnyTask, train: Dataset, valid: Dataset, options: FitOptions
) -> FinetunePlan:
    """Encodes the examples, and settles every setting of every stage."""
    require_positive(
        batch_size=options.batch_size,
        eval_every=options.eval_every,
        mask_epochs=options.mask_epochs,
        mask_lr=options.mask_lr,
    )
    teacher = Teacher.named_in(options)
    if teacher:
        teacher.require_student(model.tokenizer, task.input_encoder.max_length)
    teaches_itself = teacher and teacher.info.location.is_same(model.location)
    layers = kept_layers(options, model, teacher.half_depth if teacher and teaches_itself else None)
    config = replace(model.config, layers=layers)
    if options.dropout is not None:
        config = replace(config, dropout=options.dropout, attention_dropout=options.dropout)
    glue = train.glue if task.head is not VECTOR else None
    metric = options.metric or (
        glue.metric if glue and glue.metric in task.metrics else task.metric
    )
    require_choice("metric", metric, task.usable_metrics)
    task.require_scorable(valid.examples)

    encoded, valid_encoded = task.encode(train.examples), task.encode(valid.examples)
    announce_long((one.long for one in (*encoded, *valid_encoded)), task.input_encoder)
    instances = task.instances(train.examples, encoded)
    require(instances, f"{train.name}: none of its training examples can be learned from")
    data = EncodedDataset(task, instances, valid.examples, valid_encoded, metric)
    last = Stage("", _train_settings(options, data, config), teacher=teacher)
    return FinetunePlan(model, config, train, valid, data, _with_masking(last, options), options)


def default_rate(defaults: TaskDefaults, config: EncoderConfig, batch_size: int) -> float:
    """Scales the paper's rate up, since narrower and shallower models need much higher ones."""
    for_size = _BASE_RATE * (768 / config.width) ** 2 * (12 / config.layers)
    rate = min(max(for_size * math.sqrt(batch_size / _SMALL_BATCH), defaults.lr), _HIGHEST_RATE)
    return rounded(rate)


def _train_settings(
    options: FitOptions, data: EncodedDataset, config: EncoderConfig
) -> TrainSettings:
    require(options.steps is None or options.epochs is None, "give --steps or --epochs, not both")
    examples, longest = len(data.instances), max(map(len, data.windows))
    usual, device = data.task.defaults, choose_device(options.device)
    plenty = examples >= _FEWEST_STEPS_AN_EPOCH * usual.batch_size
    batch_size = options.batch_size or (usual.batch_size if plenty else _SMALL_BATCH)
    steps_an_epoch = math.ceil(examples / batch_size)
    every = options.eval_every or steps_an_epoch
    enough = max(_FEWEST_EPOCHS, math.ceil(_ENOUGH_STEPS / steps_an_epoch))
    needed = min(_MOST_EPOCHS, math.ceil(_FEWEST_STEPS / steps_an_epoch))
    defaults = FitOptions(
        batch_size=batch_size,
        lr=default_rate(usual, config, batch_size),
        weight_decay=usual.weight_decay,
        epochs=float(max(min(usual.epochs, enough), needed)) if options.steps is None else None,
        eval_every=every,
        # A few rows make a short epoch, and a model can take many of those to start learning.
        patience=max(_PATIENCE, math.ceil(_PATIENT_STEPS / every)),
        keep_checkpoints=1,
        micro_batch_tokens=default_micro_batch_tokens(config, longest, 0, device),
    )
    chosen = replace(defaults, **options.given(FitOptions))
    settings = chosen.into(TrainSettings, device=str(device), patience=chosen.patience or None)
    return replace(settings, precision=precision_for(settings))


def _with_masking(last: Stage, options: FitOptions) -> tuple[Stage, ...]:
    """Adds masked language modelling to the stage, or as a stage before it, if asked."""
    if options.masking in (None, "none"):
        asked = options.given(MaskOptions) | options.given(MaskStageOptions)
        refuse_set("needs --masking", **asked | {"masking": None})
        return (last,)
    settings, reading = mask_settings(options), options.typhoon_reading
    require_choice("typhoon_reading", reading, READINGS)
    typhoon = settings.masking == "typhoon"
    require(typhoon or reading == "a", "--typhoon-reading needs --masking typhoon")
    masking = Masking(settings, READINGS[reading] if typhoon else strategy_named(settings.masking))
    reads_task_loss = masking.strategy.learns == "task"
    when = options.mask_when or ("beside" if reads_task_loss else "before")
    require_choice("mask_when", when, ("before", "beside"))
    require(
        when == "beside" or not reads_task_loss,
        f"--typhoon-reading {reading} reads the task's loss, so it needs --mask-when beside",
    )
    if when == "beside" and not options.mask_epochs:
        refuse_set("is for the stage that --mask-epochs adds", mask_lr=options.mask_lr)
        return (replace(last, masking=masking),)
    epochs, rate = options.mask_epochs or _MASK_EPOCHS, options.mask_lr or last.train.lr
    train = replace(last.train, steps=None, epochs=epochs, lr=rate, patience=None)
    return Stage("masking", train, masking, learns_labels=when == "beside"), last


def _digest(examples: Sequence[Example]) -> str:
    """Hashes only the fields that are learned from, so that a file may move or gain a column."""
    learned = [[getattr(example, part, None) for part in _LEARNED] for example in examples]
    return digest_of([], json.dumps(learned))
