from itertools import pairwise

import pytest
from support import SMALL, cut_back, metrics_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.flop_counter import FlopCounterMode

import maskwright
from maskwright.training.step import TrainStep


def test_tensorboard_reads_each_step_once_after_a_resume(prepared, tmp_path):
    options = SMALL | {"steps": 12, "eval_every": 6}
    maskwright.pretrain(prepared, tmp_path, **options)
    result = maskwright.pretrain(prepared, cut_back(tmp_path, 6), **options)
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    lines = metrics_of(tmp_path)
    assert [event.step for event in board.Scalars("train/loss")] == list(range(1, 13))

    def values(tag):
        return [event.value for event in board.Scalars(tag)]

    assert values("train/loss") == pytest.approx([line["loss"] for line in lines])
    assert values("held_out/valid_loss") == pytest.approx([lines[i]["valid_loss"] for i in (5, 11)])
    tokens = [b["tokens"] - a["tokens"] for a, b in pairwise([{"tokens": 0}, *lines])]
    seconds = sum(
        n / speed for n, speed in zip(tokens, values("speed/tokens_per_second"), strict=True)
    )
    assert result.tokens / seconds == pytest.approx(result.tokens_per_second, 1e-4)
    assert all(0.1 < gigabytes < 100 for gigabytes in values("speed/peak_memory_gb"))


def test_the_flops_are_those_that_pytorch_counts(prepared, tmp_path, monkeypatch):
    def counted(*given, accumulate=TrainStep.accumulate):
        with counter:
            return accumulate(*given)

    counter = FlopCounterMode(display=False)
    monkeypatch.setattr(TrainStep, "accumulate", counted)
    tokens = maskwright.pretrain(prepared, tmp_path, steps=1, dropout=0.1, **SMALL).tokens
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    (flops,), (speed,) = (board.Scalars(f"speed/{unit}_per_second") for unit in ("flops", "tokens"))
    # PyTorch also counts the padding inside attention.
    assert flops.value / speed.value * tokens == pytest.approx(counter.get_total_flops(), 0.03)
