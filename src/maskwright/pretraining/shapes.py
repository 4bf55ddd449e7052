"""A pretraining run's model: a stored one, a student of one, or a new one of some size."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from maskwright.errors import require, require_choice
from maskwright.model.io import StoredModel
from maskwright.objectives.distillation import Teacher, kept_layers
from maskwright.options.parsing import declared, refuse_given
from maskwright.options.pretraining import ShapeOptions
from maskwright.pretraining import defaults as recipes
from maskwright.spec.config import LONGEST_INPUT, SIZES, EncoderConfig
from maskwright.spec.families import FAMILIES

SHAPE = list(declared(ShapeOptions))
DIMENSIONS = ["layers", "width", "heads", "ffn_width"]
LOCAL_ATTENTION = ("local_window", "global_every")


def for_student(given: dict[str, Any], teacher: Teacher) -> dict[str, Any]:
    """It starts from the teacher's lower layers, unless the shape that is asked for differs."""
    config, size = teacher.stored.config, given.get("size")
    if size:
        require_choice("size", size, SIZES)
    asked = {**SIZES.get(size or "", {}), **{n: given[n] for n in SHAPE if n in given}}
    layers = given.get("keep_layers", asked.get("layers", teacher.half_depth))
    same = all(
        value == getattr(config, name, None)
        for name, value in asked.items()
        if name not in ("size", "layers", "max_positions")
    )
    if same and ("keep_layers" in given or 1 <= layers <= config.layers):
        rest = {n: v for n, v in given.items() if n not in asked or n == "max_positions"}
        return rest | {"from_": given["teacher"], "keep_layers": layers}
    return {"tokenizer": given["teacher"], "family": config.family} | given


def stored_model(given: Mapping[str, Any]) -> StoredModel | None:
    if "from_" not in given:
        refuse_given(given, ["keep_layers"], "there is no --from model; use --layers")
        return None
    fixed = [name for name in SHAPE if name != "max_positions"]
    refuse_given(given, fixed, "the --from model has its own shape and weights")
    return StoredModel(given["from_"])


def continued_shape(given: Mapping[str, Any], stored: StoredModel) -> tuple[EncoderConfig, int]:
    held = stored.config.max_positions
    max_length = given.get("max_length", stored.adapting_length)
    limit = _limit(given, max_length, held)
    require(limit >= held, f"--max-positions {limit} is below the {held} of {stored.location}")
    layers = kept_layers(given, stored)
    return replace(stored.config, layers=layers, max_positions=limit), max_length


def new_shape(
    given: Mapping[str, Any], recipe: recipes.Recipe, teacher: Teacher | None, size: str
) -> tuple[EncoderConfig, int]:
    family = given.get("family", recipe.family)
    require_choice("size", size, SIZES)
    require_choice("family", family, FAMILIES)
    shape = SIZES[size] | {name: given[name] for name in DIMENSIONS if name in given}
    if "heads" not in given and shape["width"] % 64 == 0:
        shape["heads"] = shape["width"] // 64
    shape.setdefault("ffn_width", round(FAMILIES[family].ffn_ratio * shape["width"]))
    shape |= {name: given[name] for name in LOCAL_ATTENTION if name in given}
    usual = min(recipes.default_length(shape["width"]), given.get("max_positions", LONGEST_INPUT))
    if teacher:
        usual = min(usual, teacher.stored.trained_length)
    max_length = given.get("max_length", usual)
    limit = _limit(given, max_length)
    config = FAMILIES[family].configure(vocab_size=1, max_positions=limit, **shape)
    if not config.has_local_layers:
        refuse_given(given, LOCAL_ATTENTION, f"every layer of --family {family} sees all the input")
    return config, max_length


def _limit(given: Mapping[str, Any], max_length: int, least: int = 0) -> int:
    limit: int = given.get("max_positions", max(least, min(max_length, LONGEST_INPUT)))
    require(max_length <= limit, f"--max-length {max_length} is past the limit of {limit} tokens")
    return limit
