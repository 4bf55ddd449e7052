"""A file's texts as vectors, and searching among them."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from maskwright.allocator import keeping_freed_memory
from maskwright.arrays import Floats
from maskwright.data.examples import Example
from maskwright.errors import require, require_positive
from maskwright.inference.embedding import Embedded, Embedder
from maskwright.inference.inputs import Texts, announce_long, embedder_for, examples_of, texts_in
from maskwright.inference.loaded import Loaded, load_described
from maskwright.notices import log
from maskwright.options.inference import EmbedOptions, SearchOptions
from maskwright.options.parsing import as_path, checked
from maskwright.spec.info import ModelInfo
from maskwright.storage import PathLike
from maskwright.tasks.pooling import unit_length
from maskwright.writers.vectors import VectorFile

_AT_ONCE = 4096


@dataclass(frozen=True)
class Embeddings:
    """The vectors of some texts, in their order."""

    vectors: Floats  # mapped from the file, where there is one
    long: dict[int, str]  # the policy, by the index of each text that was past the limit
    starts: list[int] | None  # with a vector a token: each text's first row, then the end


@dataclass(frozen=True)
class Hit:
    """A text that is near the query."""

    index: int
    text: str
    score: float  # the cosine
    long: str | None = None


def embed(
    model: PathLike, data: Texts, out: PathLike | None = None, **options: Unpack[EmbedOptions]
) -> Embeddings:
    """A row for each text of a file, a folder or a list, streamed to `out`, a .npy file."""
    given, stored = checked(options, EmbedOptions), ModelInfo(model)
    embedder, file = embedder_for(stored, given), out and VectorFile(as_path(out), "--out")
    examples = texts_in(data, given, embedder.input_encoder)
    with keeping_freed_memory():
        loaded = load_described(stored, given.get("device", "auto"))
        return _embeddings(loaded, examples, given, file or None)


def search(model: PathLike, data: Texts, query: str, **options: Unpack[SearchOptions]) -> list[Hit]:
    """The texts nearest to the query by cosine, from the nearest on."""
    given, stored = checked(options, SearchOptions), ModelInfo(model)
    embedder, top_k = embedder_for(stored, given), given.get("top_k", 5)
    require_positive(top_k=top_k)
    require(embedder.pooling.modes, "--pooling none gives no one vector to compare")
    require(query.strip(), "the query is empty")
    file = VectorFile(as_path(given["vectors"]), "--vectors") if "vectors" in given else None
    examples = texts_in(data, given, embedder.input_encoder)
    if not stored.task or stored.task.task != "similarity":
        log.info(f"{stored.location}: was not tuned for similarity, so its ranking may be poor")
    with keeping_freed_memory():
        loaded = load_described(stored, given.get("device", "auto"))
        (asked,) = loaded.embedded(examples_of(query), given)
        announce_long([asked.long], embedder.input_encoder)
        if file and file.path.exists():
            found = Embeddings(*file.read(_origin(stored, embedder, examples)))
        else:
            found = _embeddings(loaded, examples, given, file)
    parts = (found.vectors[at : at + _AT_ONCE] for at in range(0, len(found.vectors), _AT_ONCE))
    scores = np.concatenate(
        [unit_length(part) @ unit_length(asked.vector) for part in parts] or [np.zeros(0)]
    )
    best = dict.fromkeys(np.argsort(-scores, kind="stable")[:top_k].tolist(), "")
    best |= {index: one.text for index, one in enumerate(examples) if index in best}
    return [Hit(i, text, float(scores[i]), found.long.get(i)) for i, text in best.items()]


def _embeddings(
    loaded: Loaded, examples: Sequence[Example], given: Mapping[str, Any], file: VectorFile | None
) -> Embeddings:
    embedder = embedder_for(loaded.stored, given)
    width = loaded.stored.config.width * max(len(embedder.pooling.modes), 1)
    long: dict[int, str] = {}
    starts = None if embedder.pooling.modes else [0]

    def rows(results: Iterable[Embedded]) -> Iterator[Floats]:
        for index, one in enumerate(results):
            if one.long:
                long[index] = one.long
            if starts:
                starts.append(starts[-1] + len(one.vector))
            yield one.vector.reshape(-1, width)

    made = rows(loaded.embedded(examples, given))
    if file:
        vectors = file.write(made, width, _origin(loaded.stored, embedder, examples), long, starts)
    else:
        vectors = np.concatenate([np.zeros((0, width), np.float32), *made])
    announce_long(long.values(), embedder.input_encoder)
    return Embeddings(vectors, long, starts)


def _origin(stored: ModelInfo, embedder: Embedder, examples: Iterable[Example]) -> dict[str, Any]:
    texts = hashlib.sha256()
    for example in examples:
        texts.update(hashlib.sha256(example.text.encode()).digest())
    return {
        "model": f"{stored.digest} {stored.tokenizer.fingerprint}",
        "texts": texts.hexdigest(),
        "pooling": list(embedder.pooling.modes),
        "layer": list(embedder.layers),
        "max_length": embedder.input_encoder.max_length,
        "long": embedder.input_encoder.long,
    }
