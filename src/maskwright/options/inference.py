"""The options of the commands that put a model to work, declared as in `options`."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from maskwright.storage import PathLike


class TextsOptions(TypedDict, total=False):
    """Reading the data: what is left out is found"""

    text: Annotated[Sequence[str], "The text column, by name or number. Repeat to join several."]
    delimiter: Annotated[str, "The character between fields, or `tab`."]
    quoting: Annotated[bool | None, "Whether quotation marks enclose fields."]
    header: Annotated[bool | None, "Whether a row names the columns."]
    sheet: Annotated[str, "The Excel sheet, by name or number."]
    encoding: Annotated[str, "The file's encoding, where it is not Unicode or Windows-1252."]


class DeviceOptions(TypedDict, total=False):
    """Running"""

    device: Annotated[str, "auto (the default), cpu, mps, cuda or cuda:N."]


class LengthOptions(TypedDict, total=False):
    """Long texts"""

    max_length: Annotated[int, "Tokens in an input, special ones included. Default: as trained."]
    long: Annotated[str, "For a longer text: window (the default), truncate or error."]


class FillOptions(LengthOptions, total=False):
    """Candidates"""

    top_k: Annotated[int, "Candidates for each mask. Default 5."]
    targets: Annotated[Sequence[str], "Score only this word or phrase. Repeat for several."]
    joint: Annotated[bool | None, "Fill the surest mask first, and ask again. On by default."]


class VectorOptions(LengthOptions, total=False):
    """Vectors"""

    pooling: Annotated[str, "mean, first, max, or none for a vector a token. Default: the model's."]
    layer: Annotated[Sequence[int], "0 is the embeddings, -1 the last. Several are averaged: 4,5."]
    normalize: Annotated[bool | None, "Scale each vector to length 1. Default: as the model does."]


class FillCommandOptions(FillOptions, DeviceOptions, total=False):
    pass


class ScoreOptions(TextsOptions, LengthOptions, DeviceOptions, total=False):
    pass


class EmbedOptions(TextsOptions, VectorOptions, DeviceOptions, total=False):
    pass


class SearchOptions(EmbedOptions, total=False):
    """Searching"""

    top_k: Annotated[int, "How many texts to return. Default 5."]
    vectors: Annotated[PathLike, "A .npy file of DATA's vectors: reused, or written if absent."]


class ServeOptions(LengthOptions, DeviceOptions, total=False):
    """Serving"""

    host: Annotated[str, "The address to listen on. Default 127.0.0.1, this machine alone."]
    port: Annotated[int, "Default 8000; 0 takes any that is free."]
    api_key: Annotated[str, "Require this bearer token. MASKWRIGHT_API_KEY sets it too."]
    max_queue: Annotated[int, "Requests in hand, past which it answers 429. Default 64."]
    max_body_bytes: Annotated[int, "The largest request. Default 1e6."]
    max_items: Annotated[int, "Texts in one request. Default 256."]
    max_tokens: Annotated[int, "Tokens computed for one request. Default 65,536."]
