"""What a model folder says of itself. Nothing here needs torch, or reads the weights."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from maskwright.errors import InputError, require
from maskwright.locations import ModelLocation, locate
from maskwright.spec.families import family_of
from maskwright.storage import PathLike, digest_of, read_json, read_versioned
from maskwright.tasks.pooling import Pooling, read_pooling
from maskwright.tasks.spec import TaskSpec, read_task_spec
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.load import load_tokenizer

FORMAT_VERSION = 1
_USUAL_ADAPTING_LENGTH = 512
OUR_FILE, GRAPH, GRAPH_DATA = "maskwright.json", "model.onnx", "model.onnx.data"


class ModelInfo:
    def __init__(self, model: PathLike | ModelLocation) -> None:
        self.location = model if isinstance(model, ModelLocation) else locate(model)
        theirs = read_json(self.location.get("config.json"))
        ours = self.location.find(OUR_FILE)
        self.ours: dict[str, Any] = read_versioned(ours, FORMAT_VERSION) if ours else {}
        try:
            self.config = family_of(theirs).read_config(theirs)
            self.task = read_task_spec(theirs, self.ours.get("task"))
        except (InputError, TypeError) as error:
            raise InputError(f"{self.location}: config.json: {error}") from None
        stated = read_pooling(self.location)
        if stated and (self.task is None or self.task.task == "similarity"):
            self.task = replace(self.task or TaskSpec("similarity"), pooling=stated)
        self.pooling = self.task.pooling if self.task else Pooling()

    @property
    def exported(self) -> bool:
        return "export" in self.ours

    @property
    def stated_length(self) -> int | None:
        """The length that it was last trained at, where known."""
        length = self.pooling.max_length or self.ours.get("max_length")
        return min(length, self.config.max_positions) if length else None

    @property
    def usual_length(self) -> int:
        return self.stated_length or self.config.max_positions

    @property
    def adapting_length(self) -> int:
        """Masked text fills every input, which is too costly at a limit of thousands."""
        return self.stated_length or min(self.config.max_positions, _USUAL_ADAPTING_LENGTH)

    @property
    def trained_length(self) -> int:
        """Positions past this exist, but have never been trained."""
        return int(self.ours.get("trained_length", self.config.max_positions))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = load_tokenizer(self.location)
        recorded = self.ours.get("tokenizer_fingerprint")
        require(
            recorded is None or recorded == tokenizer.fingerprint,
            f"{self.location}: its tokenizer is not the one that its weights were trained with",
        )
        require(
            tokenizer.size <= self.config.vocab_size,
            f"{self.location}: its tokenizer has {tokenizer.size:,} entries, "
            f"but its weights only {self.config.vocab_size:,}",
        )
        return tokenizer

    @property
    def digest(self) -> str:
        return digest_of(self.weight_files)

    @property
    def weight_files(self) -> list[Path]:
        if self.exported:
            return [self.location.get(GRAPH), *filter(None, [self.location.find(GRAPH_DATA)])]
        return weight_files(self.location)

    def require_length(self, max_length: int) -> None:
        require(
            max_length <= self.config.max_positions,
            f"--max-length {max_length} is past the limit of {self.location}, "
            f"which is {self.config.max_positions} tokens; `pretrain --from` can raise it",
        )

    def require_known_stages(self) -> None:
        require(
            not self.pooling.unknown_stages,
            f"{self.location}: its vectors pass through {', '.join(self.pooling.unknown_stages)}, "
            "which Maskwright does not compute; `embed --pooling` gives those before that",
        )

    def usable_heads(self) -> list[str]:
        """Its task's, or else the masked-LM head if it has been trained."""
        if self.exported:
            return list(self.ours["export"]["heads"])
        if self.task:
            return self.task.heads
        from maskwright.model.io import StoredModel

        return [head for head in StoredModel(self.location).trained_heads() if head == "mlm"]


def weight_files(location: ModelLocation) -> list[Path]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if whole := location.find(name):
            return [whole]
        if index := location.find(f"{name}.index.json"):
            shards = sorted({str(name) for name in read_json(index).get("weight_map", {}).values()})
            require(
                shards and all(Path(shard).name == shard for shard in shards),
                f"{index}: must name weight files in its own folder",
            )
            return [location.get(shard) for shard in shards]
    raise InputError(f"{location}: has no model.safetensors or pytorch_model.bin")
