"""The study's side of its worker processes."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

import maskwright
from maskwright.training.devices import choose_device


class Worker:
    def __init__(self, device: str, threads: int | None) -> None:
        self.device, self._threads = device, threads
        self._process: subprocess.Popen[str] | None = None

    def send(self, folder: Path, key: str, command: str, given: Mapping[str, Any]) -> None:
        if not self._process or self._process.poll() is not None:
            self.close()
            self._process = self._started()
        job = [str(folder), key, command, {**given, "device": self.device}]
        with suppress(BrokenPipeError):  # `answer` will say that it has ended
            print(json.dumps(job), file=self._process.stdin, flush=True)

    def answer(self) -> str | None:
        """Waits for the run. Returns why it failed, if it did."""
        assert self._process and self._process.stdout
        if line := self._process.stdout.readline():
            error: str | None = json.loads(line)
            return error
        status = self._process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return f"its process {how}" + "; memory may have run out" * (status == -9)

    def interrupt(self) -> None:
        """A run that is training saves itself first."""
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()

    def _started(self) -> subprocess.Popen[str]:
        home = str(
            Path(maskwright.__file__).parents[1]
        )  # which the caller may have put on the path
        code = f"import sys; sys.path.append({home!r})\n"
        code += "from maskwright.studies.runner.worker import main; main()"
        threads = {"OMP_NUM_THREADS": str(self._threads)} if self._threads else {}
        return subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | threads,
            start_new_session=True,  # Ctrl-C reaches the study, which passes it on once
        )


def workers_for(devices: Sequence[str], each: int) -> list[Worker]:
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    names = [
        one
        for name in devices or ["auto"]
        for one in (gpus if name in ("auto", "cuda") and gpus else [name])
    ]
    # Trying a GPU would leave this process holding some of its memory.
    places = [name if name in gpus else str(choose_device(name)) for name in names] * each
    threads = max(1, torch.get_num_threads() // len(places)) if places[1:] else None
    return [Worker(place, threads) for place in places]
