"""The states that frozen layers give, computed once and kept in memory or on disk."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from maskwright.arrays import Floats
from maskwright.errors import RunError
from maskwright.model.batch import PackedBatch
from maskwright.model.encoder import Encoder
from maskwright.model.kernels.compute import to_device
from maskwright.objectives.outputs import packed
from maskwright.tasks.windows import Window

# The limits are fixed, since a state that is computed again in another batch rounds differently.
MEMORY_BYTES, DISK_BYTES = 1 << 28, 1 << 34


class FrozenStates:
    """The input of layer `depth` for each window. Any not kept is computed when read."""

    def __init__(
        self, encoder: Encoder, depth: int, scratch: Path | None, spares_memory: bool
    ) -> None:
        self.encoder, self.depth, self._scratch = encoder, depth, scratch
        self._room = 0 if spares_memory else MEMORY_BYTES
        self._row_bytes = 4 * encoder.config.width
        # Windows are known by identity, so each is held here to keep its id from being reused.
        self._kept: dict[int, tuple[Window, Floats | int]] = {}  # an array, or a place in the file
        self._on_disk = 0
        self._file: IO[bytes] | None = None

    def __contains__(self, window: Window) -> bool:
        return id(window) in self._kept

    @property
    def is_full(self) -> bool:
        return self._on_disk >= DISK_BYTES

    @torch.no_grad()
    def computed(self, batch: PackedBatch) -> Tensor:
        return self.encoder.run_layers(self.encoder.embed(batch), batch, 0, self.depth).float()

    def keep(self, windows: Sequence[Window], states: Floats) -> None:
        """Keeps the states of the windows, which lie end to end, while there is room."""
        starts = np.cumsum([0, *map(len, windows)]).tolist()
        places: Sequence[Floats | int]
        if states.nbytes <= self._room:
            self._room -= states.nbytes
            places = np.split(states, starts[1:-1])
        elif not self.is_full:
            places = [self._on_disk + start * self._row_bytes for start in starts[:-1]]
            self._write(states)
        else:
            return
        self._kept |= {id(one): (one, at) for one, at in zip(windows, places, strict=True)}

    def states(self, windows: Sequence[Window], batch: PackedBatch) -> Tensor:
        missing = [window for window in windows if window not in self]
        if len(missing) == len(windows):
            return self.computed(batch)
        device = self.encoder.embeddings.words.weight.device
        if not missing:
            return to_device(np.concatenate(list(map(self._read, windows))), device)
        fresh = iter(self.computed(packed(missing)).split(list(map(len, missing))))  # type: ignore[no-untyped-call]
        parts = (to_device(self._read(w), device) if w in self else next(fresh) for w in windows)
        return torch.cat(list(parts))

    def close(self) -> None:
        self._kept.clear()
        if self._file:
            self._file.close()

    def _write(self, states: Floats) -> None:
        try:
            # It has no name, so that a killed run leaves nothing behind.
            self._file = self._file or tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
            self._file.seek(self._on_disk)
            self._on_disk += self._file.write(states.tobytes())
            self._file.flush()
        except OSError as error:
            raise RunError(
                f"{self._scratch or tempfile.gettempdir()}: cannot hold the frozen layers' states: "
                f"{error.strerror}. They take up to {DISK_BYTES >> 30} GB; make room, and run the "
                "command again"
            ) from None

    def _read(self, window: Window) -> Floats:
        place = self._kept[id(window)][1]
        if not isinstance(place, int):
            return place
        assert self._file
        self._file.seek(place)
        content = bytearray(self._file.read(len(window) * self._row_bytes))
        return np.frombuffer(content, np.float32).reshape(len(window), -1)
