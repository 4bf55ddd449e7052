"""Writing a run's log, TensorBoard events and checkpoints. Only the main process does so."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from maskwright.model.io import ModelArtifact
from maskwright.notices import log
from maskwright.storage import flush
from maskwright.training.checkpoints import Progress, Snapshot
from maskwright.training.devices import peak_memory_bytes
from maskwright.training.objective import Metrics
from maskwright.training.run_folder import RunFolder


class RunLogger:
    def __init__(self, run: RunFolder, artifact: ModelArtifact, progress: Progress) -> None:
        """Truncates the log to `progress`, dropping any lines written after it."""
        self.run, self.artifact, self.progress = run, artifact, progress
        with run.metrics.open("ab") as lines:
            if lines.tell() < progress.log_bytes:
                log.warning(f"{run.metrics}: has lost lines from before step {progress.steps:,}")
                progress.log_bytes = run.metrics.read_bytes().rfind(b"\n") + 1
            lines.truncate(progress.log_bytes)
        self._tensorboard = TensorBoardWriter(
            run.tensorboard, progress.steps + bool(progress.steps)
        )
        self._earlier = self._spent()

    def record(self, training: Metrics, held_out: Metrics) -> None:
        progress = self.progress
        line = {
            "step": progress.steps,
            "tokens": progress.tokens,
            "epochs": round(progress.epochs, 6),
            "seconds": round(60 * progress.minutes, 3),
            **training,
            **held_out,
        }
        with self.run.metrics.open("ab") as lines:
            progress.log_bytes += lines.write(json.dumps(line).encode() + b"\n")
        self._tensorboard.add(
            progress.steps, {"train": training, "held_out": held_out, "speed": self._speed()}
        )

    def save(self, snapshot: Snapshot, keep: int) -> None:
        flush(self.run.metrics)  # the log must reach the disk before the checkpoint that needs it
        self.run.checkpoints.save(self.artifact, snapshot, self.progress)
        self.run.checkpoints.prune(keep)

    def _spent(self) -> tuple[float, float, float]:
        return self.progress.tokens, self.progress.flops, self.progress.step_seconds

    def _speed(self) -> Mapping[str, float | None]:
        earlier, self._earlier = self._earlier, self._spent()
        tokens, flops, seconds = (
            now - then for now, then in zip(self._earlier, earlier, strict=True)
        )
        peak = peak_memory_bytes(self.artifact.model.words.device)
        return {
            "tokens_per_second": tokens / seconds if seconds else None,
            "flops_per_second": flops / seconds if seconds else None,
            "peak_memory_gb": peak and peak / 1e9,
        }


class TensorBoardWriter:
    """Appends scalars to an event file, and keeps no thread or file open.

    SummaryWriter writes from a thread, which prints a traceback when the disk is full.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        now = time.time_ns()
        self.path = folder / f"events.out.tfevents.{now // 10**9}.{now % 10**9:09}.{os.getpid()}"
        self._write(Event(file_version="brain.Event:2"))
        # START makes TensorBoard drop what a killed run logged after its last checkpoint.
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add(self, step: int, figures: Mapping[str, Any]) -> None:
        event = Event(step=step)
        for tag, value in _scalars(figures):
            event.summary.value.add(tag=tag, simple_value=value)
        self._write(event)

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def _scalars(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, float(value)
