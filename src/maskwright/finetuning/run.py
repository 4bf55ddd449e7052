"""Fine-tuning a model on labelled data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Unpack

from maskwright.allocator import keeping_freed_memory
from maskwright.data.labels import folded
from maskwright.errors import require_positive
from maskwright.finetuning.plan import FinetunePlan, MaskingPlan, make_finetune_plan
from maskwright.finetuning.result import Finetuned, SeedSpread, deliver
from maskwright.finetuning.splits import digest_of_examples
from maskwright.locations import RUN_FILE
from maskwright.model.heads import Model
from maskwright.model.io import ModelArtifact, StoredModel
from maskwright.notices import log
from maskwright.objectives.distillation import TaskTeacher
from maskwright.objectives.supervised import BatchItem, Supervised, TextMasking
from maskwright.options.finetuning import FinetuneOptions
from maskwright.options.parsing import as_path
from maskwright.scoring.names import LOWER_IS_BETTER
from maskwright.seeds import Purpose, derived_seed
from maskwright.storage import PARTIAL, PathLike, require_vacant, staged
from maskwright.tasks.spec import TaskSpec
from maskwright.training.devices import described
from maskwright.training.distributed import Distributed, joined_processes
from maskwright.training.loop import Trainer
from maskwright.training.run_folder import RunFingerprint, RunFolder
from maskwright.training.settings import TrainSettings
from maskwright.writers.tables import write_records


def finetune(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    config: PathLike | None = None,
    seeds: int | None = None,
    **options: Unpack[FinetuneOptions],
) -> Finetuned:
    """Trains in the run folder `out`, or goes on with the same run there.

    `options` are the flags of `maskwright finetune`, and win over the TOML file `config`.
    With `seeds`, `out` holds a run for each of so many, and the median one is returned.
    """
    folder = as_path(out)
    require_positive(seeds=seeds)
    with joined_processes() as distributed:
        distributed.on_main(
            partial(require_usable_for_seeds, folder) if seeds else RunFolder(folder).require_usable
        )
        plan = make_finetune_plan(model, data, options, config)

        def train(seed: int, path: Path) -> Finetuned:
            own, run = plan.with_seed(seed), RunFolder(path)
            with (
                keeping_freed_memory(),
                run.claimed(_fingerprint(own, run), distributed) as finished,
            ):
                return (
                    Finetuned(**distributed.on_main(run.stored_result))
                    if finished
                    else _train(own, run, distributed)
                )

        first = plan.train.seed
        if seeds:
            return over_seeds(range(first, first + seeds), folder, distributed, train)
        return train(first, folder)


def _train(plan: FinetunePlan, run: RunFolder, distributed: Distributed) -> Finetuned:
    masking, spec, adapted = plan.masking, plan.dataset.task.spec, None
    if masking and masking.first_stage:
        adapted, masking = _first_stage(plan, masking, masking.first_stage, run, distributed), None
    model = _load(
        plan, [*spec.heads, *(["mlm"] if masking else [])], _keeps_head(plan.stored, spec)
    )
    if adapted:  # the head starts as it would without that stage, so that runs compare
        model.encoder.load_state_dict(adapted.load([]).encoder.state_dict())
    beside = _text_masking(plan, masking) if masking else None
    task = Supervised(plan.dataset, plan.train.seed, beside, teacher=_teacher(plan, distributed))
    trainer = _trained(_artifact(plan, model, spec), task, plan.train, run, distributed)
    distributed.on_main(lambda: _save_rates(task, run))
    return distributed.on_main(lambda: deliver(plan, trainer, task))


def _teacher(plan: FinetunePlan, distributed: Distributed) -> TaskTeacher | None:
    if not plan.teacher:
        return None
    stored, dataset = plan.teacher.stored, plan.dataset
    assert stored.task
    log.info(f"{plan.teacher}: {stored.config}; it reads the training data first")
    model = stored.load(stored.task.heads).to(plan.train.device)
    return TaskTeacher(
        model,
        stored.task,
        dataset.task.spec,
        dataset.windows,
        plan.teacher.weight,
        distributed.map_all,
    )


def _first_stage(
    plan: FinetunePlan,
    masking: MaskingPlan,
    settings: TrainSettings,
    run: RunFolder,
    distributed: Distributed,
) -> StoredModel:
    stage, spec = RunFolder(run.first_stage), plan.dataset.task.spec
    beside = masking.when == "beside"
    if not distributed.on_main(stage.model.exists):
        log.info(f"first stage: {masking.settings.masking} masking" + " beside the task" * beside)
        stage.path.mkdir(exist_ok=True)
        model = _load(plan, [*(spec.heads if beside else []), "mlm"], keep=False)
        task = Supervised(plan.dataset, plan.train.seed, _text_masking(plan, masking), beside)
        artifact = _artifact(plan, model, spec if beside else None)
        _trained(artifact, task, settings, stage, distributed)

        def keep() -> None:
            _save_rates(task, run)
            with staged(stage.model) as folder:
                artifact.save(folder)

        distributed.on_main(keep)
    return StoredModel(stage.model)


def _trained(
    artifact: ModelArtifact,
    task: Supervised,
    settings: TrainSettings,
    run: RunFolder,
    distributed: Distributed,
) -> Trainer[BatchItem]:
    unit, amount = settings.budget
    log.info(
        f"{artifact.model.config}, on {described(settings, distributed.size)}; "
        f"up to {amount:,.10g} {unit}, batch {settings.batch_size:,}, rate {settings.lr:g}"
    )
    trainer = Trainer(artifact, task, settings, run, distributed)
    trainer.train()
    return trainer


def _keeps_head(stored: StoredModel, spec: TaskSpec) -> bool:
    """Names that are only numbers say nothing of what a class means, nor does a bare output."""
    earlier = stored.task
    if earlier is None or spec.heads[0] in ("mlm", "vector") or earlier.heads[0] == "vector":
        return False
    same = earlier.task == spec.task and spec.task != "regression"
    # In one order too, which is a teacher's if there is one.
    same &= list(map(folded, earlier.labels)) == list(map(folded, spec.labels))
    if spec.labels and all(name.isdecimal() for name in spec.labels):
        same &= earlier.columns == spec.columns
    fate = "goes on learning" if same else "was made for other labels, so a new one starts"
    log.info(f"{stored.location}: the encoder is kept; its {earlier.task} head {fate}")
    return same


def _load(plan: FinetunePlan, heads: Sequence[str], keep: bool) -> Model:
    fresh = [] if keep else [head for head in heads if head != "mlm"]
    seed = derived_seed(plan.train.seed, Purpose.WEIGHTS)
    model = plan.stored.load(heads, plan.config, seed, fresh, plan.dataset.task.spec.outputs)
    return model.to(plan.train.device)


def _artifact(plan: FinetunePlan, model: Model, spec: TaskSpec | None) -> ModelArtifact:
    length, stored = plan.dataset.task.input_encoder.max_length, plan.stored
    return ModelArtifact(model, stored.tokenizer, length, max(length, stored.trained_length), spec)


def _text_masking(plan: FinetunePlan, masking: MaskingPlan) -> TextMasking:
    tokenizer, counts = plan.stored.tokenizer, plan.dataset.token_counts()
    return TextMasking(masking.strategy(masking.settings, tokenizer, counts), plan.train.seed)


def _save_rates(task: Supervised, run: RunFolder) -> None:
    run.store_masking_rates(task.masking.strategy.report() if task.masking else None)


def _fingerprint(plan: FinetunePlan, run: RunFolder) -> RunFingerprint:
    splits, location = plan.splits, plan.stored.location
    run.require_outside(splits.path, splits.valid_path, location.folder)
    inputs = {
        "model": plan.stored.digest,
        "teacher": plan.teacher and plan.teacher.stored.digest,
        "data": digest_of_examples(splits.training),
        "valid": digest_of_examples(splits.valid.examples),
    }
    names = {
        "model": str(location),
        "teacher": plan.teacher and str(plan.teacher.stored.location),
        "data": str(splits.path),
        "valid": splits.valid_path and str(splits.valid_path),
    }
    return RunFingerprint("finetune", plan.settings(), inputs, names, "")


_RESULTS = "results.csv"


def require_usable_for_seeds(out: Path) -> None:
    runs = [one.parent.name for one in out.glob(f"seed-*/{RUN_FILE}")]
    begun = [one.name for one in out.glob("seed-*") if one.is_dir()]
    require_vacant(out, (*begun, *([_RESULTS, _RESULTS + PARTIAL] if runs else [])))


def over_seeds(
    seeds: range, out: Path, distributed: Distributed, train: Callable[[int, Path], Finetuned]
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
    distributed.on_main(lambda: write_records(out / _RESULTS, rows))
    values = list(scores.values())
    map_all = SeedSpread(
        *(median(values), fmean(values), stdev(values) if values[1:] else None),
        *(min(values), max(values), scores),
    )
    middle = sorted(scores, key=scores.__getitem__)[(len(scores) - 1) // 2]
    return replace(runs[middle], seeds=map_all)
