"""From the options given to every setting of a fine-tuning run, checked before any long work."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from maskwright.data.labels import same_labels
from maskwright.errors import InputError, flag, require, require_choice, require_positive
from maskwright.finetuning.splits import Splits, read_splits
from maskwright.inference.inputs import announce_long, refuse_unless, task_for
from maskwright.masking import mask_settings, strategy_named
from maskwright.masking.strategy import MaskSettings, Strategy
from maskwright.masking.typhoon_task import READINGS
from maskwright.model.io import StoredModel
from maskwright.notices import log
from maskwright.objectives.distillation import Teacher, kept_layers
from maskwright.objectives.supervised import EncodedDataset
from maskwright.options.finetuning import FinetuneOptions, StageOptions
from maskwright.options.parsing import checked, declared, read_config, settings_from
from maskwright.options.pretraining import MaskOptions
from maskwright.pretraining.defaults import rounded
from maskwright.spec.config import EncoderConfig
from maskwright.storage import PathLike
from maskwright.tasks import TASKS, AnyTask
from maskwright.tasks.base import TaskDefaults
from maskwright.tasks.spec import TaskSpec
from maskwright.training.devices import choose_device, default_micro_batch_tokens, precision_for
from maskwright.training.settings import TrainSettings

_SMALL_BATCH = 16
_FEWEST_STEPS_AN_EPOCH = 250  # for the paper's batch; with fewer, the small one is used
_ENOUGH_STEPS, _FEWEST_EPOCHS = 1600, 3
_FEWEST_STEPS, _MOST_EPOCHS = 200, 30
_PATIENCE, _PATIENT_STEPS = 3, 100
_BASE_RATE, _HIGHEST_RATE = 2e-5, 5e-4
_MASK_EPOCHS = 3.0


@dataclass(frozen=True)
class MaskingPlan:
    settings: MaskSettings
    strategy: type[Strategy]
    when: str
    reading: str
    first_stage: TrainSettings | None  # None where it runs beside the task to the end


@dataclass(frozen=True)
class FinetunePlan:
    stored: StoredModel
    config: EncoderConfig
    splits: Splits
    dataset: EncodedDataset
    train: TrainSettings
    masking: MaskingPlan | None
    tune_threshold: bool
    teacher: Teacher | None

    def with_seed(self, seed: int) -> "FinetunePlan":
        masking = self.masking
        if masking and masking.first_stage:
            masking = replace(masking, first_stage=replace(masking.first_stage, seed=seed))
        return replace(self, train=replace(self.train, seed=seed), masking=masking)

    def settings(self) -> dict[str, Any]:
        """By the options' names, as JSON would give them back."""
        task, masking = self.dataset.task, self.masking
        stage, layers = masking and masking.first_stage, self.config.layers
        values = {
            "task": task.spec.task,
            **task.spec.columns,
            "positive": task.spec.positive,
            "metric": self.dataset.metric,
            "max_length": task.input_encoder.max_length,
            "long": task.input_encoder.long,
            "stride": task.input_encoder.stride,
            "dropout": self.config.dropout,
            "keep_layers": layers if layers < self.stored.config.layers else None,
            "teacher_weight": self.teacher and self.teacher.weight,
            **asdict(self.train),
            **asdict(task.loss_settings),
            "threshold": task.spec.threshold,
            "tune_threshold": self.tune_threshold,
            **self.splits.settings,
            **(asdict(masking.settings) if masking else {"masking": None}),
            "mask_when": masking and masking.when,
            "mask_epochs": stage and stage.epochs,
            "mask_lr": stage and stage.lr,
            "typhoon_reading": masking and masking.reading,
        }
        return dict(json.loads(json.dumps(values)))


def make_finetune_plan(
    model: PathLike, data: PathLike, options: Mapping[str, object], config: PathLike | None
) -> FinetunePlan:
    given = checked(options, FinetuneOptions)
    if config is not None:
        given = merge_options(given, read_config(config, FinetuneOptions))
    require_positive(**{key: given.get(key) for key in ("batch_size", "mask_epochs", "mask_lr")})
    splits = read_splits(data, given)
    stored = StoredModel(model)
    teacher = Teacher.named_in(given)
    usual_layers = teacher.half_depth if teacher and teacher.is_model(stored) else None
    shape = replace(stored.config, layers=kept_layers(given, stored, usual_layers))
    if "dropout" in given:
        shape = replace(shape, dropout=given["dropout"], attention_dropout=given["dropout"])
    task = _task(stored, splits, given, teacher)
    metric = given.get("metric") or splits.usual_metric or task.metric
    require_choice("metric", metric, task.usable_metrics)

    task.require_scorable(splits.valid.examples)
    encoded, valid_encoded = task.encode(splits.training), task.encode(splits.valid.examples)
    announce_long((one.long for one in (*encoded, *valid_encoded)), task.input_encoder)
    instances = task.instances(splits.training, encoded)
    require(instances, f"{splits.path}: none of its training examples can be learned from")
    dataset = EncodedDataset(task, instances, splits.valid.examples, valid_encoded, metric)
    train = _train_settings(given, dataset, shape)
    masking = _masking(given, task, train)
    return FinetunePlan(
        stored, shape, splits, dataset, train, masking, given.get("tune_threshold", False), teacher
    )


def merge_options(flags: Mapping[str, Any], file: Mapping[str, Any]) -> dict[str, Any]:
    budgets = {"steps", "epochs"} if flags.keys() & {"steps", "epochs"} else set()
    return {key: value for key, value in file.items() if key not in budgets} | dict(flags)


def default_rate(recipe: TaskDefaults, shape: EncoderConfig, batch_size: int) -> float:
    """Narrower and shallower models need, and bear, much higher rates than the paper's."""
    for_size = _BASE_RATE * (768 / shape.width) ** 2 * (12 / shape.layers)
    rate = min(max(for_size * math.sqrt(batch_size / _SMALL_BATCH), recipe.lr), _HIGHEST_RATE)
    return rounded(rate)


def _task(
    stored: StoredModel, splits: Splits, given: Mapping[str, Any], teacher: Teacher | None
) -> AnyTask:
    spec, kind = splits.spec, TASKS[splits.spec.task]
    earlier = _taught_task(teacher, spec) if teacher else stored.task
    if earlier and same_labels(earlier.labels, spec.labels):
        spec = replace(spec, labels=splits.in_order_of(earlier.labels))
    if spec.task == "similarity":  # a sentence model goes on pooling as it did
        stored.require_known_stages()
        spec = replace(spec, pooling=replace(stored.pooling, max_length=None))
    usual = (
        stored.trained_length
        if stored.task and not stored.pooling.max_length
        else stored.usual_length
    )
    task = task_for(stored, spec, given, min(usual, kind.defaults.max_length or usual))
    pronouns = spec.task == "pronouns"
    refuse_unless(kind.weighs_classes, given, ["class_weights"], spec.task)
    refuse_unless(pronouns, given, ["pronoun_loss", "margin", "margin_weight"], spec.task)
    masks = given.get("masking") != "none" and (pronouns or spec.matching)
    refuse_unless(not masks, given, ["masking"], spec.task)
    answers_all = spec.task == "question-answering" and not spec.answerable
    refuse_unless(not answers_all, given, ["tune_threshold"], spec.task)
    if teacher:
        teacher.require_student(stored.tokenizer, task.input_encoder.max_length)
    return task


def _taught_task(teacher: Teacher, spec: TaskSpec) -> TaskSpec:
    require(spec.task != "similarity", "--teacher does not apply to this similarity task")
    taught = teacher.stored.task
    if taught is None:
        raise InputError(f"{teacher} has no head for a labelled task; fine-tune it first")
    require(taught.task == spec.task, f"{teacher} does {taught.task}, and the data is {spec.task}")
    indices = tuple(map(str, range(len(taught.labels))))
    if indices and same_labels(indices, spec.labels) and not set(indices) & set(taught.labels):
        log.info(f"the data's labels are taken as the class indices of {teacher}")
        taught = replace(taught, labels=indices)
    require(
        same_labels(taught.labels, spec.labels),
        f"{teacher} has the labels {', '.join(taught.labels[:8])}, and the data "
        f"{', '.join(spec.labels[:8])}; id2label in its config.json must name the data's",
    )
    require(
        spec.task != "ranking" or taught.positive == spec.positive,
        f"{teacher} ranks by another --positive",
    )
    return taught


def _train_settings(
    given: Mapping[str, Any], dataset: EncodedDataset, shape: EncoderConfig
) -> TrainSettings:
    examples, longest = len(dataset.instances), max(map(len, dataset.windows))
    recipe, device = dataset.task.defaults, choose_device(given.get("device", "auto"))
    plenty = examples >= _FEWEST_STEPS_AN_EPOCH * recipe.batch_size
    batch_size = given.get("batch_size", recipe.batch_size if plenty else _SMALL_BATCH)
    steps_an_epoch = math.ceil(examples / batch_size)
    every = given.get("eval_every", steps_an_epoch)
    require_positive(eval_every=every)
    defaults = {
        "batch_size": batch_size,
        "lr": default_rate(recipe, shape, batch_size),
        "weight_decay": recipe.weight_decay,
        "eval_every": every,
        # A few rows make a short epoch, and a model can take many of those to start learning.
        "patience": max(_PATIENCE, math.ceil(_PATIENT_STEPS / every)),
        "keep_checkpoints": 1,
        "micro_batch_tokens": default_micro_batch_tokens(shape, longest, 0, device),
    }
    if "steps" not in given:
        enough = max(_FEWEST_EPOCHS, math.ceil(_ENOUGH_STEPS / steps_an_epoch))
        needed = min(_MOST_EPOCHS, math.ceil(_FEWEST_STEPS / steps_an_epoch))
        defaults["epochs"] = float(max(min(recipe.epochs, enough), needed))
    values = defaults | dict(given) | {"device": str(device)}
    require(not {"steps", "epochs"} <= given.keys(), "give --steps or --epochs, not both")
    settings = settings_from(values | {"patience": values["patience"] or None}, TrainSettings)
    return replace(settings, precision=precision_for(settings))


def _masking(given: Mapping[str, Any], task: AnyTask, train: TrainSettings) -> MaskingPlan | None:
    if given.get("masking", "none") == "none":
        for name in [*declared(MaskOptions), *declared(StageOptions)]:
            require(name == "masking" or name not in given, f"{flag(name)} needs --masking")
        return None
    settings, reading = (
        mask_settings(given, MaskSettings.mask_rate),
        given.get("typhoon_reading", "a"),
    )
    require_choice("typhoon_reading", reading, READINGS)
    typhoon = settings.masking == "typhoon"
    require(typhoon or "typhoon_reading" not in given, "--typhoon-reading needs --masking typhoon")
    strategy = READINGS[reading] if typhoon else strategy_named(settings.masking)
    when = given.get("mask_when", "beside" if strategy.learns == "task" else "before")
    require_choice("mask_when", when, ("before", "beside"))
    require(
        when == "beside" or strategy.learns != "task",
        f"--typhoon-reading {reading} reads the task's loss, so it needs --mask-when beside",
    )
    epochs, stage = given.get("mask_epochs", _MASK_EPOCHS if when == "before" else None), None
    if epochs:
        rate = given.get("mask_lr", train.lr)
        stage = replace(train, steps=None, epochs=epochs, lr=rate, patience=None)
    require(stage or "mask_lr" not in given, "--mask-lr is for the stage that --mask-epochs adds")
    return MaskingPlan(settings, strategy, when, reading, stage)
