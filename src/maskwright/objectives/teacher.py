"""What `--teacher` names, checked against its student."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from maskwright.errors import require, require_share
from maskwright.model.io import StoredModel
from maskwright.tokenizer.core import Tokenizer

_USUAL_WEIGHT = 0.5


@dataclass(frozen=True)
class Teacher:
    stored: StoredModel
    weight: float

    @classmethod
    def named_in(cls, given: Mapping[str, Any]) -> "Teacher | None":
        if "teacher" not in given:
            require("teacher_weight" not in given, "--teacher-weight needs --teacher")
            return None
        require_share(teacher_weight=given.get("teacher_weight"))
        stored = StoredModel(given["teacher"])
        require(
            not stored.exported,
            f"--teacher {stored.location} is exported; name the model that it came from",
        )
        return cls(stored, given.get("teacher_weight", _USUAL_WEIGHT))

    def __str__(self) -> str:
        return f"--teacher {self.stored.location}"

    @property
    def half_depth(self) -> int:
        return max(1, self.stored.config.layers // 2)

    def is_model(self, stored: StoredModel) -> bool:
        one, other = (
            place.folder.resolve() if place.folder else place.name
            for place in (self.stored.location, stored.location)
        )
        return one == other

    def require_student(self, tokenizer: Tokenizer, max_length: int) -> None:
        require(
            tokenizer.fingerprint == self.stored.tokenizer.fingerprint,
            f"{self} and its student need one tokenizer, and that of {tokenizer.name} differs",
        )
        self.stored.require_length(max_length)
        require(
            max_length <= self.stored.trained_length,
            f"{self} was trained on up to {self.stored.trained_length} tokens; lower --max-length",
        )


def kept_layers(given: Mapping[str, Any], stored: StoredModel, usual: int | None = None) -> int:
    layers: int = given.get("keep_layers", usual or stored.config.layers)
    require(
        1 <= layers <= stored.config.layers,
        f"--keep-layers must be 1 to {stored.config.layers} for {stored.location}, not {layers}",
    )
    return layers
