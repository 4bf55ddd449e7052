"""Which tokens start a word, for byte-level BPE, WordPiece and SentencePiece alike."""

import re

import numpy as np

from maskwright.arrays import Flags, Ints
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.pieces import piece_bytes
from maskwright.unspaced import UNSPACED, is_mark

_OPENS_WORD = re.compile(rf"[\s{UNSPACED}]")
_LINE_ENDS = (b"\n", b"\r", b"\t")


class WordStarts:
    """A word starts at a space, and after a line end, a tab or a special token.

    In a script without spaces, so does every token that begins with a letter of its own:
    not with a combining mark, nor with the rest of the previous token's last character.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._pieces = pieces = piece_bytes(tokenizer)
        self._opens = np.array([_opens_word(piece) for piece in pieces])
        self._closes = np.array([not piece or piece.endswith(_LINE_ENDS) for piece in pieces])
        self._cut_short = np.array([len(piece) < _character_width(piece) for piece in pieces])

    def __call__(self, ids: Ints) -> Flags:
        """One flag a token. What it says of special tokens means nothing."""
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
