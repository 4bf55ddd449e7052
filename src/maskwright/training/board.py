"""TensorBoard's event files. They are written in step with the run, by no thread of their own."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter


class Board:
    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        now = time.time_ns()
        self.path = folder / f"events.out.tfevents.{now // 10**9}.{now % 10**9:09}.{os.getpid()}"
        self._write(Event(file_version="brain.Event:2"))
        # This makes it forget what a killed run logged after its last checkpoint.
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
