"""A run's folder: who may write to it, and whether a command is the one that started it."""

import json
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskwright.errors import InputError, flag, require
from maskwright.locations import RUN_FILE
from maskwright.notices import log
from maskwright.storage import (
    LOCK,
    PARTIAL,
    kept_only_if_used,
    locked,
    read_json,
    read_versioned,
    require_vacant,
    write_json,
)
from maskwright.training.checkpoints import Checkpoints
from maskwright.training.distributed import Distributed

FORMAT_VERSION = 1
_ARGUMENTS = ("corpus", "data", "model")  # inputs that no flag names
# They change where and how often work is saved or done, and not what is learned from which batch.
_OWN_TO_A_PROCESS = {"compile", "micro_batch_tokens", "checkpoint_activations", "keep_checkpoints"}
FREE_TO_CHANGE = {"save_every", "save_minutes", "device", "precision", *_OWN_TO_A_PROCESS}
# What a run did that was begun by a release without these settings.
_BEFORE_THEY_EXISTED: dict[str, Any] = {
    "optimizer": "adamw",
    "embedding_lr": None,
    "sampled_words": 0,
    "keep_layers": None,
}
_SECONDS_TO_APPEAR = 70  # NFS remembers for up to a minute that a name did not exist


@dataclass(frozen=True)
class RunFingerprint:
    command: str
    settings: Mapping[str, Any]
    inputs: Mapping[str, Any]  # digests by the setting that names them, since files may move
    names: Mapping[str, Any]  # what the command called them, for the reader
    preparation: str  # a digest of all that `prepared/` depends on
    defaults: Sequence[str] = ()  # the settings that were chosen for the user


@dataclass(frozen=True)
class SavedSettings:
    """A run's settings, which must outlast a change of speed, device or release."""

    settings: Mapping[str, Any]
    defaults: Sequence[str] | None  # None where its release did not note which they were


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.metrics = path / "metrics.jsonl"
        self.tensorboard = path / "tensorboard"
        self.result = path / "result.json"
        self.model = path / "model"
        self.prepared = path / "prepared"
        self.report = path / "report.html"
        self.first_stage = path / "masking"  # a run of its own, whose model this one starts from

    @property
    def has_results(self) -> bool:
        staged = self.first_stage.is_dir() and RunFolder(self.first_stage).has_results
        return staged or self.model.exists() or any(self.checkpoints.folder.glob("step-*"))

    def log(self) -> list[dict[str, Any]]:
        with self.metrics.open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    def store_result(self, figures: Mapping[str, Any]) -> None:
        """Without the model's path, since the folder may move."""
        write_json(self.result, {key: value for key, value in figures.items() if key != "model"})

    def store_masking_rates(self, table: str | None) -> None:
        if table:
            (self.path / "masking_rates.txt").write_text(table, encoding="utf-8")

    def stored_result(self) -> dict[str, Any]:
        """That of a finished run, which needs none of its checkpoints."""
        log.info(f"{self.path}: this run has already finished")
        figures = read_json(self.result)
        return figures | {"resumed_from_step": figures["steps"], "model": self.model}

    def saved(self, command: str) -> SavedSettings | None:
        """None unless that command has left something here to go on from."""
        self.require_usable()
        if not self.has_results:
            return None
        stored = read_versioned(self.path / RUN_FILE, FORMAT_VERSION)
        saved = SavedSettings(_BEFORE_THEY_EXISTED | stored["settings"], stored.get("defaults"))
        return saved if stored["command"] == command else None

    def require_usable(self) -> None:
        """It must be a run of ours, or hold nothing."""
        with suppress(InputError):
            if {"format_version", "command", "inputs"} <= read_json(self.path / RUN_FILE).keys():
                return
        require_vacant(self.path, ignoring=(LOCK, RUN_FILE + PARTIAL))

    def require_outside(self, *inputs: Path | None) -> None:
        for path in filter(None, inputs):
            inside = path.exists() and path.resolve().is_relative_to(self.path.resolve())
            require(not inside, f"{path}: lies inside --out {self.path}; name another --out")

    @contextmanager
    def claimed(self, fingerprint: RunFingerprint, distributed: Distributed) -> Iterator[bool]:
        """The leader holds the folder for all. Yields whether its run has already finished."""
        for rank, other in enumerate(everyone := distributed.gathered(fingerprint)):
            changes = _changes(vars(everyone[0]), other, _OWN_TO_A_PROCESS)
            require(not changes, f"from process 0 to process {rank}: {'; '.join(changes[:3])}")
        with ExitStack() as held:
            distributed.on_main(lambda: held.enter_context(self._locked(fingerprint)))
            require(
                all(distributed.gathered(_appears(self.path / RUN_FILE))),
                f"--out {self.path} is not on a file system that all the machines share",
            )
            yield distributed.on_main(self.model.exists)

    @contextmanager
    def _locked(self, fingerprint: RunFingerprint) -> Iterator[None]:
        """Bad input found meanwhile leaves no trace of a new run."""
        self.require_usable()
        with kept_only_if_used(self.path), locked(self.path):
            new = not (self.path / RUN_FILE).exists()
            try:
                self._adopt(fingerprint)
                yield
            except InputError:
                if new and not self.has_results:
                    self._clear()
                    for name in (RUN_FILE, LOCK):
                        (self.path / name).unlink(missing_ok=True)
                raise

    def _adopt(self, fingerprint: RunFingerprint) -> None:
        path = self.path / RUN_FILE
        stored = read_versioned(path, FORMAT_VERSION) if path.exists() else None
        if stored and (changes := _changes(stored, fingerprint, FREE_TO_CHANGE)):
            how = (
                f"--from {self.path}"
                if fingerprint.command == "pretrain"
                else f"{self.path} as MODEL"
            )
            further = f", with {how} to train this one further" * self.model.exists()
            require(
                not self.has_results,
                f"--out {self.path} holds a different run: {'; '.join(changes[:3])}. "
                f"Name a new --out{further}",
            )
            if stored.get("preparation") != fingerprint.preparation:
                self._clear()
        write_json(path, {"format_version": FORMAT_VERSION, **vars(fingerprint)})

    def _clear(self) -> None:
        shutil.rmtree(self.prepared, ignore_errors=True)
        shutil.rmtree(self.first_stage, ignore_errors=True)
        shutil.rmtree(self.tensorboard, ignore_errors=True)
        self.metrics.unlink(missing_ok=True)


def _appears(path: Path) -> bool:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while not path.is_file() and time.monotonic() < deadline:
        time.sleep(1)
    return path.is_file()


def _changes(stored: Mapping[str, Any], fingerprint: RunFingerprint, free: set[str]) -> list[str]:
    if stored["command"] != fingerprint.command:
        return [f"it is one of `{stored['command']}`"]
    inputs = [
        f"the content of {f'the {name}' if name in _ARGUMENTS else flag(name)} is not the same"
        for name, digest in fingerprint.inputs.items()
        if stored["inputs"].get(name) != digest
    ]
    earlier = _BEFORE_THEY_EXISTED | stored["settings"]
    settings = [
        f"{flag(name)} was {_shown(before)}, now {_shown(value)}"
        for name, value in fingerprint.settings.items()
        if name not in free and (before := earlier.get(name, value)) != value
    ]
    return settings + inputs


def _shown(value: object) -> str:
    return "not set" if value is None else str(value)
