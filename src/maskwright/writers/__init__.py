"""Predictions to files. Whatever would stop the writing is found before the predicting."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

from maskwright.errors import require
from maskwright.model.task_spec import TaskSpec
from maskwright.readers.labelled.dataset import Dataset
from maskwright.storage import replacing
from maskwright.tasks.labelled.prediction import Prediction
from maskwright.writers import submissions, tables

Writer: TypeAlias = Callable[[Sequence[Prediction]], None]


def writer_for(out: Path, dataset: Dataset, spec: TaskSpec, wnli: Path | None = None) -> Writer:
    """By the ending of `out`."""
    suffix, known = out.suffix.lower(), [*tables.FORMATS, ".zip"]
    require(suffix in known, f"--out {out}: its name must end in one of {', '.join(known)}")
    require(not out.is_dir(), f"--out {out} is a folder; name a file")
    require(
        not (out.exists() and dataset.path.exists() and out.samefile(dataset.path)),
        f"--out {out} is the data itself; name another file",
    )
    nearest = next(folder for folder in out.absolute().parents if folder.exists())
    require(
        nearest.is_dir() and os.access(nearest, os.W_OK),
        f"--out {out} cannot be written: {nearest} is not a folder that you can write to",
    )
    require(wnli is None or suffix == ".zip", "--wnli needs --out with a .zip file")
    fill: Callable[[Path, Sequence[Prediction]], None]
    if suffix == ".zip":
        fill = submissions.GlueArchive(out, dataset, spec, wnli).write
    elif suffix == ".json" and spec.task == "question-answering":
        fill = submissions.SquadAnswers(dataset).write
    else:
        if suffix == ".xlsx":
            tables.require_fits_excel(dataset)
        fill = partial(tables.FORMATS[suffix], dataset)

    def write(predictions: Sequence[Prediction]) -> None:
        with replacing(out) as partial_file:
            fill(partial_file, predictions)

    return write
