"""Using one fine-tuned model, or several as an ensemble."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, Unpack

from maskwright.allocator import keeping_freed_memory
from maskwright.data.dataset import (
    COMPARES_ROWS,
    PART_ROWS,
    Dataset,
    datasets_of_rows,
    read_unlabelled,
    split_or_whole,
)
from maskwright.data.labels import folded
from maskwright.data.settings import DataSettings
from maskwright.errors import require
from maskwright.grouping import in_batches
from maskwright.inference.backends.base import example_outputs, open_backend
from maskwright.inference.inputs import (
    announce_declining,
    announce_long,
    data_settings,
    spec_of,
    task_for,
)
from maskwright.options.finetuning import PredictOptions
from maskwright.options.parsing import Paths, as_path, checked
from maskwright.spec.info import ModelInfo
from maskwright.storage import PathLike
from maskwright.tasks.prediction import Prediction
from maskwright.tasks.spec import TaskSpec
from maskwright.writers import writer_for
from maskwright.writers.tables import Spool

Rows: TypeAlias = Sequence[str] | Sequence[Mapping[str, Any]]


def predict(
    model: Paths,
    data: PathLike | Rows,
    out: PathLike | None = None,
    **options: Unpack[PredictOptions],
) -> list[Prediction]:
    """One prediction for each row of `data`: a file, a folder, or a list of texts or records.

    Several models average their probabilities. `out` gets the rows with the predictions added.
    """
    return list(iter_predictions(model, data, out, **options))


def iter_predictions(
    model: Paths,
    data: PathLike | Rows,
    out: PathLike | None = None,
    **options: Unpack[PredictOptions],
) -> Iterator[Prediction]:
    """As `predict`, in memory that does not grow with the file. `out` is written at the end."""
    given = checked(options, PredictOptions)
    names = [model] if isinstance(model, str | os.PathLike) else list(model)
    require(names, "no model was given")
    models = [ModelInfo(name) for name in names]
    specs = [spec_of(stored, given) for stored in models]
    spec = _shared_spec(models, specs)
    tasks = [task_for(stored, own, given) for stored, own in zip(models, specs, strict=True)]
    task = task_for(models[0], spec, given)
    if isinstance(data, Sequence) and not isinstance(data, str) and not data and out is None:
        return
    dataset = _dataset(data, data_settings(given, spec))
    require(out is not None or "wnli" not in given, "--wnli needs --out with a .zip file")
    wnli = as_path(given["wnli"]) if "wnli" in given else None
    write = writer_for(as_path(out), dataset, spec, wnli) if out is not None else None

    announce_declining(task.spec, dataset.examples[0])
    part_rows = len(dataset.examples) if spec.task in COMPARES_ROWS else PART_ROWS
    for part in in_batches(dataset.examples, part_rows) if given.get("long") == "error" else ():
        for own in tasks:
            own.encode(part)
    longs: Counter[str | None] = Counter()
    with keeping_freed_memory(), Spool() as spool:
        backends = [
            open_backend(one, own.heads, given.get("device", "auto"))
            for one, own in zip(models, specs, strict=True)
        ]
        for part in in_batches(dataset.examples, part_rows):
            encodings = [own.encode(part) for own in tasks]
            each = [
                _in_order(example_outputs(backend, own, encoded), own.spec, spec)
                for backend, own, encoded in zip(backends, tasks, encodings, strict=True)
            ]
            outputs = (
                [task.averaged(one) for one in zip(*each, strict=True)] if each[1:] else each[0]
            )
            for said, *encoded in zip(task.predictions(part, outputs), *encodings, strict=True):
                long = min(filter(None, (one.long for one in encoded)), default=None)
                longs[long] += 1
                if write:
                    spool.add(replace(said, long=long))
                yield replace(said, long=long)
        announce_long(longs.elements(), task.input_encoder)
        if write:
            write(spool)


def _dataset(data: PathLike | Rows, settings: DataSettings) -> Dataset:
    if isinstance(data, str | os.PathLike):
        path = as_path(data)
        return read_unlabelled(split_or_whole(path, "test", "dev"), settings)
    require(data, "data: holds no rows")
    return next(datasets_of_rows(data, settings, whole=True))


def _shared_spec(models: list[ModelInfo], specs: list[TaskSpec]) -> TaskSpec:
    def form(spec: TaskSpec) -> object:
        return spec.task, spec.answerable, sorted(map(folded, spec.labels))

    for stored, spec in zip(models, specs, strict=True):
        require(
            form(spec) == form(specs[0]),
            f"{stored.location}: its task or labels are not those of {models[0].location}, "
            "so the two cannot be an ensemble",
        )
    # A threshold that was tuned for one model says nothing of an average.
    agree = len({(spec.threshold, spec.positive) for spec in specs}) == 1
    return specs[0] if agree else replace(specs[0], threshold=None)


def _in_order(outputs: list[Any], own: TaskSpec, shared: TaskSpec) -> list[Any]:
    """With the labels in the order that the ensemble shares."""
    if own.outputs == 1 or own.labels == shared.labels:
        return outputs
    order = [list(map(folded, own.labels)).index(folded(label)) for label in shared.labels]
    return [output[..., order] for output in outputs]
