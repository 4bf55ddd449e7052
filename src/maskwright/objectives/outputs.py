"""Running a model over a labelled task's windows."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskwright.arrays import Floats, Ints
from maskwright.grouping import by_budget
from maskwright.model.batch import PackedBatch
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import Model
from maskwright.tasks.base import AnyTask, Encoded
from maskwright.tasks.windows import Window, by_window
from maskwright.training.objective import MapFunction

_TOKENS_AT_ONCE = {"cpu": 2048}
_TOKENS_AT_ONCE_ELSEWHERE = 16_384


def packed(windows: Sequence[Window]) -> PackedBatch:
    inputs = [window.input for window in windows]
    return PackedBatch.of([one.ids for one in inputs], [one.second_start for one in inputs])


def rows_read(windows: Sequence[Window], batch: PackedBatch) -> Ints | None:
    """Returns the batch rows of the output positions, or None if that is every row."""
    rows = batch.rows([window.output_positions for window in windows])
    return None if np.array_equal(rows, np.arange(len(batch.ids))) else rows


def outputs_of(
    model: Model,
    heads: Sequence[str],
    windows: Sequence[Window],
    batch: PackedBatch,
    token_embeddings: Tensor | None = None,
) -> Tensor:
    """Runs the model, and returns a row for each output position of each window."""
    if model.config.averages(heads[0]):
        states = _means(model.encoder(batch, None, token_embeddings), batch)
    else:
        states = model.encoder(batch, rows_read(windows, batch), token_embeddings)
    if heads[0] == "mlm":
        hidden = np.concatenate([window.hidden for window in windows if window.hidden is not None])
        log_probs = model.token_logits(states).log_softmax(-1)
        return log_probs.gather(1, on_device_of(states, hidden)[:, None])
    outputs: Tensor = model.heads[heads[0]](states)
    if "answerable" in heads:  # a third column, meaningful only at first tokens
        first = on_device_of(states, batch.first_rows)
        answerable = model.heads["answerable"](states.index_select(0, first))
        column = outputs.new_zeros(len(outputs), 1).index_copy(0, first, answerable)
        outputs = torch.cat([outputs, column], 1)
    return outputs


def _means(states: Tensor, batch: PackedBatch) -> Tensor:
    lengths = np.diff(batch.cu_seqlens)
    owners = on_device_of(states, np.repeat(np.arange(len(lengths)), lengths))
    sums = states.new_zeros(len(lengths), states.shape[1]).index_add(0, owners, states)
    return sums / on_device_of(states, lengths)[:, None]


def model_outputs(
    model: Model, task: AnyTask, encoded: Sequence[Encoded], map_all: MapFunction = map
) -> list[Any]:
    windows = (window for one in encoded for window in one.windows)
    outputs = each_output(model, task.spec.heads, windows, map_all)
    return [task.aggregate(one, list(islice(outputs, len(one.windows)))) for one in encoded]


def each_output(
    model: Model, heads: Sequence[str], windows: Iterable[Window], map_all: MapFunction
) -> Iterator[Floats]:
    budget = _TOKENS_AT_ONCE.get(model.words.device.type, _TOKENS_AT_ONCE_ELSEWHERE)
    groups = by_budget(windows, budget)
    return chain.from_iterable(map_all(partial(_each_window, model, heads), groups))


@torch.inference_mode()
def _each_window(model: Model, heads: Sequence[str], windows: list[Window]) -> list[Floats]:
    rows = outputs_of(model, heads, windows, packed(windows)).cpu().numpy().astype(np.float64)
    return by_window(rows, windows)
