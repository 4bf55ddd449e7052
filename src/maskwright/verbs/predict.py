"""Using one fine-tuned model, or several as an ensemble."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from maskwright.allocator import keeping_freed_memory
from maskwright.errors import require
from maskwright.model.folder import StoredModel
from maskwright.model.task_spec import TaskSpec
from maskwright.readers.labelled.dataset import Dataset, dataset_of, read_dataset, split_of
from maskwright.readers.labelled.labels import folded
from maskwright.readers.labelled.settings import DataSettings
from maskwright.readers.labelled.table import Table
from maskwright.readers.records import json_rows
from maskwright.storage import PathLike
from maskwright.tasks.labelled.prediction import Prediction
from maskwright.verbs.arguments import Paths, as_path, checked
from maskwright.verbs.finetune_options import PredictOptions
from maskwright.verbs.labelled import (
    announce_declining,
    data_settings,
    spec_of,
    stored_beliefs,
    task_for,
)
from maskwright.writers import writer_for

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
    given = checked(options, PredictOptions)
    names = [model] if isinstance(model, str | os.PathLike) else list(model)
    require(names, "no model was given")
    models = [StoredModel(name) for name in names]
    specs = [spec_of(stored, given) for stored in models]
    spec = _shared_spec(models, specs)
    tasks = [task_for(stored, own, given) for stored, own in zip(models, specs, strict=True)]
    task = task_for(models[0], spec, given)
    if isinstance(data, Sequence) and not isinstance(data, str) and not data and out is None:
        return []
    dataset = _dataset(data, data_settings(given, spec))
    require(out is not None or "wnli" not in given, "--wnli needs --out with a .zip file")
    wnli = as_path(given["wnli"]) if "wnli" in given else None
    write = writer_for(as_path(out), dataset, spec, wnli) if out is not None else None

    examples = dataset.examples
    announce_declining(task.spec, examples[0])
    encodings = [own.encode(examples) for own in tasks]
    with keeping_freed_memory():
        each = [
            _in_order(stored_beliefs(stored, own, encoded, given), own.spec, spec)
            for stored, own, encoded in zip(models, tasks, encodings, strict=True)
        ]
    beliefs = [task.averaged(views) for views in zip(*each, strict=True)] if each[1:] else each[0]
    predictions = [
        replace(said, long=min(filter(None, (one.long for one in encoded)), default=None))
        for said, *encoded in zip(task.predictions(examples, beliefs), *encodings, strict=True)
    ]
    if write:
        write(predictions)
    return predictions


def _dataset(data: PathLike | Rows, settings: DataSettings) -> Dataset:
    if isinstance(data, str | os.PathLike):
        path = as_path(data)
        return read_dataset(split_of(path, "test", "dev") or path, settings, labelled=False)
    records = [
        row if isinstance(row, str) or not isinstance(row, Mapping) else dict(row) for row in data
    ]
    return dataset_of(Table(Path("data")).filled("a list", json_rows(records)), settings, False)


def _shared_spec(models: list[StoredModel], specs: list[TaskSpec]) -> TaskSpec:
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


def _in_order(beliefs: list[Any], own: TaskSpec, shared: TaskSpec) -> list[Any]:
    """With the labels in the order that the ensemble shares."""
    if own.outputs == 1 or own.labels == shared.labels:
        return beliefs
    order = [list(map(folded, own.labels)).index(folded(label)) for label in shared.labels]
    return [belief[..., order] for belief in beliefs]
