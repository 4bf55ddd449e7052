"""From the options given to every setting of a pretraining run, checked before any long work.

Later sources win: the recipe, the masking strategy's own defaults, the TOML file, the flags.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from maskwright.corpus.documents import ReadSettings
from maskwright.corpus.formats import FORMATS, InputSettings
from maskwright.corpus.sources import Sources, tokenizer_of
from maskwright.errors import require, require_choice, require_positive
from maskwright.masking import mask_settings
from maskwright.masking.strategy import MaskSettings
from maskwright.model.init import STARTS
from maskwright.model.io import StoredModel
from maskwright.objectives.distillation import Teacher
from maskwright.options.parsing import (
    Paths,
    checked,
    declared,
    read_config,
    refuse_given,
    settings_from,
)
from maskwright.options.pretraining import PretrainOptions, TokenizerOptions
from maskwright.pretraining import defaults as recipes
from maskwright.pretraining.defaults import Choices
from maskwright.pretraining.shapes import (
    DIMENSIONS,
    LOCAL_ATTENTION,
    SHAPE,
    continued_shape,
    for_student,
    new_shape,
    stored_model,
)
from maskwright.pretraining.speed import Pace, measured_pace
from maskwright.spec.config import SIZES, EncoderConfig
from maskwright.spec.families import FAMILIES
from maskwright.storage import PathLike
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.train import PUBLISHED_SIZES, TokenizerSettings
from maskwright.training.devices import choose_device, default_micro_batch_tokens, precision_for
from maskwright.training.run_folder import FREE_TO_CHANGE, SavedSettings
from maskwright.training.settings import BUDGET_UNITS, TrainSettings

_NEW_TOKENIZER = list(declared(TokenizerOptions))
_HIGHEST_PAD_BEFORE_POSITIONS = 1000
# Defaults that a run keeps once it has begun.
_KEPT = ("batch_size", "lr", "embedding_lr", "optimizer", "sampled_words", "decay", "weight_decay")
_KEPT_IF_NEW = (
    "family",
    *DIMENSIONS,
    *LOCAL_ATTENTION,
    "start",
    "vocab_size",
    "dropout",
    "mask_rate",
)
# A flag on the left also sets aside what the TOML file says of the keys on the right.
_DISPLACES = {
    **dict.fromkeys(BUDGET_UNITS, BUDGET_UNITS),
    "warmup": ["warmup_steps"],
    "warmup_steps": ["warmup"],
    "size": DIMENSIONS,
    "from_": [*SHAPE, *_NEW_TOKENIZER, "tokenizer"],
    "tokenizer": _NEW_TOKENIZER,
}


@dataclass(frozen=True)
class Plan:
    sources: Sources
    recipe: str | None
    stored: StoredModel | None  # what --from names
    start: str | None  # how a new model's weights begin
    tokenizer: Tokenizer | TokenizerSettings  # at hand, or still to be learned
    config: EncoderConfig
    inputs: InputSettings
    masks: MaskSettings
    train: TrainSettings
    teacher: Teacher | None
    sampled_words: int  # 0 for the whole vocabulary
    defaults: list[str]  # the settings that were left to us
    reasons: list[str]  # for those that rest on the text, the budget or the machine

    def config_for(self, tokenizer: Tokenizer) -> EncoderConfig:
        """A new model's vocabulary is known only once its tokenizer is."""
        if self.stored:
            return self.config
        return FAMILIES[self.config.family].with_vocabulary(
            self.config, tokenizer.size, tokenizer.special.pad
        )

    @property
    def trained_length(self) -> int:
        return max(self.inputs.max_length, self.stored.trained_length if self.stored else 0)

    def settings(self) -> dict[str, Any]:
        """By the options' names."""
        learned = self.tokenizer if isinstance(self.tokenizer, TokenizerSettings) else None
        shape: tuple[str, ...] = ("family", *DIMENSIONS, "max_positions", "dropout")
        shape += LOCAL_ATTENTION if self.config.has_local_layers else ()
        return {
            "recipe": self.recipe,
            "start": self.start,
            **{name: getattr(self.config, name) for name in shape},
            **(asdict(learned) if learned else {}),
            **asdict(self.inputs),
            **asdict(self.masks),
            **asdict(self.train),
            **self.sources.settings(),
            "sampled_words": self.sampled_words,
            "teacher_weight": self.teacher and self.teacher.weight,
        }


def make_plan(
    corpus: Paths,
    options: Mapping[str, object],
    config: PathLike | None,
    saved: SavedSettings | None = None,
    pace: Pace = measured_pace,
) -> Plan:
    given = checked(options, PretrainOptions)
    if config is not None:
        given = merge_options(given, read_config(config, PretrainOptions))
    require_positive(**{name: given.get(name) for name in ("max_length", "batch_size", "width")})
    sources = Sources(
        corpus,
        settings_from(given, ReadSettings),
        given.get("valid", ()),
        given.get("weights", ()),
        given.get("keep_duplicates", False),
    )
    if (teacher := Teacher.named_in(given)) and "from_" not in given:
        given = for_student(given, teacher)
    stored = stored_model(given)
    kept = _KEPT if stored else (*_KEPT, *_KEPT_IF_NEW)
    defaults = [n for n in merge_options(given, dict.fromkeys(kept)) if n not in given]
    if saved and _is_same_run(given, saved):
        known = saved.settings if saved.defaults is None else saved.defaults
        given |= {n: saved.settings[n] for n in defaults if n in known and n in saved.settings}
    name = given.get("recipe", None if stored else "fast")
    if name is not None:
        require_choice("recipe", name, recipes.RECIPES)
    recipe = recipes.RECIPES[name] if name else recipes.CONTINUING
    start = None if stored else given.get("start", recipe.start)
    if start is not None:
        require_choice("start", start, STARTS)

    tokenizer = _tokenizer_at_hand(given, stored, sources)
    choices = Choices(
        recipe, given, _unchosen_settings({"decay": recipe.decay} | given), sources, pace
    )
    if stored:
        shape, max_length = continued_shape(given, stored)
    else:
        sized = partial(new_shape, given, recipe, teacher)
        shape, max_length = sized(choices.size(sized))
    require(
        start in (None, "usual") or shape.width >= 2 * shape.heads,
        f"--heads {shape.heads} leaves each one too narrow for the {start} start",
    )
    chosen = choices.training(shape, max_length, new=not stored, taught=bool(teacher))
    if (dropout := chosen["dropout"]) is not None:
        shape = replace(shape, dropout=dropout, attention_dropout=dropout)
    if teacher and tokenizer:
        teacher.require_student(tokenizer, max_length)
        require(
            "mlm" in teacher.stored.trained_heads(), f"{teacher} has no masked-language-model head"
        )
    if tokenizer and not stored and FAMILIES[shape.family].positions_follow_pad:
        require(
            tokenizer.special.pad <= _HIGHEST_PAD_BEFORE_POSITIONS,
            f"--family {shape.family} would keep {tokenizer.special.pad:,} unused positions below "
            f"the padding id of {tokenizer.name}; give --family modernbert or bert",
        )
    source = tokenizer or _new_tokenizer(given, shape, choices)
    if not stored:
        size = source.size if isinstance(source, Tokenizer) else source.vocab_size
        shape = replace(shape, vocab_size=size)

    inputs = settings_from(given | {"max_length": max_length}, InputSettings)
    inputs = replace(inputs, nsp=given.get("nsp", FORMATS[inputs.format].pairs))
    masks = mask_settings(given, recipe.mask_rate)
    micro_batch = choices.train.micro_batch_tokens or default_micro_batch_tokens(
        shape, max_length, masks.mask_rate, torch.device(choices.train.device)
    )
    train = settings_from(
        asdict(choices.train) | chosen | {"micro_batch_tokens": micro_batch}, TrainSettings
    )
    sampled = chosen["sampled_words"]
    require(sampled >= 0, f"--sampled-words must be 0 or more, not {sampled}")
    require(not (sampled and teacher), "--sampled-words cannot be set, since --teacher scores all")
    return Plan(
        *(sources, name, stored, start, source, shape, inputs, masks, train, teacher, sampled),
        defaults=defaults,
        reasons=choices.reasons,
    )


def _is_same_run(given: Mapping[str, Any], saved: SavedSettings) -> bool:
    """Another command gets its own defaults, and is then refused for what it changes."""
    before, size = saved.settings, SIZES.get(given.get("size", ""), {})
    asked = {"width": size["width"], **given} if size else given
    return ("teacher" in given) == (before.get("teacher_weight") is not None) and all(
        before.get(name, value) == value
        for name, value in asked.items()
        if name not in FREE_TO_CHANGE
    )


def merge_options(flags: dict[str, Any], file: dict[str, Any]) -> dict[str, Any]:
    file = dict(file)
    if flags.keys() & BUDGET_UNITS and file.get("steps") and "warmup_steps" in file:
        file["warmup"] = file.pop("warmup_steps") / file["steps"]
    displaced = {key for name in flags for key in _DISPLACES.get(name, ())}
    if chosen := FORMATS.get(flags.get("format", "")):
        displaced |= {"nsp"} if not chosen.pairs else set()
        displaced |= {"short_share"} if flags["format"] != "segment-pair" else set()
    return {key: value for key, value in file.items() if key not in displaced} | flags


def _tokenizer_at_hand(
    given: Mapping[str, Any], stored: StoredModel | None, sources: Sources
) -> Tokenizer | None:
    named = tokenizer_of(given["tokenizer"]) if "tokenizer" in given else None
    if stored and named:
        require(
            named.fingerprint == stored.tokenizer.fingerprint,
            f"--tokenizer {named.name} is not the tokenizer of --from {stored.location}",
        )
    tokenizer = stored.tokenizer if stored else named or sources.own_tokenizer()
    if tokenizer:
        agrees = given.get("vocab_size") == tokenizer.size
        others = [name for name in _NEW_TOKENIZER if not (agrees and name == "vocab_size")]
        refuse_given(given, others, f"the tokenizer is that of {tokenizer.name}")
        sources.require_tokenizer(tokenizer)
    return tokenizer


def _new_tokenizer(
    given: Mapping[str, Any], shape: EncoderConfig, choices: Choices
) -> TokenizerSettings:
    kind = given.get("kind", FAMILIES[shape.family].tokenizer_kind)
    require_choice("kind", kind, PUBLISHED_SIZES)
    size = choices.vocab_size(shape.width, kind)
    return settings_from({**given, "kind": kind, "vocab_size": size}, TokenizerSettings)


def _unchosen_settings(given: Mapping[str, Any]) -> TrainSettings:
    """The budget and the device, checked, since the choices rest on them."""
    usual: dict[str, Any] = {"batch_size": 1, "lr": 1.0}
    if not given.keys() & BUDGET_UNITS:
        usual["minutes"] = recipes.DEFAULT_MINUTES
    if "warmup_steps" in given:
        refuse_given(given, ["warmup"], "--warmup-steps is")
        require(
            0 <= given["warmup_steps"] <= given.get("steps", -1),
            "--warmup-steps needs a budget in --steps that is at least as long; or use --warmup",
        )
        usual["warmup"] = given["warmup_steps"] / max(given["steps"], 1)
    device = choose_device(given.get("device", "auto"))
    settings = settings_from({**usual, **given, "device": str(device)}, TrainSettings)
    return replace(settings, precision=precision_for(settings))
