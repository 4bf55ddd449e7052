"""The bytes that each token stands for, and which tokens start a word, for every tokenizer."""

import re

import numpy as np

from maskwright.arrays import Flags, Ints
from maskwright.errors import require
from maskwright.tokenizer.core import Tokenizer
from maskwright.unspaced import UNSPACED, is_mark


def _byte_of_symbol() -> dict[int, int]:
    """Maps byte-level BPE's symbols from U+0100 on to bytes. Printable bytes are themselves."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(256)) - set(printable))
    return {0x100 + rank: byte for rank, byte in enumerate(others)}


_BYTE_OF_SYMBOL = _byte_of_symbol()


def piece_bytes(tokenizer: Tokenizer) -> list[bytes]:
    """Returns each token's bytes, with a leading space if it has one. Special tokens are empty."""
    require(
        tokenizer.kind != "unknown",
        f"{tokenizer.name}: its tokenizer is not byte-level BPE, WordPiece or SentencePiece, "
        "so its word boundaries are unknown",
    )
    added = tokenizer.backend.get_added_tokens_decoder()
    return [
        b""
        if tokenizer.is_special[index]
        else f" {token.lstrip()}".encode()
        if index in added
        else _bytes_of(token, tokenizer.kind)
        for index, token in enumerate(tokenizer.tokens)
    ]


def _bytes_of(token: str, kind: str) -> bytes:
    if kind == "byte":
        return token.translate(_BYTE_OF_SYMBOL).encode("latin-1", "replace")
    if kind == "wordpiece":
        return (token[2:] if token.startswith("##") and token[2:] else f" {token}").encode()
    return token.replace("▁", " ").encode()


_OPENS_WORD = re.compile(rf"[\s{UNSPACED}]")
_LINE_ENDS = (b"\n", b"\r", b"\t")


class WordStarts:
    """Finds the tokens that start a word: at a space, or after a line end, tab or special token.

    In scripts without spaces, every token starts a word unless it begins with a combining mark or
    with the remaining bytes of the previous token's last character.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._pieces = pieces = piece_bytes(tokenizer)
        self._opens = np.array([_opens_word(piece) for piece in pieces])
        self._closes = np.array([not piece or piece.endswith(_LINE_ENDS) for piece in pieces])
        self._cut_short = np.array([len(piece) < _character_width(piece) for piece in pieces])

    def __call__(self, ids: Ints) -> Flags:
        """Returns one flag per token. The flags of special tokens are undefined."""
        starts: Flags = self._opens[ids]
        starts[:1] = True
        starts[1:] |= self._closes[ids[:-1]]
        # A token with part of a character is judged together with the bytes that follow it.
        for index in self._cut_short[ids].nonzero()[0].tolist():
            following = b"".join([self._pieces[i] for i in ids[index : index + 4].tolist()])
            starts[index] |= _opens_word(following)
        return starts


def _character_width(piece: bytes) -> int:
    lead = piece[0] if piece else 0
    return 4 if lead >= 0xF0 else 3 if lead >= 0xE0 else 2 if lead >= 0xC0 else min(len(piece), 1)


def _opens_word(piece: bytes) -> bool:
    character = piece[: _character_width(piece)].decode("utf-8", "ignore")
    return bool(_OPENS_WORD.match(character)) and not is_mark(character[0])
