"""A request's body to its answer. These run in the requests' own threads."""

import base64
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

from maskwright.arrays import Floats
from maskwright.errors import require
from maskwright.inference.backends.base import Backend
from maskwright.inference.inputs import examples_of
from maskwright.inference.loaded import USUAL_TOP_K, Loaded
from maskwright.serving.batcher import Allowance
from maskwright.serving.bodies import Body, EmbeddingsBody, FillBody, PredictBody
from maskwright.serving.settings import Refusal, ServerSettings

_MOST_CHARACTERS_OUT = 16_000_000


class Handlers:
    def __init__(
        self, loaded: Loaded, backend: Backend, settings: ServerSettings, lengths: dict[str, Any]
    ) -> None:
        self._loaded, self._backend, self._settings, self._lengths = (
            loaded,
            backend,
            settings,
            lengths,
        )
        location = loaded.stored.location
        self.name = Path(location.name).resolve().name if location.folder else location.name
        self._counting = Lock()  # a long text takes a hundred times its size to tokenize

    def info(self) -> dict[str, Any]:
        task = self._loaded.stored.task
        return {
            "model": self.name,
            "verbs": [verb for verb in self._loaded.verbs if verb != "score"],
            "task": task.task if task else None,
            "labels": task.labels if task else [],
            "limits": self._settings.limits,
        }

    def predict(self, body: PredictBody) -> object:
        return self._admitted(body, "predict").predict(body.items, **self._lengths | body.options)

    def fill(self, body: FillBody) -> object:
        loaded = self._admitted(body, "fill")
        copies = max(
            body.top_k or USUAL_TOP_K, len(body.targets)
        )  # each candidate quotes the whole text
        masks = (text.lower().count("mask") * len(text) for text in body.items)
        if copies * sum(masks) > _MOST_CHARACTERS_OUT:
            raise Refusal(
                413, f"the answer would pass the limit of {_MOST_CHARACTERS_OUT:,} characters"
            )
        return loaded.fill(body.input, **self._lengths | body.options)

    def embeddings(self, body: EmbeddingsBody) -> object:
        loaded = self._admitted(body, "embed")
        width = loaded.stored.config.width * len(loaded.stored.pooling.modes)
        require(body.dimensions in (None, width), f"dimensions: this model's vectors have {width}")
        results = list(loaded.embedded(examples_of(body.items), self._lengths | body.options))
        tokens = sum(one.tokens for one in results)
        data = [
            {"object": "embedding", "index": index, "embedding": _encoded(one.vector, body)}
            | ({"long": one.long} if one.long else {})
            for index, one in enumerate(results)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": self.name, "usage": usage}

    def _admitted(self, body: Body, verb: str) -> Loaded:
        settings, count = self._settings, len(body.items)
        if verb not in self._loaded.verbs:
            able = ", ".join(self.info()["verbs"])
            raise Refusal(404, f"this model cannot {verb}; it can {able}")
        if count > settings.max_items:
            raise Refusal(413, f"input: {count:,} items, and the limit is {settings.max_items:,}")
        texts = [list(_texts_in(item)) for item in body.items]
        most = sum(len(text.encode()) + 2 for own in texts for text in own)
        if most > settings.max_tokens and (self._lengths | body.options).get("long") != "truncate":
            self._count_tokens(texts)
        return replace(self._loaded, backend=Allowance(self._backend, settings.max_tokens))

    def _count_tokens(self, items: list[list[str]]) -> None:
        tokens, limit = 0, self._settings.max_tokens
        for number, texts in enumerate(items, 1):
            with self._counting:
                tokens += sum(map(len, self._loaded.stored.tokenizer.encode_all(texts))) + 2
            if tokens > limit:
                raise Refusal(
                    413,
                    f"item {number}: brings the request to {tokens:,} tokens, "
                    f"and the limit is {limit:,}",
                )


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(inner)
    else:
        yield str(value)


def _encoded(vector: Floats, body: EmbeddingsBody) -> object:
    if body.encoding_format == "base64":
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()
    return vector.tolist()
