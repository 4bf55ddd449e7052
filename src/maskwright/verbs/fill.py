"""Filling in masks."""

from dataclasses import dataclass

import numpy as np
import torch

from maskwright.arrays import Ints
from maskwright.corpus.inputs import Frame
from maskwright.errors import require, require_positive
from maskwright.grouping import by_budget
from maskwright.model.batch import PackedBatch
from maskwright.model.folder import StoredModel
from maskwright.model.heads import Model
from maskwright.notices import log
from maskwright.storage import PathLike
from maskwright.tasks.held_out import BATCH_TOKENS
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.markers import encode_with_masks


@dataclass(frozen=True)
class Candidate:
    id: int
    token: str  # with the space before it, where the token has one
    score: float  # a probability over the whole vocabulary


@dataclass(frozen=True)
class _Window:
    ids: Ints  # framed
    masks: Ints  # the positions that are answered from it

    def __len__(self) -> int:
        return len(self.ids)


def fill(model: PathLike, text: str, *, top_k: int = 5) -> list[list[Candidate]]:
    r"""The likeliest tokens for each `<mask>`, in the text's order. `\<mask>` is not a mask."""
    require_positive(top_k=top_k)
    stored = StoredModel(model)
    ids = np.array(encode_with_masks(text, stored.tokenizer))
    windows = _windows(ids, stored.tokenizer, stored.trained_length)
    loaded = stored.load()
    return [
        candidates
        for group in by_budget(windows, BATCH_TOKENS)
        for candidates in _candidates(loaded, stored.tokenizer, group, top_k)
    ]


def _windows(ids: Ints, tokenizer: Tokenizer, max_length: int) -> list[_Window]:
    """The whole text, or for each mask the stretch that has the most context on both sides."""
    frame = Frame.of(tokenizer, max_length)
    masks = np.flatnonzero(ids == tokenizer.special.mask)
    if len(ids) > frame.room:
        log.info(
            f"the text has {len(ids) + 2:,} tokens and the model takes {max_length}, "
            "so each mask is filled from a window around it"
        )
    starts = np.clip(masks - frame.room // 2, 0, max(len(ids) - frame.room, 0))
    return [
        _Window(
            frame.single(ids[start : start + frame.room], 0).ids, masks[starts == start] - start + 1
        )
        for start in np.unique(starts)
    ]


@torch.inference_mode()
def _candidates(
    model: Model, tokenizer: Tokenizer, windows: list[_Window], top_k: int
) -> list[list[Candidate]]:
    batch = PackedBatch.of([window.ids for window in windows])
    logits = model.token_logits(model.encoder(batch, batch.rows([w.masks for w in windows])))
    require(logits.isfinite().all(), "the model's scores are not finite; its weights are damaged")
    best = logits.softmax(1)[:, : tokenizer.size].topk(min(top_k, tokenizer.size))
    return [
        [
            Candidate(index, tokenizer.decode([index]), score)
            for index, score in zip(*row, strict=True)
        ]
        for row in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]
