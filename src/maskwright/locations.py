"""Finding the files of a MODEL: a hub name, a model folder, a run folder or a checkpoint."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from maskwright.errors import InputError, first_line, require
from maskwright.storage import PathLike

RUN_FILE = "settings.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


@dataclass(frozen=True)
class ModelLocation:
    name: str
    folder: Path | None  # None for a model on the hub

    def __str__(self) -> str:
        return self.name

    def find(self, filename: str) -> Path | None:
        """The file on this disk, downloaded if need be, or None where the model has none."""
        if self.folder is None:
            return _download(self.name, filename)
        path = self.folder / filename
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
    location = ModelLocation(name, None)
    require(
        location.find("config.json") or location.find("tokenizer.json"),
        f"{name}: no such folder, and no model of that name could be had from Hugging Face",
    )
    return location


def _download(repository: str, filename: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename))
    except (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.HFValidationError):
        return None
    except OSError as error:
        raise InputError(
            f"{repository}: no such folder, and Hugging Face did not supply its {filename}: "
            + first_line(error)
        ) from None
