"""A run's time budget, and the choices that a resumed run must repeat."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

from maskwright.storage import read_versioned, write_json
from maskwright.training.distributed import Distributed
from maskwright.training.run_folder import FORMAT_VERSION, RunFolder

_Choice = TypeVar("_Choice")


class Clock:
    """Counts seconds from `started`. A resumed run goes on from the time of its latest choice."""

    def __init__(
        self, minutes: float | None, started: float, run: RunFolder | None, processes: Distributed
    ) -> None:
        self._budget, self._started = 60 * (minutes or math.inf), started
        self._path, self._processes = run and run.choices, processes
        self._choices: dict[str, Any] = {}
        if self._path and self._path.exists():
            self._choices = read_versioned(self._path, FORMAT_VERSION)["choices"]

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def left(self) -> float:
        return self._budget - self.seconds

    def leave_out(self, seconds: float) -> None:
        self._started += seconds

    def choice(self, name: str, choose: Callable[[], _Choice]) -> _Choice:
        """Returns what `choose` first gave in this run, on every process. It must be plain JSON."""
        return self._processes.on_main(lambda: self._recalled(name, choose))

    def _recalled(self, name: str, choose: Callable[[], _Choice]) -> _Choice:
        if name not in self._choices:
            self._choices[name] = {"value": choose(), "seconds": self.seconds}
            if self._path:
                write_json(self._path, {"format_version": FORMAT_VERSION, "choices": self._choices})
        self._started -= max(0.0, self._choices[name]["seconds"] - self.seconds)
        value: _Choice = self._choices[name]["value"]
        return value
