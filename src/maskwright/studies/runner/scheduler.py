"""Dispatches pending runs to worker processes, and deletes weights no longer needed."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

import maskwright
from maskwright.errors import Interrupted
from maskwright.notices import duration, log
from maskwright.scoring.names import METRIC_TITLES
from maskwright.studies.analysis.results import ensembles
from maskwright.studies.outline import Outline, Record
from maskwright.studies.runner.folder import StudyFolder
from maskwright.studies.runner.runs import Run
from maskwright.training.devices import choose_device
from maskwright.training.signals import stop_requests


class Worker:
    def __init__(self, device: str, threads: int | None) -> None:
        self.device, self._threads = device, threads
        self._process: subprocess.Popen[str] | None = None

    def send(self, folder: Path, key: str, command: str, options: Mapping[str, Any]) -> None:
        if not self._process or self._process.poll() is not None:
            self.close()
            self._process = self._started()
        job = [str(folder), key, command, {**options, "device": self.device}]
        with suppress(OSError):  # `answer` reports the exit
            print(json.dumps(job), file=self._process.stdin, flush=True)

    def answer(self) -> str | None:
        """Waits for the run. Returns why it failed, if it did."""
        assert self._process and self._process.stdout
        if line := self._process.stdout.readline():
            error: str | None = json.loads(line)
            return error
        status = self._process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return f"its process {how}" + ("; memory may have run out" if status == -9 else "")

    def interrupt(self) -> None:
        """Sends SIGTERM, on which a training run saves a checkpoint and stops."""
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()

    def _started(self) -> subprocess.Popen[str]:
        home = str(Path(maskwright.__file__).parents[1])  # may not be on the default path
        code = f"import sys; sys.path.append({home!r})\n"
        code += "from maskwright.studies.runner.worker import main; main()"
        threads = {"OMP_NUM_THREADS": str(self._threads)} if self._threads else {}
        return subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | threads,
            start_new_session=True,  # only the study gets Ctrl-C, and forwards it once
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows does it so
        )


def workers_for(devices: Sequence[str], each: int) -> list[Worker]:
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    names = [
        one
        for name in devices or ["auto"]
        for one in (gpus if name in ("auto", "cuda") and gpus else [name])
    ]
    # Probing a GPU would leave this process holding some of its memory.
    places = [name if name in gpus else str(choose_device(name)) for name in names] * each
    threads = max(1, torch.get_num_threads() // len(places)) if places[1:] else None
    return [Worker(place, threads) for place in places]


_POLL_SECONDS = 0.2
KEEP = "keep"  # a marker file in a run's folder: the user asked to keep its model


def with_their_starts(keys: Iterable[str], runs: Mapping[str, Run], held: set[str]) -> set[str]:
    """Returns `keys` plus the ancestors that must run because their weights are not `held`."""
    wanted = set(keys)
    for key, run in reversed(list(runs.items())):
        if key in wanted and run.parent and run.parent not in held:
            wanted.add(run.parent)
    return wanted


class Schedule:
    def __init__(
        self, folder: StudyFolder, outline: Outline, runs: Mapping[str, Run], keep_weights: bool
    ) -> None:
        self._folder, self._outline, self._runs, self._keep = folder, outline, runs, keep_weights
        self._records = folder.records(outline)
        self._waiting: list[str] = []
        self._running: dict[Future[str | None], tuple[str, Worker]] = {}
        self._held = set(filter(folder.has_weights, runs))
        self._ended = 0

    def complete(self, workers: list[Worker]) -> None:
        """Runs everything unfinished, including runs that failed before."""
        try:
            self._run_all((key for key in self._runs if not self._is_done(key)), workers)
            self._run_all(self._members() - self._held, workers)
        finally:
            for worker in workers:
                worker.close()
        self._folder.discard_prepared()

    def _is_done(self, key: str) -> bool:
        return key in self._records and not self._records[key].error

    def _members(self) -> set[str]:
        return {cell.run for best in ensembles(self._outline, self._records) for cell in best}

    def _run_all(self, keys: Iterable[str], workers: list[Worker]) -> None:
        wanted = with_their_starts(keys, self._runs, self._held)
        self._waiting = [key for key in self._runs if key in wanted]
        self._ended, idle = 0, list(workers)
        if again := sum(map(self._is_done, wanted)):
            log.info(f"{again:,} finished runs are repeated, since their weights were not kept")
        with stop_requests() as stopping, ThreadPoolExecutor(len(workers)) as threads:
            try:
                while (self._waiting or self._running) and not stopping():
                    while idle and (ready := self._next()):
                        worker = self._start(ready, idle.pop(0))
                        self._running[threads.submit(worker.answer)] = ready, worker
                    for ended in wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done:
                        key, worker = self._running.pop(ended)
                        idle.append(worker)
                        self._end(key, ended.result(), len(wanted))
            finally:
                for _, worker in self._running.values():
                    worker.interrupt()
        if stopping():
            done = sum(map(self._folder.is_done, self._runs))
            message = (
                f"stopped with {done:,} of {len(self._runs):,} runs done; the same command goes on"
            )
            raise Interrupted(message, stopping())
        self._trim()

    def _unfinished(self) -> set[str]:
        return {*self._waiting, *(key for key, _ in self._running.values())}

    def _next(self) -> str | None:
        unfinished = self._unfinished()
        return next((k for k in self._waiting if self._runs[k].parent not in unfinished), None)

    def _start(self, key: str, worker: Worker) -> Worker:
        folder, run = self._folder, self._runs[key]
        self._waiting.remove(key)
        folder.clear_if_trimmed(key)
        for child in (one for one in self._waiting if self._runs[one].parent == key):
            folder.clear(child)  # its progress started from the parent's old weights
        folder.log(key).parent.mkdir(exist_ok=True)
        options = dict(run.options)
        if run.parent:
            options |= run.starting_from(str(folder.run(run.parent).model.absolute()))
        worker.send(folder.path.absolute(), key, run.command, options)
        return worker

    def _end(self, key: str, error: str | None, total: int) -> None:
        self._ended += 1
        heading = f"[{self._ended}/{total}] {self._runs[key].label}"
        if error:
            log.warning(f"{heading}: failed: {error}")
            if not self._is_done(key):
                self._folder.store_record(key, Record(error))
            for child in [one for one in self._waiting if self._runs[one].parent == key]:
                self._waiting.remove(child)
                self._end(child, "the run that it starts from failed", total)
        if record := self._folder.record(key):
            self._records[key] = record
        if record and not error:
            self._held.add(key)
            score = f"{METRIC_TITLES[record.metric]} {record.valid[record.metric]:.4f}"
            log.info(f"{heading}: {score}, in {duration(record.seconds)}")
            self._trim()

    def _trim(self) -> None:
        """Deletes unneeded weights. A failed run's parent is kept for the retry."""
        unfinished = self._unfinished() | {key for key in self._runs if not self._is_done(key)}
        unfinished |= self._members() - self._held
        needed = {self._runs[key].parent for key in unfinished} | self._members()
        for key in self._held - unfinished:
            mark = self._folder.run(key).path / KEEP
            if self._keep:
                mark.touch()
            self._folder.trim(key, keep := key in needed or mark.exists())
            if not keep:
                self._held.remove(key)
