"""A model kept in memory, with the verbs that it supports."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, Unpack, overload

import numpy as np

from maskwright.data.dataset import datasets_of_rows
from maskwright.data.examples import Example
from maskwright.data.formats.text import UNDECODABLE
from maskwright.errors import require, require_positive
from maskwright.grouping import in_batches
from maskwright.inference.backends.base import Backend, example_outputs, open_backend
from maskwright.inference.embedding import Embedded
from maskwright.inference.filling import Candidate, fill_all
from maskwright.inference.inputs import (
    announce_long,
    data_settings,
    embedder_for,
    examples_of,
    input_encoder_for,
    spec_of,
    task_for,
)
from maskwright.inference.likelihood import Scored, score_all
from maskwright.options.finetuning import DecisionOptions
from maskwright.options.inference import FillOptions, LengthOptions, VectorOptions
from maskwright.options.parsing import checked
from maskwright.spec.info import ModelInfo
from maskwright.storage import PathLike
from maskwright.tasks.prediction import Prediction

Row: TypeAlias = str | Mapping[str, Any]
USUAL_TOP_K, _TEXTS_IN_HAND = 5, 1024


@dataclass(frozen=True)
class Loaded:
    """Each verb takes one text and gives one result, or any iterable and gives them in order."""

    stored: ModelInfo
    backend: Backend
    verbs: tuple[str, ...]

    @overload
    def predict(self, rows: Row, **options: Unpack[DecisionOptions]) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def predict(
        self, rows: Iterable[Row], **options: Unpack[DecisionOptions]
    ) -> list[Prediction]: ...
    def predict(self, rows: Row | Iterable[Row], **options: Unpack[DecisionOptions]) -> Any:
        """A row is a text, or a record such as `{"question": ..., "context": ...}`."""
        if isinstance(rows, str | Mapping):
            return self.predict([rows], **options)[0]
        given = checked(options, DecisionOptions)
        task = task_for(self.stored, spec_of(self.stored, given), given)
        predictions: list[Prediction] = []
        for dataset in datasets_of_rows(rows, data_settings(given, task.spec)):
            examples = dataset.examples
            encoded = task.encode(examples)
            said = task.predictions(examples, example_outputs(self.backend, task, encoded))
            predictions += [replace(a, long=b.long) for a, b in zip(said, encoded, strict=True)]
        return predictions

    def embed(self, texts: str | Iterable[str], **options: Unpack[VectorOptions]) -> Any:
        """An array with a row a text; with `pooling="none"`, arrays with a row a token."""
        if isinstance(texts, str):
            return self.embed([texts], **options)[0]
        given = checked(options, VectorOptions)
        vectors, longs = [], []
        for one in self.embedded(examples_of(texts), given):
            vectors.append(one.vector)
            longs.append(one.long)
        announce_long(longs, input_encoder_for(self.stored, given))
        embedder = embedder_for(self.stored, given)
        width = self.stored.config.width * len(embedder.pooling.modes)
        return np.array(vectors, np.float32).reshape(-1, width) if width else vectors

    def embedded(self, examples: Iterable[Example], given: Mapping[str, Any]) -> Iterator[Embedded]:
        self._require("embed")
        return embedder_for(self.stored, given).each(self.backend, examples)

    @overload
    def fill(self, texts: str, **options: Unpack[FillOptions]) -> list[list[Candidate]]: ...  # type: ignore[overload-overlap]
    @overload
    def fill(
        self, texts: Iterable[str], **options: Unpack[FillOptions]
    ) -> list[list[list[Candidate]]]: ...
    def fill(self, texts: str | Iterable[str], **options: Unpack[FillOptions]) -> Any:
        r"""For each `<mask>`, in the text's order, its candidates. `\<mask>` is not a mask."""
        self._require("fill")
        given = checked(options, FillOptions)
        top_k, targets = (
            given.get("top_k", USUAL_TOP_K),
            list(dict.fromkeys(given.get("targets", ()))),
        )
        require_positive(top_k=top_k)
        require(not any(map(UNDECODABLE.search, targets)), "a target is not valid Unicode")
        input_encoder = input_encoder_for(self.stored, given, self.stored.trained_length)
        results = [
            one
            for part in in_batches(examples_of(texts, strip=False), _TEXTS_IN_HAND)
            for one in fill_all(
                self.backend, input_encoder, part, top_k, targets, given.get("joint", True)
            )
        ]
        return results[0] if isinstance(texts, str) else results

    @overload
    def score(self, texts: str, **options: Unpack[LengthOptions]) -> Scored: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, texts: Iterable[str], **options: Unpack[LengthOptions]) -> list[Scored]: ...
    def score(self, texts: str | Iterable[str], **options: Unpack[LengthOptions]) -> Any:
        """Pseudo-log-likelihood, at the cost of a pass for each token."""
        results = list(self.scored(examples_of(texts), checked(options, LengthOptions)))
        return results[0] if isinstance(texts, str) else results

    def scored(self, examples: Iterable[Example], given: Mapping[str, Any]) -> Iterator[Scored]:
        self._require("score")
        input_encoder = input_encoder_for(self.stored, given, self.stored.trained_length)
        for part in in_batches(examples, _TEXTS_IN_HAND):
            yield from score_all(self.backend, input_encoder, part)

    def _require(self, verb: str) -> None:
        lack = (
            "was exported for its task alone"
            if verb == "embed"
            else "has no trained masked-language-model head"
        )
        require(verb in self.verbs, f"{self.stored.location}: {lack}, so it cannot {verb}")


def load(model: PathLike, *, device: str = "auto") -> Loaded:
    """From a hub name, a model folder, a run, a checkpoint or an exported folder."""
    return load_described(ModelInfo(model), device)


def load_described(stored: ModelInfo, device: str, for_one_text: bool = False) -> Loaded:
    heads = stored.usable_heads()
    embeds = not stored.exported or heads[:1] in ([], ["mlm"], ["vector"])
    verbs = {
        "predict": stored.task,
        "fill": "mlm" in heads,
        "score": "mlm" in heads,
        "embed": embeds,
    }
    backend = open_backend(stored, heads, device, for_one_text)
    return Loaded(stored, backend, tuple(verb for verb in verbs if verbs[verb]))
