"""The core of fine-tuning: from a model and examples in memory to a predictor."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from maskwright.allocator import release_freed_memory
from maskwright.arrays import Floats
from maskwright.data.dataset import Dataset
from maskwright.data.labels import folded
from maskwright.finetuning.plan import FinetunePlan, Stage, plan_fit
from maskwright.finetuning.result import Finetuned, model_files, summarise, write_run
from maskwright.inference.backends.base import example_outputs
from maskwright.inference.evaluation import with_best_threshold
from maskwright.inference.predictor import Predictor
from maskwright.locations import ModelLocation
from maskwright.model.encoder import Encoder
from maskwright.model.io import ModelArtifact, load_model
from maskwright.notices import log
from maskwright.objectives.distillation import TaskTeacher
from maskwright.objectives.supervised import BatchItem, Supervised, TextMasking
from maskwright.options.finetuning import FitOptions
from maskwright.seeds import Purpose, derived_seed
from maskwright.spec.info import ModelInfo
from maskwright.storage import staged
from maskwright.tasks.base import AnyTask, TaskSpec
from maskwright.tasks.heads import VECTOR
from maskwright.training.devices import described
from maskwright.training.distributed import Distributed, joined_processes
from maskwright.training.loop import Trainer
from maskwright.training.run_folder import RunFolder


@dataclass(frozen=True)
class FitResult:
    predictor: Predictor
    summary: Finetuned
    task: AnyTask
    valid: Dataset
    _outputs: list[Any] | None = field(default=None, repr=False)

    @cached_property
    def valid_outputs(self) -> list[Any]:
        """The model's output for each validation example. Only a stored run computes them again."""
        if self._outputs is not None:
            return self._outputs
        task = type(self.task)(self.predictor.info.task or self.task.spec, self.task.input_encoder)
        return example_outputs(self.predictor.backend, task, task.encode(self.valid.examples))

    @property
    def valid_probabilities(self) -> Floats | list[Floats] | None:
        """As `predict_proba` gives them, or None for a task that has none."""
        if not self.task.gives_probabilities:
            return None
        return self.task.stacked(self.task.probabilities(self.valid.examples, self.valid_outputs))


def fit(
    model: ModelInfo,
    task: AnyTask,
    train: Dataset,
    valid: Dataset,
    settings: FitOptions,
    run: RunFolder | None = None,
) -> FitResult:
    """Trains the model on the task, and keeps the weights that score best on `valid`.

    It writes nothing without `run`. With one it keeps checkpoints, a report and the model there,
    and resumes what it finds.
    """
    plan = plan_fit(model, task, train, valid, settings)
    with joined_processes() as distributed:
        if run is None:
            return _fit(plan, None, distributed)
        run.require_outside(train.path, valid.path, model.location.folder)
        with run.claimed(plan.fingerprint(), distributed) as finished:
            if not finished:
                return _fit(plan, run, distributed)
            summary = Finetuned(**distributed.on_main(run.stored_result))
            predictor = Predictor(ModelInfo(run.model).in_memory(), plan.stages[-1].train.device)
            return FitResult(predictor, summary, task, valid)


def _fit(plan: FinetunePlan, run: RunFolder | None, distributed: Distributed) -> FitResult:
    encoder = None
    for stage in plan.stages[:-1]:
        encoder = _earlier_stage(plan, stage, encoder, run, distributed)
    trainer, objective = _train(plan, plan.stages[-1], encoder, run, distributed)
    if trainer.share < 1:
        patience = trainer.settings.patience
        log.info(f"stopped early: {patience} evaluations in a row brought no new best")
    task, examples, artifact = plan.task, plan.valid.examples, trainer.artifact
    outputs = objective.valid_outputs(artifact.model, trainer.progress.best, distributed.map_all)
    if plan.options.tune_threshold:
        task = with_best_threshold(task, examples, outputs)
    assessment = task.assess(examples, outputs)
    summary, warnings = summarise(plan, task, assessment, trainer)
    del trainer, encoder  # frees the optimizer's state before the weights are copied
    artifact.model.zero_grad()
    release_freed_memory()
    files = model_files(plan, artifact, task.spec, summary)
    if run:
        predictions = task.predictions(examples, outputs)
        write = partial(write_run, run, plan, summary, predictions, assessment, warnings, files)
        distributed.on_main(write)
    location = ModelLocation(str(summary.model or "the fine-tuned model"), files)
    predictor = Predictor(location, plan.stages[-1].train.device)
    return FitResult(predictor, summary, task, plan.valid, outputs)


def _earlier_stage(
    plan: FinetunePlan,
    stage: Stage,
    encoder: Encoder | None,
    run: RunFolder | None,
    distributed: Distributed,
) -> Encoder:
    """Returns the encoder that the stage leaves, from its folder if it has already finished."""
    folder = run and run.stage(stage.name)
    if folder and distributed.on_main(folder.model.exists):
        return load_model(ModelInfo(folder.model), []).encoder
    log.info(f"stage: {stage.name}" + (", beside the task" if stage.learns_labels else ""))
    artifact = _train(plan, stage, encoder, run, distributed)[0].artifact
    if folder and distributed.is_main:
        with staged(folder.model) as staging:
            artifact.save(staging)
    return artifact.model.encoder


def _train(
    plan: FinetunePlan,
    stage: Stage,
    encoder: Encoder | None,
    run: RunFolder | None,
    distributed: Distributed,
) -> tuple[Trainer[BatchItem], Supervised]:
    artifact, settings, masking = _initial_model(plan, stage), stage.train, None
    if encoder:  # the heads start as they would without the earlier stage, so that runs compare
        artifact.model.encoder.load_state_dict(encoder.state_dict())
    if stage.masking:
        tokenizer, counts = plan.model.tokenizer, plan.encoded.token_counts()
        strategy = stage.masking.strategy(stage.masking.settings, tokenizer, counts)
        masking = TextMasking(strategy, settings.seed)
    teacher = _teacher(plan, stage, distributed)
    objective = Supervised(plan.encoded, settings.seed, masking, stage.learns_labels, teacher)
    unit, amount = settings.budget
    log.info(
        f"{artifact.model.config}, on {described(settings, distributed.size)}; "
        f"up to {amount:,.10g} {unit}, batch {settings.batch_size:,}, rate {settings.lr:g}"
    )
    if folder := run and run.stage(stage.name):
        folder.path.mkdir(exist_ok=True)
    trainer = Trainer(artifact, objective, settings, folder, distributed)
    trainer.train()
    if run and masking and distributed.is_main:
        run.store_masking_rates(masking.strategy.report())
    return trainer, objective


def _initial_model(plan: FinetunePlan, stage: Stage) -> ModelArtifact:
    spec, info = plan.task.spec, plan.model
    heads = [*(spec.heads if stage.learns_labels else []), *(["mlm"] if stage.masking else [])]
    keeps_head = stage is plan.stages[-1] and _keeps_head(info, spec)
    fresh = [] if keeps_head else [head for head in heads if head != "mlm"]
    seed = derived_seed(stage.train.seed, Purpose.WEIGHTS)
    model = load_model(info, heads, plan.config, seed, fresh, spec.outputs).to(stage.train.device)
    length = plan.task.input_encoder.max_length
    task = spec if stage.learns_labels else None
    return ModelArtifact(model, info.tokenizer, length, max(length, info.trained_length), task)


def _keeps_head(info: ModelInfo, spec: TaskSpec) -> bool:
    """Reuses a head only for the same task and labels. Numeric labels need the same columns too."""
    earlier = info.task
    if earlier is None or not spec.head.trained_on_labels or earlier.head is VECTOR:
        return False
    same = earlier.kind is spec.kind and not spec.kind.standardises_targets
    # The order must agree too. With a teacher, it is the teacher's.
    same &= list(map(folded, earlier.labels)) == list(map(folded, spec.labels))
    if spec.labels and all(name.isdecimal() for name in spec.labels):
        same &= earlier.columns == spec.columns
    fate = "goes on learning" if same else "was made for other labels, so a new one starts"
    log.info(f"{info.location}: the encoder is kept; its {earlier.task} head {fate}")
    return same


def _teacher(plan: FinetunePlan, stage: Stage, distributed: Distributed) -> TaskTeacher | None:
    if not (teacher := stage.teacher):
        return None
    info, windows = teacher.info, plan.encoded.windows
    assert info.task
    log.info(f"{teacher}: {info.config}; it reads the training data first")
    model = load_model(info, info.task.heads).to(stage.train.device)
    return TaskTeacher(
        model, info.task, plan.task.spec, windows, teacher.weight, distributed.map_all
    )
