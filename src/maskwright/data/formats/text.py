"""Bytes to lines of text: compression, encodings, and files that are not text at all."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from maskwright.errors import InputError, first_line

MAX_CHARACTERS = 64_000_000  # of a line, and of a document
COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz", ".zst", ".zstd"}
WINDOWS_1252 = "windows-1252"
# A byte that cannot be decoded becomes a lone surrogate, which no valid text holds.
UNDECODABLE = re.compile("[\ud800-\udfff]")

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTAINERS = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an Office document",
}
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_BLOCK_BYTES = 1 << 20


class NotText(InputError):
    """A file with no text to read. Inside a folder it is passed over, with a notice."""

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def _mark_undecodable(error: UnicodeError) -> tuple[str, int]:
    return "\udcff", cast(UnicodeDecodeError, error).end


def _keep_as_latin1(error: UnicodeError) -> tuple[str, int]:
    """Windows reads the five bytes that its code page leaves open as Latin-1 does."""
    failed = cast(UnicodeDecodeError, error)
    return failed.object[failed.start : failed.end].decode("latin-1"), failed.end


codecs.register_error("maskwright.mark", _mark_undecodable)
codecs.register_error("maskwright.latin1", _keep_as_latin1)


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    guessed: bool = False

    @property
    def suffix(self) -> str:
        """The ending that tells the format, under any that tells the compression."""
        packed = self.path.suffix.lower() in COMPRESSED_SUFFIXES
        return (Path(self.path.stem) if packed else self.path).suffix.lower()

    def lines(self) -> Iterator[str]:
        """Lines with their ends. LF, CRLF and CR end a line, all as LF; nothing else does."""
        errors = "maskwright.latin1" if self.encoding == WINDOWS_1252 else "maskwright.mark"
        with _open_bytes(self.path) as raw, io.TextIOWrapper(raw, self.encoding, errors) as stream:
            number = 0
            while line := stream.readline(MAX_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_CHARACTERS:
                    raise InputError(
                        f"{self.path}, line {number}: longer than the limit of "
                        f"{MAX_CHARACTERS:,} characters"
                    )
                # Not on line 1 alone: files joined with `cat` keep their byte-order marks.
                yield line.removeprefix("\ufeff")

    def head(self, characters: int) -> list[str]:
        """The first lines, up to the one that takes them past so many characters."""
        lines = []
        for line in self.lines():
            lines.append(line)
            characters -= len(line)
            if characters < 0:
                break
        return lines


def require_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a known encoding") from None


def open_text(path: Path, encoding: str | None = None) -> TextFile:
    with _open_bytes(path) as raw:
        head = raw.read(8192)
    for bom, marked in _BOMS:
        if head.startswith(bom):
            return TextFile(path, marked)
    for magic, kind in _CONTAINERS.items():
        if head.startswith(magic):
            raise NotText(path, f"is {kind}, not text; unpack it, or save it as text or CSV")
    if encoding and codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")):
        return TextFile(path, encoding)
    if b"\0" in head and (wide := _unmarked_utf16(head)):
        return TextFile(path, wide, guessed=True)
    if len(_CONTROL_BYTES.findall(head)) > 0.05 * len(head):
        raise NotText(path, "is a binary file, not text")
    if encoding:
        return TextFile(path, encoding)
    if _is_windows_1252(path):
        return TextFile(path, WINDOWS_1252, guessed=True)
    return TextFile(path, "utf-8")


def _unmarked_utf16(head: bytes) -> str | None:
    """Spaces and line ends put a zero in every other byte, and hardly ever in the rest."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) < len(head) / 50 or min(even, odd) > max(even, odd) / 10:
        return None
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    text = head.decode(encoding, "replace")
    readable = sum(character.isprintable() or character.isspace() for character in text)
    return encoding if readable > 0.98 * len(text) and any(map(str.isspace, text)) else None


def _is_windows_1252(path: Path) -> bool:
    """True only where bytes above ASCII essentially never form valid UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    size = valid = invalid = unbroken = 0
    with _open_bytes(path) as raw:
        while True:
            block = raw.read(_BLOCK_BYTES)
            text = decoder.decode(block, final=not block)
            size += len(block)
            if not text.isascii():
                bad = len(UNDECODABLE.findall(text))
                invalid += bad
                valid += len(text) - len(text.encode("ascii", "ignore")) - bad
            unbroken = 0 if "\n" in text or "\r" in text else unbroken + len(text)
            # A line past the limit will be refused, and its end may be gigabytes away.
            if not block or valid > 1000 + invalid or unbroken > MAX_CHARACTERS:
                break
    if invalid > max(valid, 0.3 * size, 20):
        raise InputError(
            f"{path}: is not UTF-8, and too little of it is ASCII for Windows-1252; "
            "name its encoding with --encoding"
        )
    return invalid > 10 * valid


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as raw, _decompressed(raw) as stream:
            yield stream
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {first_line(error)}") from None


def _decompressed(raw: io.BufferedReader) -> Any:
    magic = raw.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=raw)
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P)", magic):
        return bz2.BZ2File(raw)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(raw)
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", magic):
        import pyarrow

        return io.BufferedReader(pyarrow.CompressedInputStream(raw, "zstd"))
    return raw
