"""Results as JSON, or as lines for a person."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, is_dataclass
from typing import TypeVar

import maskwright
from maskwright.launch import current_launch
from maskwright.notices import counted, duration

_Result = TypeVar("_Result")


def show(
    result: _Result, as_json: bool, lines: Callable[[_Result], Iterator[str]], sparse: bool = False
) -> None:
    if current_launch().rank:
        return
    if as_json:
        print_json(result, sparse)
    else:
        print("\n".join(lines(result)))


def print_json(result: object, sparse: bool = False) -> None:
    """`sparse` leaves out the fields that are None."""

    def plain(value: object) -> object:
        if is_dataclass(value) and not isinstance(value, type):
            return {k: v for k, v in asdict(value).items() if v is not None or not sparse}
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise TypeError(f"{type(value).__name__} has no JSON form")

    print(json.dumps(result, default=plain))


def table(rows: Mapping[str, object]) -> Iterator[str]:
    shown = {name: value for name, value in rows.items() if value is not None}
    width = max(map(len, shown)) + 2
    return (f"{name:{width}}{value}" for name, value in shown.items())


def pretrained(result: maskwright.Pretrained) -> Iterator[str]:
    before, accuracy = result.initial_valid_loss, result.nsp_accuracy
    by_corpus = result.valid_loss_by_corpus or {}
    return table(
        {
            "held-out loss before": None if before is None else f"{before:.3f}",
            "held-out loss": f"{result.valid_loss:.3f} ({result.loss_per_byte:.3f} a byte)",
            **{f"  {name}": f"{loss:.3f}" for name, loss in by_corpus.items()},
            "frequency baseline": f"{result.baseline_loss:.3f}",
            "next-sentence accuracy": None if accuracy is None else f"{accuracy:.3f}",
            "trained": f"{counted(result.steps, 'step')}, {result.tokens:,} tokens, "
            f"{result.epochs:,.2f} epochs, {result.tokens_per_second:,.0f} tokens/s",
            "model": result.model,
        }
    )


def demo(result: maskwright.Demo) -> Iterator[str]:
    yield from pretrained(result)
    for text, best in result.fills.items():
        yield f"\n{text}"
        yield "  " + "   ".join(f"{one.token.strip()} {one.score:.0%}" for one in best)


def estimate(result: maskwright.Estimate) -> Iterator[str]:
    settings = {name: value for name, value in result.settings.items() if value not in (None, [])}
    yield from (f"{name} = {json.dumps(value)}" for name, value in settings.items())
    yield ""
    yield from table(
        {
            "parameters": f"{result.parameters:,}",
            "steps": f"{result.steps:,}",
            "tokens": f"{result.tokens:,}",
            "FLOPs": f"{result.flops:.2e}",
            "memory": f"about {result.memory_bytes / 1e9:,.1f} GB",
            "time": f"about {duration(result.seconds)} on this machine, "
            f"at {result.tokens_per_second:,.0f} tokens/s",
        }
    )


def candidates(result: list[list[maskwright.Candidate]]) -> Iterator[str]:
    for number, best in enumerate(result, 1):
        if len(result) > 1:
            yield f"mask {number}"
        for one in best:
            word = one.token.removeprefix(" ")
            yield f"{one.score:7.2%}  {word if word.strip() and word.isprintable() else repr(word)}"


def prepared(result: maskwright.Prepared) -> Iterator[str]:
    yield f"{counted(result.documents, 'document')}, {counted(result.tokens, 'token')}"


def trained_tokenizer(result: maskwright.TrainedTokenizer) -> Iterator[str]:
    yield f"{result.vocab_size:,} entries, in {result.tokenizer}"


def extended(result: maskwright.Extended) -> Iterator[str]:
    first = ", ".join(result.words[:8]) + (", ..." if result.words[8:] else "")
    return table(
        {
            "added": f"{counted(len(result.words), 'word')}: {first}",
            "vocabulary": f"{result.vocab_size:,}",
            "tokens per word": f"{result.tokens_per_word_before:.3f} before, "
            f"{result.tokens_per_word_after:.3f} after",
            "model": result.model,
        }
    )
