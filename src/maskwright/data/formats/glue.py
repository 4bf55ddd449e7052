"""GLUE task definitions, and detection of train, dev and test splits in a folder."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from maskwright.data.formats.text import open_text
from maskwright.data.settings import DataSettings
from maskwright.locations import RUN_FILE

_SPLITS = {
    "train": re.compile(r"(.*[\W_\d])?train(ing)?([\W_].*)?"),
    "dev": re.compile(r"(.*[\W_\d])?(dev|val|valid|validation)([\W_](?!mismatched).*)?"),
    "test": re.compile(r"(.*[\W_\d])?test([\W_](?!mismatched).*)?"),
}
_ENTAILMENT = ("entailment", "not_entailment")
_SENTENCES = ("sentence1", "sentence2")


@dataclass(frozen=True)
class GlueTask:
    name: str
    texts: tuple[str, ...]
    label: str
    labels: tuple[str, ...] = ("0", "1")  # none for STS-B
    metric: str = "accuracy"


GLUE_TASKS = (
    GlueTask("CoLA", ("sentence",), "label", metric="matthews"),
    GlueTask("SST-2", ("sentence",), "label"),
    GlueTask("MRPC", ("#1 String", "#2 String"), "Quality"),
    GlueTask("STS-B", _SENTENCES, "score", (), "pearson"),
    GlueTask("QQP", ("question1", "question2"), "is_duplicate"),
    GlueTask("MNLI", _SENTENCES, "gold_label", ("entailment", "neutral", "contradiction")),
    GlueTask("QNLI", ("question", "sentence"), "label", _ENTAILMENT),
    GlueTask("RTE", _SENTENCES, "label", _ENTAILMENT),
    GlueTask("WNLI", _SENTENCES, "label"),
)


def glue_task_named(name: str) -> GlueTask | None:
    """Finds a task by a loose name such as `MRPC`, `sst2` or `QQP-sample`."""
    for task in GLUE_TASKS:
        if re.fullmatch(task.name.replace("-", "-?") + r"([\W_].*)?", name, re.IGNORECASE):
            return task
    return None


def as_glue(
    path: Path, settings: DataSettings, labelled: bool
) -> tuple[GlueTask | None, DataSettings]:
    """Detects a file in GLUE's official layout, and returns its task and read settings."""
    task = glue_task_named(path.absolute().parent.name)
    if task is None or path.suffix != ".tsv" or not path.is_file():
        return None, settings
    first = next(open_text(path, settings.encoding).lines(), "").rstrip("\n").split("\t")
    header = set(task.texts) <= set(first)
    if not header and not (task.name == "CoLA" and len(first) == 4 and first[1] in task.labels):
        return None, settings
    texts, label = (task.texts, task.label) if header else (("4",), "2")
    return task, replace(
        settings,
        task=settings.task or ("classification" if task.labels else "regression"),
        text=settings.text or texts[:1],
        text_pair=settings.text_pair or (() if settings.text else texts[1:]),
        label=settings.label or ([label] if label in first or not header else []),
        delimiter="\t",
        header=header,
        # Copies of QQP differ in quoting, and the official one has rows that are cut short.
        quoting=settings.quoting if task.name == "QQP" else bool(settings.quoting),
        skip_bad=settings.skip_bad or (labelled and task.name == "QQP"),
    )


def split_in(folder: Path, split: str) -> list[Path]:
    """Returns the entries of `folder` named as its `train`, `dev` or `test` split."""
    if not folder.is_dir():
        return []
    entries = [
        entry for entry in sorted(folder.iterdir()) if not entry.name.startswith((".", "__"))
    ]
    entries = [entry for entry in entries if not (entry / RUN_FILE).exists()]
    found = {
        name: [e for e in entries if form.fullmatch(e.name.lower())]
        for name, form in _SPLITS.items()
    }
    plain = {
        name: [e for e in found[name] if e.name.lower().split(".")[0] == name] for name in found
    }
    # A lone split-like name among similar entries may just be a class folder or a text file.
    others = [entry for entry in entries if not any(entry in named for named in found.values())]
    alone = sum(map(bool, found.values())) < 2
    candidates = plain[split] or found[split]
    if any(entry.is_dir() for entry in candidates) and any(entry.is_dir() for entry in others):
        return candidates if plain["train"] and not alone else []
    like = {(entry.is_dir(), entry.suffix) for entry in others}
    among_others = any((entry.is_dir(), entry.suffix) in like for entry in candidates)
    return [] if alone and among_others and not plain[split] else candidates
