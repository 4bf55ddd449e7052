"""Text with masks in it. This is the only place where characters become a special token."""

import re

from maskwright.data.formats.text import UNDECODABLE
from maskwright.errors import require
from maskwright.tokenizer.core import Tokenizer

MARKER = "<mask>"


def split_at_masks(text: str, tokenizer: Tokenizer) -> list[str]:
    """The tokenizer's spelling, such as `[MASK]`, is a marker too. A backslash quotes either."""
    require(not UNDECODABLE.search(text), "the text holds a byte that is not valid UTF-8")
    marker = f"{re.escape(MARKER)}|{re.escape(tokenizer.roles()['mask'])}"
    parts = [
        re.sub(rf"\\({marker})", r"\1", part) for part in re.split(rf"(?<!\\)(?:{marker})", text)
    ]
    require(len(parts) > 1, f"there is no mask; write {MARKER} where a word is missing")
    return parts


def encode_with_masks(text: str, tokenizer: Tokenizer) -> list[int]:
    """The ids that the text would have with a word at each marker, that word's being the mask."""
    parts = split_at_masks(text, tokenizer)
    ids: list[int] = []
    for number, part in enumerate(parts):
        masked = number < len(parts) - 1
        if masked:  # the space before a word belongs to that word's token
            part = part.removesuffix(" ") if tokenizer.kind == "byte" else part.rstrip()
        ids += tokenizer.encode_continuation(part) if number else tokenizer.encode(part)
        ids += [tokenizer.special.mask] * masked
    return ids
