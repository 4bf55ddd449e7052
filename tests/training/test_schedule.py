import pytest
from support import SMALL, count_seconds, metrics_of
from transformers.optimization import _get_linear_schedule_with_warmup_lr_lambda as linear

import maskwright
from maskwright.corpus.shards import PreparedCorpus
from maskwright.corpus.split import TrainingText, hold_out
from maskwright.training.settings import TrainSettings


def test_warm_up_and_linear_decay_equal_transformers():
    settings = TrainSettings(batch_size=1, lr=2.0, steps=500, warmup=0.06)
    expected = [2 * linear(t, num_warmup_steps=30, num_training_steps=500) for t in range(501)]
    assert [settings.rate_at(t / 500) for t in range(501)] == pytest.approx(expected)


def test_the_rate_holds_until_the_decay_begins():
    settings = TrainSettings(batch_size=1, lr=1.0, steps=1, warmup=0.1, decay=0.6)
    rates = [settings.rate_at(share) for share in (0.05, 0.1, 0.4, 0.7, 1)]
    assert rates == pytest.approx([0.5, 1, 1, 0.5, 0])


@pytest.mark.parametrize(
    ("unit", "amount"), [("steps", 50), ("tokens", 12_000), ("epochs", 0.2), ("minutes", 2.51)]
)
def test_every_budget_is_spent_with_the_schedule_fitted_to_it(
    prepared, tmp_path, monkeypatch, unit, amount
):
    count_seconds(monkeypatch)
    result = maskwright.pretrain(prepared, tmp_path, lr=1e-3, **SMALL, **{unit: amount})
    lines = metrics_of(tmp_path)
    key, scale = {"steps": ("step", 1), "minutes": ("seconds", 60)}.get(unit, (unit, 1))
    assert lines[-2][key] <= amount * scale <= lines[-1][key]
    assert getattr(result, unit) >= amount
    assert [line["step"] for line in lines] == list(range(1, result.steps + 1))
    rates = [line["lr"] for line in lines]
    assert min(rates) > 0 and max(rates) == pytest.approx(1e-3) and rates[-1] < 2e-4


def test_an_epoch_ends_exactly_even_inside_a_huge_batch(prepared, tmp_path):
    text = TrainingText("", PreparedCorpus(prepared))
    hold_out(text)
    result = maskwright.pretrain(prepared, tmp_path, epochs=1, **SMALL | {"batch_size": 8000})
    assert (result.steps, result.epochs) == (1, 1.0)
    assert text.tokens < result.tokens < 1.15 * text.tokens
