"""What a run writes as it goes: its log and its checkpoints. Of several processes, one does so."""

import json
from collections.abc import Mapping

from maskwright.model.io import Bundle
from maskwright.notices import log
from maskwright.storage import flush
from maskwright.training.board import Board
from maskwright.training.checkpoints import Progress, Snapshot
from maskwright.training.devices import peak_memory_bytes
from maskwright.training.objective import Metrics
from maskwright.training.run_folder import RunFolder


class Keeper:
    def __init__(self, run: RunFolder, bundle: Bundle, progress: Progress) -> None:
        """Takes back any lines of the log that are later than `progress`."""
        self.run, self.bundle, self.progress = run, bundle, progress
        with run.metrics.open("ab") as lines:
            if lines.tell() < progress.log_bytes:
                log.warning(f"{run.metrics}: has lost lines from before step {progress.steps:,}")
                progress.log_bytes = run.metrics.read_bytes().rfind(b"\n") + 1
            lines.truncate(progress.log_bytes)
        self._board = Board(run.tensorboard, progress.steps + bool(progress.steps))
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
        self._board.add(
            progress.steps, {"train": training, "held_out": held_out, "speed": self._speed()}
        )

    def save(self, snapshot: Snapshot, keep: int) -> None:
        flush(self.run.metrics)  # a power cut must not take lines that the checkpoint counts on
        self.run.checkpoints.save(self.bundle, snapshot, self.progress)
        self.run.checkpoints.prune(keep)

    def _spent(self) -> tuple[float, float, float]:
        return self.progress.tokens, self.progress.flops, self.progress.step_seconds

    def _speed(self) -> Mapping[str, float | None]:
        earlier, self._earlier = self._earlier, self._spent()
        tokens, flops, seconds = (
            now - then for now, then in zip(self._earlier, earlier, strict=True)
        )
        peak = peak_memory_bytes(self.bundle.model.words.device)
        return {
            "tokens_per_second": tokens / seconds if seconds else None,
            "flops_per_second": flops / seconds if seconds else None,
            "peak_memory_gb": peak and peak / 1e9,
        }
