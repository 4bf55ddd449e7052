"""Reading and writing Hugging Face model folders."""

import math
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from maskwright.errors import InputError, first_line, require
from maskwright.locations import ModelLocation
from maskwright.model.heads import Model
from maskwright.model.init import init_weights
from maskwright.notices import log
from maskwright.spec.config import EncoderConfig
from maskwright.spec.families import FAMILIES
from maskwright.spec.info import FORMAT_VERSION, OUR_FILE, ModelInfo, weight_files
from maskwright.storage import write_json
from maskwright.tasks.spec import TaskSpec
from maskwright.tokenizer.core import Tokenizer

_OUR_HEADS = "heads.safetensors"
_PRETRAINING_HEADS = {"mlm": "masked-language-model", "nsp": "next-sentence"}
_POSITIONS = "encoder.embeddings.positions.weight"
WORDS, OUTPUT_BIAS = "encoder.embeddings.words.weight", "heads.mlm.bias"


class StoredModel(ModelInfo):
    """A model on disk or on the hub. Its weights are not fetched until `load`."""

    def load(
        self,
        heads: Sequence[str] = ("mlm",),
        config: EncoderConfig | None = None,
        new_head_seed: int | None = None,
        fresh: Sequence[str] = (),
        outputs: int | None = None,
        mapped: bool = False,
    ) -> Model:
        """`config` may differ in dropout, have fewer layers, or take longer inputs.

        A head that the folder lacks is an error, unless there is a seed to start it from.
        The `fresh` heads start from that seed whatever the folder has.
        `mapped` weights are read in place, which is quick, but their file must then not change.
        """
        outputs = outputs or (self.task.outputs if self.task else 1)
        model = Model(config or self.config, heads, outputs)
        tensors, family = self._tensors(model), FAMILIES[self.config.family]
        if _POSITIONS in tensors and model.config.max_positions > self.config.max_positions:
            tensors[_POSITIONS] = self._grown(tensors[_POSITIONS], model.config.max_positions)
        for name, head in model.heads.items():
            wanted = [f"heads.{name}.{key}" for key in head.state_dict()]
            if name not in fresh and all(key in tensors for key in wanted):
                continue
            lack = f"{self.location}: has no trained {_PRETRAINING_HEADS.get(name, name)} head"
            if new_head_seed is None:
                raise InputError(lack)
            if name not in fresh:
                log.info(f"{lack}, so a new one starts")
            init_weights(head, new_head_seed)
            for key, drawn in zip(wanted, head.state_dict().values(), strict=True):
                pretrained = family.pretrained_part in (family.weight_name(key) or "")
                if key not in tensors or not pretrained:
                    tensors[key] = drawn
        for name, expected in model.state_dict().items():
            theirs = family.weight_name(name) or name
            require(name in tensors, f"{self.location}: its weights lack {theirs}")
            require(
                tensors[name].shape == expected.shape,
                f"{self.location}: {theirs} has the shape {list(tensors[name].shape)}, "
                f"but config.json implies {list(expected.shape)}",
            )
        if mapped:
            tensors = {name: tensor.float() for name, tensor in tensors.items()}
        model.load_state_dict(tensors, assign=mapped)
        return model.eval()

    def trained_heads(self) -> list[str]:
        model = Model(replace(self.config, layers=1), _PRETRAINING_HEADS)
        tensors = self._tensors(model)
        return [
            name
            for name, head in model.heads.items()
            if all(f"heads.{name}.{key}" in tensors for key in head.state_dict())
        ]

    def _grown(self, table: Tensor, length: int) -> Tensor:
        """The trained positions over and over, so that neighbours stay neighbours."""
        first, trained = self.config.first_position, self.trained_length
        again = table[first : first + trained].repeat(math.ceil(length / trained), 1)
        return torch.cat([table[:first], again[:length]])

    def _tensors(self, model: Model) -> dict[str, Tensor]:
        """Those of the model's tensors that the folder has, by our names."""
        require(
            not self.exported, f"{self.location}: is exported; name the model that it came from"
        )
        stored = read_weights(self.location)
        if self.ours and (extra := self.location.find(_OUR_HEADS)):
            stored |= read_tensors(extra)
        family = FAMILIES[self.config.family]
        copies = {WORDS: f"{family.decoder}.weight", OUTPUT_BIAS: f"{family.decoder}.bias"}
        found = {}
        for name in model.state_dict():
            theirs = family.weight_name(name) or name
            for spelling in (name, theirs, theirs.removeprefix(family.prefix), copies.get(name)):
                if spelling in stored:
                    part, parts = family.part_of(name)
                    found[name] = stored[spelling].tensor_split(parts)[part]
                    break
        return found


@dataclass(frozen=True)
class ModelArtifact:
    """All that goes into a model folder."""

    model: Model
    tokenizer: Tokenizer
    max_length: int
    trained_length: int | None = None  # where earlier training reached further
    task: TaskSpec | None = None

    def save(self, folder: Path) -> None:
        config, special = self.model.config, self.tokenizer.special
        family = FAMILIES[config.family]
        theirs: dict[str, Tensor] = {}
        only_ours = {}
        for name, tensor in self.model.state_dict().items():
            renamed = family.weight_name(name)
            if renamed and family.part_of(name)[0]:
                theirs[renamed] = torch.cat([theirs[renamed], tensor])
            elif renamed and renamed not in theirs:
                theirs[renamed] = tensor
            else:  # a head that transformers lacks, or a second one where it has room for one
                only_ours[name] = tensor

        architecture = "ForMaskedLM" if "mlm" in self.model.heads else "Model"
        if "nsp" in self.model.heads and not only_ours:
            architecture = "ForPreTraining"
        described = family.write_config(
            config, self.task.architecture if self.task else architecture
        )
        described |= {key: getattr(special, role) for key, role in family.token_id_keys.items()}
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
        write_json(folder / OUR_FILE, ours)


def write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    try:
        save_file({key: t.contiguous().cpu() for key, t in tensors.items()}, path, {"format": "pt"})
    except SafetensorError as error:  # which is how it reports a full disk
        raise OSError(str(error)) from None
    # safetensors makes a file that only its owner can read; config.json has the user's own mode.
    shutil.copymode(path.with_name("config.json"), path)


_OLD_NORM_NAMES = {"gamma": "weight", "beta": "bias"}


def read_weights(location: ModelLocation) -> dict[str, Tensor]:
    tensors = {}
    for path in weight_files(location):
        for name, tensor in read_tensors(path).items():
            tensors[re.sub(r"\b(gamma|beta)$", lambda old: _OLD_NORM_NAMES[old[0]], name)] = tensor
    return tensors


def read_tensors(path: Path) -> dict[str, Tensor]:
    safe = path.suffix == ".safetensors"
    try:
        # `weights_only` rebuilds tensors and plain containers, and refuses to run anything else.
        tensors = load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        cause = first_line(error) if safe else "it is damaged, or holds code, which is never run"
        raise InputError(f"{path}: cannot be read as weights: {cause}") from None
    require(
        isinstance(tensors, dict) and all(isinstance(t, Tensor) for t in tensors.values()),
        f"{path}: is not a plain table of weights",
    )
    return dict(tensors)
