import json

import numpy as np
import pytest
import torch
import transformers
from support import prose, random_model
from toys import toy_rows

import maskwright
from maskwright.model.heads import Model
from maskwright.model.io import ModelArtifact
from maskwright.spec.families import FAMILIES
from maskwright.spec.info import ModelInfo
from maskwright.tasks import TASKS
from maskwright.tasks.base import TaskSpec

TEXTS = [text[: 10 + 9 * number].strip() for number, text in enumerate(prose()[:8])]


def saved(folder, tokenizer, family="roberta"):
    plain = random_model(tokenizer, family, ["sentence"], outputs=3)
    model = Model(plain.config.averaging(), ["sentence"], 3)
    model.load_state_dict(plain.state_dict())
    spec = TaskSpec(TASKS["classification"], ("a", "b", "c"))
    ModelArtifact(model, tokenizer, 64, task=spec).save(folder)
    return folder


def their_probabilities(folder, **how):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, **how)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="pt"
    )
    return model(**inputs).logits.detach().float().softmax(1).numpy()


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_and_the_export_give_our_probabilities(family, tokenizer, tmp_path):
    (folder := tmp_path / "model").mkdir()
    ours = maskwright.load(saved(folder, tokenizer, family)).predict_proba(TEXTS)
    assert np.ptp(ours, 0).min() > 1e-3
    assert their_probabilities(folder) == pytest.approx(ours, abs=2e-6)
    assert their_probabilities(folder, dtype=torch.float16) == pytest.approx(ours, abs=5e-3)
    maskwright.export(folder, tmp_path / "exported")
    assert maskwright.load(tmp_path / "exported").predict_proba(TEXTS) == pytest.approx(
        ours, abs=1e-5
    )


def test_without_our_file_it_is_an_ordinary_layer_with_the_same_result(tokenizer, tmp_path):
    ours = maskwright.load(saved(tmp_path, tokenizer)).predict_proba(TEXTS)
    assert ModelInfo(tmp_path).config.layers == 2
    (tmp_path / "maskwright.json").unlink()
    assert ModelInfo(tmp_path).config.layers == 3
    assert maskwright.load(tmp_path).predict_proba(TEXTS) == pytest.approx(ours, abs=2e-6)


def test_a_layer_that_was_trained_elsewhere_is_not_taken_for_the_mean(tokenizer, tmp_path):
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(
        saved(tmp_path, tokenizer)
    )
    theirs.roberta.encoder.layer[2].attention.self.key.weight.data += 0.01
    theirs.save_pretrained(tmp_path)
    with pytest.raises(maskwright.InputError, match="weights have changed since"):
        maskwright.predict(tmp_path, TEXTS)


def test_a_model_that_goes_on_to_another_task_leaves_the_layer_behind(tokenizer, tmp_path):
    (folder := tmp_path / "model").mkdir()
    tagger = maskwright.finetune(
        saved(folder, tokenizer), toy_rows("tagging", 30), tmp_path / "run", steps=1
    )
    assert json.loads((tagger.model / "config.json").read_text())["num_hidden_layers"] == 2
    assert ModelInfo(tagger.model).config.sentence_pooling == "cls"
