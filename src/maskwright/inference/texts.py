"""From texts and options to what embedding, filling and scoring take."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from maskwright.data.dataset import read_unlabelled
from maskwright.data.examples import Example
from maskwright.data.formats.text import UNDECODABLE
from maskwright.data.settings import DataSettings
from maskwright.errors import InputError, require, require_choice
from maskwright.grouping import in_batches
from maskwright.inference.embedding import Embedder, layer_numbers
from maskwright.options.parsing import as_path, settings_from
from maskwright.spec.info import Description
from maskwright.storage import PathLike
from maskwright.tasks.pooling import MODES
from maskwright.tasks.windows import Framing

Texts: TypeAlias = PathLike | Sequence[str]
_AT_ONCE = 4096


def examples_of(texts: str | Iterable[str], strip: bool = True) -> Iterator[Example]:
    """Outer spaces go, as they do from a file's texts in training and in use."""
    for number, text in enumerate([texts] if isinstance(texts, str) else texts, 1):
        place = "the text" if isinstance(texts, str) else f"text {number}"
        if not isinstance(text, str):
            raise InputError(f"{place}: is {type(text).__name__}, not text")
        require(not UNDECODABLE.search(text), f"{place}: holds a byte that is not valid UTF-8")
        yield Example(place=place, cells={}, text=text.strip() if strip else text)


def texts_in(data: Texts, given: Mapping[str, Any], framing: Framing) -> Sequence[Example]:
    """Whatever is wrong with any of them is found here, before the model is loaded."""
    examples: Sequence[Example]
    if isinstance(data, str | os.PathLike):
        dataset = read_unlabelled(
            as_path(data), settings_from({**given, "task": "classification"}, DataSettings)
        )
        require(
            "text_pair" not in dataset.columns,
            f"{data}: holds pairs of texts; name one of the two columns with --text",
        )
        examples = dataset.examples
    else:
        examples = list(examples_of(data))
    for part in in_batches(examples, _AT_ONCE) if framing.long == "error" else ():
        for one, ids in zip(part, framing.ids([one.text for one in part]), strict=True):
            framing.policy(one, len(ids), framing.frame.room)
    return examples


def framing_for(stored: Description, given: Mapping[str, Any], usual: int | None = None) -> Framing:
    length = given.get("max_length", usual or stored.usual_length)
    stored.require_length(length)
    return Framing(stored.tokenizer, length, given.get("long", "window"))


def embedder_for(stored: Description, given: Mapping[str, Any]) -> Embedder:
    pooling = stored.pooling
    if "pooling" in given:
        mode = {"cls": "first"}.get(given["pooling"], given["pooling"])
        require_choice("pooling", mode, [*MODES, "none"])
        pooling = (
            replace(pooling, modes=[mode])
            if mode != "none"
            else replace(pooling, modes=[], normalize=False)
        )
    else:
        stored.require_known_stages()
    pooling = replace(pooling, normalize=given.get("normalize", pooling.normalize))
    layers = layer_numbers(given.get("layer", ()), stored.config.layers)
    return Embedder(framing_for(stored, given), pooling, layers)
