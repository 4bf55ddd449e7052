"""Checkpoints: model folders that also hold the state needed to resume a run."""

import json
import re
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import numpy as stored_arrays
from torch import Tensor

from maskwright.arrays import Arrays
from maskwright.errors import InputError, RunError
from maskwright.model.heads import Model
from maskwright.model.io import ModelArtifact, load_model, read_tensors, write_tensors
from maskwright.notices import log
from maskwright.spec.info import ModelInfo
from maskwright.storage import (
    DISCARDED,
    PARTIAL,
    digest_of,
    discard,
    read_json,
    read_versioned,
    staged,
    write_json,
)
from maskwright.training.objective import Metrics, ObjectiveState
from maskwright.training.step import StepState

FORMAT_VERSION = 1
_STATE, _OPTIMIZER, _TASK_ARRAYS = "state.json", "optimizer.safetensors", "task.safetensors"
_NAME = re.compile(r"step-(\d+)")


@dataclass
class Progress:
    """A run's counters and held-out metrics."""

    steps: int = 0
    tokens: int = 0
    flops: float = 0.0
    epochs: float = 0.0
    minutes: float = 0.0  # evaluation and saving included
    step_seconds: float = 0.0  # training steps only
    skipped_in_a_row: int = 0
    log_bytes: int = 0
    evaluated_share: float = 0.0  # of the budget, at the latest evaluation
    evaluated_tokens: int = 0
    best_step: int | None = None
    best: Metrics = field(default_factory=dict)
    initial: Metrics = field(default_factory=dict)
    latest: Metrics = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    """The state needed to resume a run, apart from its weights and progress."""

    optimizer: dict[str, Tensor]
    adapted: StepState
    task: ObjectiveState


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    def damage(self) -> str | None:
        try:
            state = read_json(self.folder / _STATE)
        except InputError:
            return f"{_STATE} cannot be read"
        if state.pop("checksum", None) != _checksum(state):
            return f"{_STATE} does not match its checksum"
        # A newer format raises, since it must stop the run rather than be skipped as damage.
        for name, digest in read_versioned(self.folder / _STATE, FORMAT_VERSION)["files"].items():
            path = self.folder / name
            if not path.is_file() or digest_of([path]) != digest:
                return f"{name} is missing or does not match its checksum"
        return None

    def progress(self) -> Progress:
        return Progress(**read_json(self.folder / _STATE)["progress"])

    def snapshot(self) -> Snapshot:
        state, path = read_json(self.folder / _STATE), self.folder / _TASK_ARRAYS
        arrays: Arrays = stored_arrays.load_file(path) if path.is_file() else {}
        return Snapshot(
            read_tensors(self.folder / _OPTIMIZER),
            StepState(**state.get("adapted", {})),
            ObjectiveState(state["task"], arrays),
        )

    def load_into(self, model: Model) -> None:
        model.load_state_dict(load_model(ModelInfo(self.folder), list(model.heads)).state_dict())


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        names = (entry.name for entry in self.folder.glob("step-*"))
        return sorted(int(match[1]) for name in names if (match := _NAME.fullmatch(name)))

    def at(self, step: int) -> Checkpoint:
        return Checkpoint(self.folder / f"step-{step:07}")

    def newest_whole(self) -> int | None:
        """Returns the newest intact step. Renames damaged checkpoints, deletes partial ones."""
        for leftover in list(self.folder.glob(".*")):
            if leftover.suffix == PARTIAL:
                log.warning(f"passed over {leftover}: the run ended while it was being written")
            if leftover.suffix in (PARTIAL, DISCARDED):
                shutil.rmtree(leftover)
        for step in reversed(self.steps()):
            checkpoint = self.at(step)
            if not (damage := checkpoint.damage()):
                return step
            log.warning(f"passed over {checkpoint.folder}: {damage}")
            aside = checkpoint.folder.with_suffix(".damaged")
            shutil.rmtree(aside, ignore_errors=True)
            checkpoint.folder.rename(aside)
        return None

    def save(self, artifact: ModelArtifact, snapshot: Snapshot, progress: Progress) -> None:
        target, task = self.at(progress.steps).folder, snapshot.task
        if not all(weight.isfinite().all() for weight in artifact.model.parameters()):
            raise RunError(f"the weights are not finite at step {progress.steps}; lower --lr")
        try:
            with staged(target) as folder:
                artifact.save(folder)
                write_tensors(folder / _OPTIMIZER, snapshot.optimizer)
                if task.arrays:
                    (folder / _TASK_ARRAYS).write_bytes(stored_arrays.save(task.arrays))
                state = {
                    "format_version": FORMAT_VERSION,
                    "progress": asdict(progress),
                    "adapted": asdict(snapshot.adapted),
                    "task": task.values,
                    "files": {file.name: digest_of([file]) for file in sorted(folder.iterdir())},
                }
                write_json(folder / _STATE, state | {"checksum": _checksum(state)})
        except OSError as error:
            raise RunError(
                f"{target}: cannot be written: {error}. Earlier checkpoints are intact; "
                "make room, and run the command again"
            ) from None

    def prune(self, keep: int) -> None:
        """Deletes all but the newest `keep` checkpoints and the best one that each refers to."""
        steps = self.steps()
        kept: set[int | None] = set(steps[-keep:])
        for step in steps[-keep:]:
            try:
                kept.add(self.at(step).progress().best_step)
            except (InputError, KeyError, TypeError):
                continue  # a damaged one will never be resumed, so its best is not needed
        for step in set(steps) - kept:
            discard(self.at(step).folder)


def _checksum(state: dict[str, Any]) -> str:
    return digest_of([], json.dumps(state))
