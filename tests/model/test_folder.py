import json
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import random_model, their_inputs
from transformers import AutoModel, AutoModelForMaskedLM, AutoModelForPreTraining

from maskwright import InputError
from maskwright.model.batch import PackedBatch
from maskwright.model.heads import NextSentenceHead
from maskwright.model.io import ModelArtifact, load_model
from maskwright.spec.info import ModelInfo


@pytest.fixture
def folder(tokenizer, tmp_path):
    ModelArtifact(random_model(tokenizer), tokenizer, 64).save(tmp_path)
    return tmp_path


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), atol=0, rtol=0)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("form", ["shards", "pickle"])
def test_sharded_and_pickled_weights_load(folder, tokenizer, form):
    theirs = AutoModelForMaskedLM.from_pretrained(folder)
    if form == "shards":
        theirs.save_pretrained(folder / "copy", max_shard_size="40KB")
        assert len(list((folder / "copy").glob("*.safetensors"))) > 2
    else:
        theirs.config.save_pretrained(folder / "copy")
        torch.save(theirs.state_dict(), folder / "copy" / "pytorch_model.bin")
    assert_same_weights(load_model(ModelInfo(folder / "copy")), random_model(tokenizer))


def test_code_in_a_pickle_is_never_run(folder):
    class Touch:
        def __reduce__(self):
            return open, (str(folder / "touched"), "w")

    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps({"weight": Touch()}, protocol=2))
    with pytest.raises(InputError, match=r"pytorch_model\.bin: .*never run"):
        load_model(ModelInfo(folder))
    assert not (folder / "touched").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2"}, "'gpt2' is not supported"),
        ({"position_embedding_type": "relative_key"}, "relative_key is not supported"),
        ({"hidden_act": "silu"}, "'silu' is not supported"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_hidden_layers": 3}, "lack roberta.encoder.layer.2"),
        ({"intermediate_size": 50}, r"shape \[48, 32\]"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(folder, changes, cause):
    edit_config(folder, **changes)
    with pytest.raises(InputError, match=cause):
        load_model(ModelInfo(folder))


def test_a_missing_tensor_is_named(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["roberta.encoder.layer.1.output.dense.bias"]
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"lack roberta\.encoder\.layer\.1\.output\.dense\.bias"):
        load_model(ModelInfo(folder), new_head_seed=0)


def test_a_bare_encoder_has_no_head_unless_one_is_started(folder, tokenizer):
    AutoModel.from_pretrained(folder).save_pretrained(folder / "bare")
    with pytest.raises(InputError, match="no trained masked-language-model head"):
        load_model(ModelInfo(folder / "bare"))
    started = load_model(ModelInfo(folder / "bare"), new_head_seed=0)
    assert_same_weights(started.encoder, random_model(tokenizer).encoder)


def test_a_tokenizer_with_another_id_order_is_refused_at_equal_size(folder):
    path = folder / "tokenizer.json"
    description = json.loads(path.read_text())
    vocabulary = description["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    path.write_text(json.dumps(description))
    with pytest.raises(InputError, match="not the one that its weights were trained with"):
        _ = ModelInfo(folder).tokenizer


def test_berts_next_sentence_head_and_segments_equal_transformers(wordpiece, tmp_path):
    ours = random_model(wordpiece, "bert", ["mlm", "nsp"])
    ModelArtifact(ours, wordpiece, 64).save(tmp_path)
    theirs, report = AutoModelForPreTraining.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    sequences = [np.arange(10, 19), np.arange(30, 35)]
    segments = torch.tensor([[0] * 4 + [1] * 5, [0] * 3 + [1] * 2 + [0] * 4])
    expected = theirs(**their_inputs(sequences, 0), token_type_ids=segments)
    batch = PackedBatch.of(sequences, [4, 3])
    logits = ours.head(NextSentenceHead)(ours.encoder(batch, batch.first_rows))
    torch.testing.assert_close(logits, expected.seq_relationship_logits, atol=1e-5, rtol=0)


def test_a_head_that_transformers_lacks_is_kept_beside_the_weights(tokenizer, tmp_path):
    ours = random_model(tokenizer, "roberta", ["mlm", "nsp"])
    ModelArtifact(ours, tokenizer, 64).save(tmp_path)
    assert not any(
        AutoModelForMaskedLM.from_pretrained(tmp_path, output_loading_info=True)[1].values()
    )
    assert_same_weights(load_model(ModelInfo(tmp_path), ["mlm", "nsp"]), ours)
