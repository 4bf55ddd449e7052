"""Finding the files of a MODEL: a hub name, a model folder, a run folder or a checkpoint."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from maskwright.errors import InputError, require
from maskwright.storage import PathLike

if TYPE_CHECKING:
    from maskwright.hub import HubModel

RUN_FILE = "settings.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?")


@dataclass(frozen=True)
class ModelLocation:
    name: str
    source: "Path | HubModel"

    def __str__(self) -> str:
        return self.name

    @property
    def folder(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    @property
    def repository(self) -> str | None:
        return None if isinstance(self.source, Path) else self.source.repository

    def find(self, filename: str) -> Path | None:
        """The file on this disk, downloaded if need be, or None where the model has none."""
        if not isinstance(self.source, Path):
            return self.source.find(filename)
        path = self.source / filename
        return path if path.is_file() else None

    def get(self, filename: str) -> Path:
        path = self.find(filename)
        if path is None:
            raise InputError(f"{self}: has no {filename}, so it is not a complete model")
        return path


def locate(model: PathLike) -> ModelLocation:
    name = os.fspath(model)
    path = Path(name).expanduser()
    if path.is_dir():
        if (path / RUN_FILE).is_file():
            path = path / "model"
            require(
                path.is_dir(),
                f"{name}: this run has not finished; run its command again, "
                "or name a folder under its checkpoints/",
            )
        return ModelLocation(name, path)
    require(not path.exists(), f"{name}: is a file; name the folder that holds the model")
    require(isinstance(model, str) and _HUB_NAME.fullmatch(name), f"{name}: no such folder")
    from maskwright.hub import hub_model

    return ModelLocation(name, hub_model(name))
