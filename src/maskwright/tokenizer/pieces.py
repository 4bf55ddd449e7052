"""The bytes that each token stands for, whatever marks its tokenizer uses."""

from maskwright.errors import require
from maskwright.tokenizer.core import Tokenizer


def _byte_of_symbol() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves, and the rest from U+0100 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(256)) - set(printable))
    return {0x100 + rank: byte for rank, byte in enumerate(others)}


_BYTE_OF_SYMBOL = _byte_of_symbol()


def piece_bytes(tokenizer: Tokenizer) -> list[bytes]:
    """A token that opens a word after a space begins with that space. Special tokens are empty."""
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
