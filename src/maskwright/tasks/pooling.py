"""Pooling token vectors into one vector, and sentence-transformers' pooling config files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from maskwright.arrays import Floats
from maskwright.errors import require
from maskwright.locations import ModelLocation
from maskwright.storage import File, json_bytes, read_json, read_json_value

MODULES = "modules.json"
_LIMITS = "sentence_bert_config.json"
# Our name, then sentence-transformers' newer and older names, in its concatenation order.
_MODES = (
    ("first", "cls", "cls_token"),
    ("max", "max", "max_tokens"),
    ("mean", "mean", "mean_tokens"),
    ("root", "mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    ("weighted", "weightedmean", "weightedmean_tokens"),
    ("last", "lasttoken", "lasttoken"),
)
MODES = tuple(ours for ours, _, _ in _MODES)


@dataclass(frozen=True)
class Pooling:
    modes: Sequence[str] = ("mean",)  # several are concatenated
    normalize: bool = False
    lowercase: bool = False
    max_length: int | None = None
    unknown_stages: Sequence[str] = ()

    def cased(self, text: str) -> str:
        return text.lower() if self.lowercase else text

    def pooled(self, states: Floats) -> Floats:
        """Pools all the token vectors of one input, special tokens included."""
        parts = [
            states.max(0) if mode == "max" else (states * token_weights(mode, len(states))).sum(0)
            for mode in self.modes
        ]
        return np.concatenate(parts)

    def files(self, width: int, max_length: int) -> dict[str, bytes]:
        """Returns sentence-transformers' files, in the older form that every version reads."""
        stages = ["Transformer", "Pooling", *(["Normalize"] if self.normalize else [])]
        modules = [
            {
                "idx": index,
                "name": str(index),
                "path": f"{index}_{stage}" if index else "",
                "type": f"sentence_transformers.models.{stage}",
            }
            for index, stage in enumerate(stages)
        ]
        switches = {f"pooling_mode_{older}": ours in self.modes for ours, _, older in _MODES}
        return {
            MODULES: json_bytes(modules),
            "1_Pooling/config.json": json_bytes({"word_embedding_dimension": width} | switches),
            _LIMITS: json_bytes({"max_seq_length": max_length, "do_lower_case": self.lowercase}),
        }


def token_weights(mode: str, tokens: int) -> Floats:
    """Returns the tokens' pooling weights as a column. Every mode but `max` is a weighted sum."""
    places = np.arange(1.0, tokens + 1)[:, None]
    if mode == "root":
        return np.full_like(places, tokens**-0.5)
    by_mode = {"first": places == 1, "last": places == tokens, "weighted": places}
    weights = by_mode.get(mode, places > 0)
    normalised: Floats = weights / weights.sum()
    return normalised


def unit_length(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.sqrt((vectors**2).sum(-1, keepdims=True)), 1e-12)
    return scaled


def pooling_files(location: ModelLocation) -> list[str]:
    """Names the files that `read_pooling` reads, if the model has them."""
    stages = _stages(location)
    return [MODULES, _LIMITS, _pooling_config(stages)] if "Pooling" in stages else []


def _stages(location: ModelLocation) -> dict[str, str]:
    """Returns each stage's folder, by the name of its class."""
    modules = read_json_value(path) if (path := location.find(MODULES)) else []
    require(
        isinstance(modules, list) and all(isinstance(one, dict) for one in modules),
        f"{path}: expected a list of stages",
    )
    stages = {str(one.get("type")).rpartition(".")[2]: str(one.get("path", "")) for one in modules}
    inner = PurePosixPath(stages.get("Pooling", ""))
    require(
        not inner.is_absolute() and ".." not in inner.parts, f"{path}: points out of its folder"
    )
    return stages


def _pooling_config(stages: dict[str, str]) -> str:
    return str(PurePosixPath(stages["Pooling"], "config.json"))


def read_pooling(location: ModelLocation) -> Pooling | None:
    if "Pooling" not in (stages := _stages(location)):
        return None
    limits, tokenizer = (
        _json_if_any(location, name) for name in (_LIMITS, "tokenizer_config.json")
    )
    length = limits.get("max_seq_length") or tokenizer.get("model_max_length")
    return Pooling(
        _modes(location.get(_pooling_config(stages))),
        normalize="Normalize" in stages,
        lowercase=bool(limits.get("do_lower_case")),
        max_length=length if isinstance(length, int) else None,
        unknown_stages=sorted(stages.keys() - {"Transformer", "Pooling", "Normalize"}),
    )


def _json_if_any(location: ModelLocation, name: str) -> dict[str, Any]:
    return read_json(path) if (path := location.find(name)) else {}


def _modes(path: File) -> list[str]:
    config = read_json(path)
    if not (named := config.get("pooling_mode")):
        modes = [ours for ours, _, older in _MODES if config.get(f"pooling_mode_{older}")]
        return modes or ["mean"]
    known = {newer: ours for ours, newer, _ in _MODES}
    names = list(map(str, named if isinstance(named, list) else [named]))
    require(set(names) <= known.keys(), f"{path}: the pooling {named!r} is not known")
    return [known[name] for name in names]
