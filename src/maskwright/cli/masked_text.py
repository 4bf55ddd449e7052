"""Prints masked inputs, in colour and with brackets that also work without colour."""

import codecs
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from maskwright.corpus.sources import tokenizer_of
from maskwright.pretraining.corpus_tools import MaskedExample
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.words import piece_bytes

_STYLES = {"masked": "bold red", "random": "bold yellow", "kept": "bold green"}
_KEY = {
    "masked": "[hidden by the mask]",
    "random": "[replaced→by this]",
    "kept": "[=left as it is]",
}
_PAIRS = {None: "", False: ": the second segment follows", True: ": the second segment is random"}


def print_masked(examples: Sequence[MaskedExample], model: str) -> None:
    tokenizer = tokenizer_of(model)
    pieces = piece_bytes(tokenizer)
    console = Console(highlight=False, soft_wrap=True)
    kinds: Counter[str] = Counter()
    for number, example in enumerate(examples, 1):
        title = f"input {number}, {len(example.input_ids)} tokens{_PAIRS[example.is_random]}"
        console.print(Text(title, "underline"))
        console.print(_marked(example, tokenizer, pieces), end="\n\n")
        kinds.update(_mask_kind(example, index, tokenizer) for index in example.masked_positions)
    eligible = sum(int((~tokenizer.is_special[one.original_ids]).sum()) for one in examples)
    targets = kinds.total()
    console.print(
        f"{targets:,} of {eligible:,} tokens to predict: {targets / max(eligible, 1):.1%}"
    )
    for kind, style in _STYLES.items():
        console.print(Text.assemble(f"{kinds[kind] / max(targets, 1):8.1%}  ", (_KEY[kind], style)))


def _mask_kind(example: MaskedExample, index: int, tokenizer: Tokenizer) -> str:
    shown = example.input_ids[index]
    if shown == tokenizer.special.mask:
        return "masked"
    return "kept" if shown == example.original_ids[index] else "random"


def _marked(example: MaskedExample, tokenizer: Tokenizer, pieces: list[bytes]) -> Text:
    # One decoder for the input, since a token may hold only part of a character.
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    targets = set(example.masked_positions)
    line = Text()
    for index, token in enumerate(example.original_ids):
        text = _visible(decode(pieces[token]))
        if tokenizer.is_special[token]:
            line.append(tokenizer.tokens[token], "dim")
        elif index not in targets:
            line.append(text)
        else:
            kind, word = _mask_kind(example, index, tokenizer), text.removeprefix(" ") or "…"
            other = _visible(pieces[example.input_ids[index]].decode(errors="replace").strip())
            shown = {"masked": word, "random": f"{word}→{other}", "kept": f"={word}"}[kind]
            line.append(" " if text.startswith(" ") else "").append(f"[{shown}]", _STYLES[kind])
    return line


def _visible(text: str) -> str:
    """Escapes control characters, so that corpus text cannot control the terminal."""
    return "".join(repr(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)
