"""What an earlier release stored must still open. The files under `stored/` are never rewritten.

Each version's folder holds a run of the command below that was stopped after step 3, the corpus
that it prepared, and the figures that the uninterrupted run gave. `tuning/` holds the same for a
fine-tuning run that started from that checkpoint, and `study/` a finished study's records.
"""

import json
import shutil

import pytest
from support import ROOT, metrics_of

import maskwright

STORED = sorted((ROOT / "tests" / "stored").iterdir())
COMMAND = {"layers": 1, "width": 8, "heads": 1, "max_length": 16, "batch_size": 4, "steps": 6}
COMMAND |= {"vocab_size": 280, "masking": "typhoon", "format": "sentence-pair", "device": "cpu"}
TUNING = {"steps": 6, "batch_size": 4, "lr": 0.03, "metric": "loss", "device": "cpu"}


@pytest.fixture(params=STORED, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def expected(stored, name):
    return pytest.approx(json.loads((stored / "expected.json").read_text())[name], abs=1e-4)


def test_a_stopped_run_goes_on_to_the_same_loss(stored):
    result = maskwright.pretrain(stored / "text.txt", stored / "run", **COMMAND)
    assert (result.resumed_from_step, result.tokens) == (3, expected(stored, "tokens"))
    assert result.valid_loss == expected(stored, "valid_loss")


def test_a_model_scores_a_prepared_corpus_as_it_did(stored):
    run = stored / "run"
    scores = maskwright.evaluate(run / "checkpoints/step-0000003", run / "prepared/train/0")
    assert scores.loss == expected(stored, "checkpoint_loss")


def test_a_stopped_fine_tuning_run_goes_on_to_the_same_loss(stored):
    model, tuning = stored / "run/checkpoints/step-0000003", stored / "tuning"
    data = tuning / "data.csv"
    scores = maskwright.evaluate(tuning / "run/checkpoints/step-0000003", data)
    assert scores.loss == expected(tuning, "checkpoint_loss")
    result = maskwright.finetune(model, data, tuning / "run", **TUNING)
    assert (result.resumed_from_step, result.loss) == (3, expected(tuning, "valid_loss"))
    norms = [line["gradient_norm"] for line in metrics_of(tuning / "run")]
    assert norms == expected(tuning, "gradient_norms")


def test_a_study_gives_the_verdicts_that_it_gave(stored):
    compared = maskwright.report(stored / "study").comparisons
    assert [one.difference for one in compared] == pytest.approx([0.3912, -0.0098], abs=1e-4)
    assert [one.verdict for one in compared] == ["worse", "worse"]
