"""Hugging Face model folders, both ways."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from maskwright.errors import InputError, require
from maskwright.locations import ModelLocation, locate
from maskwright.model.config import EncoderConfig
from maskwright.model.families import FAMILIES, family_of
from maskwright.model.heads import Model
from maskwright.model.start import draw_weights
from maskwright.model.task_spec import TaskSpec, read_task_spec
from maskwright.model.weights import read_tensors, read_weights, weight_files
from maskwright.notices import log
from maskwright.storage import PathLike, digest_of, read_json, read_versioned, write_json
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.load import load_tokenizer

FORMAT_VERSION = 1
_OUR_FILE = "maskwright.json"
_OUR_HEADS = "heads.safetensors"
_PRETRAINING_HEADS = {"mlm": "masked-language-model", "nsp": "next-sentence"}
WORDS, OUTPUT_BIAS = "encoder.embeddings.words.weight", "heads.mlm.bias"


class StoredModel:
    """A model on disk or on the hub. Its weights are not fetched until `load`."""

    def __init__(self, model: PathLike) -> None:
        self.location: ModelLocation = locate(model)
        theirs = read_json(self.location.get("config.json"))
        ours = self.location.find(_OUR_FILE)
        self._ours: dict[str, Any] = read_versioned(ours, FORMAT_VERSION) if ours else {}
        try:
            self.config = family_of(theirs).read_config(theirs)
            self.task = read_task_spec(theirs, self._ours.get("task"))
        except (InputError, TypeError) as error:
            raise InputError(f"{self.location}: config.json: {error}") from None

    @property
    def stated_length(self) -> int | None:
        """The length that it was last trained at, where known."""
        return self._ours.get("max_length")

    @property
    def usual_length(self) -> int:
        return self.stated_length or self.config.max_positions

    @property
    def trained_length(self) -> int:
        """Positions past this exist, but have never been trained."""
        return int(self._ours.get("trained_length", self.config.max_positions))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = load_tokenizer(self.location)
        recorded = self._ours.get("tokenizer_fingerprint")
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
        return digest_of(weight_files(self.location))

    def require_length(self, max_length: int) -> None:
        require(
            max_length <= self.config.max_positions,
            f"--max-length {max_length} is past the limit of {self.location}, "
            f"which is {self.config.max_positions} tokens",
        )

    def load(
        self,
        heads: Sequence[str] = ("mlm",),
        config: EncoderConfig | None = None,
        new_head_seed: int | None = None,
        fresh: Sequence[str] = (),
        outputs: int | None = None,
    ) -> Model:
        """`config` may differ in dropout, or have fewer layers.

        A head that the folder lacks is an error, unless there is a seed to start it from.
        The `fresh` heads start from that seed whatever the folder has.
        """
        outputs = outputs or (self.task.outputs if self.task else 1)
        model = Model(config or self.config, heads, outputs)
        tensors, family = self._tensors(model), FAMILIES[self.config.family]
        for name, head in model.heads.items():
            wanted = [f"heads.{name}.{key}" for key in head.state_dict()]
            if name not in fresh and all(key in tensors for key in wanted):
                continue
            lack = f"{self.location}: has no trained {_PRETRAINING_HEADS.get(name, name)} head"
            if new_head_seed is None:
                raise InputError(lack)
            if name not in fresh:
                log.info(f"{lack}, so a new one starts")
            draw_weights(head, new_head_seed)
            for key, drawn in zip(wanted, head.state_dict().values(), strict=True):
                # A pooler was pretrained with the encoder, and knows no labels.
                if key not in tensors or ".pooler." not in (family.weight_name(key) or ""):
                    tensors[key] = drawn
        for name, expected in model.state_dict().items():
            theirs = family.weight_name(name) or name
            require(name in tensors, f"{self.location}: its weights lack {theirs}")
            require(
                tensors[name].shape == expected.shape,
                f"{self.location}: {theirs} has the shape {list(tensors[name].shape)}, "
                f"but config.json implies {list(expected.shape)}",
            )
        model.load_state_dict(tensors)
        return model.eval()

    def trained_heads(self) -> list[str]:
        model = Model(replace(self.config, layers=1), _PRETRAINING_HEADS)
        tensors = self._tensors(model)
        return [
            name
            for name, head in model.heads.items()
            if all(f"heads.{name}.{key}" in tensors for key in head.state_dict())
        ]

    def _tensors(self, model: Model) -> dict[str, Tensor]:
        """Those of the model's tensors that the folder has, by our names."""
        stored = read_weights(self.location)
        if self._ours and (extra := self.location.find(_OUR_HEADS)):
            stored |= read_tensors(extra)
        family = FAMILIES[self.config.family]
        copies = {WORDS: f"{family.decoder}.weight", OUTPUT_BIAS: f"{family.decoder}.bias"}
        found = {}
        for name in model.state_dict():
            theirs = family.weight_name(name) or name
            for spelling in (theirs, theirs.removeprefix(family.prefix), copies.get(name)):
                if spelling in stored:
                    found[name] = stored[spelling]
                    break
        return found


@dataclass(frozen=True)
class Bundle:
    """All that goes into a model folder."""

    model: Model
    tokenizer: Tokenizer
    max_length: int
    trained_length: int | None = None  # where earlier training reached further
    task: TaskSpec | None = None

    def save(self, folder: Path) -> None:
        config, special = self.model.config, self.tokenizer.special
        family = FAMILIES[config.family]
        theirs, only_ours = {}, {}
        for name, tensor in self.model.state_dict().items():
            if renamed := family.weight_name(name):
                theirs[renamed] = tensor
            else:
                only_ours[name] = tensor

        architecture = "ForMaskedLM" if "mlm" in self.model.heads else "Model"
        if "nsp" in self.model.heads and not only_ours:
            architecture = "ForPreTraining"
        described = family.write_config(
            config, self.task.architecture if self.task else architecture
        )
        described |= {"bos_token_id": special.cls, "eos_token_id": special.sep}
        write_json(
            folder / "config.json", described | (self.task.their_config() if self.task else {})
        )
        write_tensors(folder / "model.safetensors", theirs)
        if only_ours:
            write_tensors(folder / _OUR_HEADS, only_ours)
        segments = config.segments > 1 and self.tokenizer.second_segment > 0
        self.tokenizer.save(folder, config.max_positions, segments)
        ours = {
            "format_version": FORMAT_VERSION,
            "tokenizer_fingerprint": self.tokenizer.fingerprint,
            "max_length": self.max_length,
            "trained_length": self.trained_length or self.max_length,
            **({"task": asdict(self.task)} if self.task else {}),
        }
        write_json(folder / _OUR_FILE, ours)


def write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    try:
        save_file({key: t.contiguous().cpu() for key, t in tensors.items()}, path, {"format": "pt"})
    except SafetensorError as error:  # which is how it reports a full disk
        raise OSError(str(error)) from None
    # safetensors makes a file that only its owner can read; config.json has the user's own mode.
    shutil.copymode(path.with_name("config.json"), path)
