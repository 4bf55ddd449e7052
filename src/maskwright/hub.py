"""A model on Hugging Face, with all its files from one commit."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

from maskwright.errors import InputError, RunError, first_line
from maskwright.notices import log


@dataclass(frozen=True)
class HubModel:
    repository: str
    commit: str
    _absent: set[str] = field(default_factory=set, compare=False)
    _unknown: set[str] = field(default_factory=set, compare=False)

    def find(self, filename: str) -> Path | None:
        """Downloads a file. None means that the model lacks it, never that the download failed."""
        cached = try_to_load_from_cache(self.repository, filename, revision=self.commit)
        if cached is not None or filename in self._absent:
            return Path(cached) if isinstance(cached, str) else None
        if constants.HF_HUB_OFFLINE:
            if not self._unknown:
                log.warning(f"{self.repository}: offline, its cached files are taken as all it has")
            self._unknown.add(filename)
            return None
        try:
            path = _download(self.repository, filename, self.commit)
        except Exception as error:  # those of its HTTP and Xet clients have no common class
            cure = "; HF_HUB_OFFLINE=1 uses the cached files alone"
            raise RunError(
                f"{self.repository}: could not fetch {filename}: {_cause(error)}"
                + cure * isinstance(error, errors.LocalEntryNotFoundError)
            ) from None
        if path is None:
            self._absent.add(filename)
        return path


@cache
def hub_model(name: str) -> HubModel:
    """Resolves NAME or NAME@REVISION, once in a process, so that all files are of one commit."""
    repository, _, revision = name.partition("@")
    cause = "it has no config.json or tokenizer.json"
    try:
        for filename in ("config.json", "tokenizer.json"):
            if path := _download(repository, filename, revision or None):
                return HubModel(repository, path.parent.name)
    except Exception as error:
        cause = _cause(error)
    raise InputError(f"{name}: no such folder, and Hugging Face supplied no such model: {cause}")


def _download(repository: str, filename: str, revision: str | None) -> Path | None:
    try:
        return Path(hf_hub_download(repository, filename, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        # A mirror may answer with a bare 404.
        if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
            raise
    except errors.EntryNotFoundError:
        pass
    return None


def _cause(error: BaseException) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms there, and run `hf auth login`"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the name is wrong, or the model is private"
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such revision"
    if isinstance(error, errors.LocalEntryNotFoundError):
        return f"it is not in the cache, and asking failed ({first_line(error.__cause__ or error)})"
    return first_line(error)
