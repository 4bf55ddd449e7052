"""The two commands that ask a masked language model about a text."""

from typing import Any, Unpack

from maskwright.allocator import keeping_freed_memory
from maskwright.inference.filling import Candidate
from maskwright.inference.inputs import Texts, announce_long, input_encoder_for, texts_in
from maskwright.inference.likelihood import Scored
from maskwright.inference.loaded import load_described
from maskwright.options.inference import FillCommandOptions, ScoreOptions
from maskwright.options.parsing import checked
from maskwright.spec.info import ModelInfo
from maskwright.storage import PathLike
from maskwright.tokenizer.markers import split_at_masks


def fill(
    model: PathLike, text: str, **options: Unpack[FillCommandOptions]
) -> list[list[Candidate]]:
    r"""The likeliest tokens for each `<mask>`, in the text's order. `\<mask>` is not a mask."""
    given: dict[str, Any] = checked(options, FillCommandOptions)
    stored = ModelInfo(model)
    split_at_masks(text, stored.tokenizer)  # before the weights are fetched
    loaded = load_described(stored, given.pop("device", "auto"), for_one_text=True)
    candidates = loaded.fill(text, **given)
    announce_long([candidates[0][0].long], input_encoder_for(stored, given, stored.trained_length))
    return candidates


def score(model: PathLike, data: Texts, **options: Unpack[ScoreOptions]) -> list[Scored]:
    """The pseudo-log-likelihood of each text of a file, a folder or a list."""
    given = checked(options, ScoreOptions)
    stored = ModelInfo(model)
    examples = texts_in(data, given, input_encoder_for(stored, given, stored.trained_length))
    with keeping_freed_memory():
        return list(load_described(stored, given.get("device", "auto")).scored(examples, given))
