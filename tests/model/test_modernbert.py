import json

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from support import (
    SMALL,
    assert_same_run,
    cut_back,
    pretraining_plan,
    prose,
    random_model,
    their_inputs,
)
from toys import QUICK, toy_rows, write_rows

import maskwright
from maskwright.errors import InputError
from maskwright.model.batch import PackedBatch
from maskwright.model.io import ModelArtifact, load_model
from maskwright.spec.info import ModelInfo
from maskwright.tasks import TASKS
from maskwright.tasks.base import TaskSpec
from maskwright.training.devices import default_micro_batch_tokens

TEXTS = ["a", prose()[0], " ".join(prose())[:900].strip(), "the value of an object"]


def saved_by_transformers(folder, tokenizer, kind="ForMaskedLM", **changes):
    special = tokenizer.special
    ids = {f"{role}_token_id": special.cls for role in ("bos", "eos", "cls", "sep")}
    config = transformers.ModernBertConfig(
        vocab_size=tokenizer.size,
        hidden_size=32,
        intermediate_size=40,
        num_attention_heads=2,
        num_hidden_layers=4,
        local_attention=7,
        max_position_embeddings=400,
        initializer_range=0.2,
        pad_token_id=special.pad,
        **ids | changes,
    )
    torch.manual_seed(0)
    theirs = getattr(transformers, f"ModernBert{kind}")(config).eval()
    theirs.save_pretrained(folder)
    tokenizer.save(folder)
    return theirs


@pytest.fixture(scope="module")
def modern(prepared, tmp_path_factory):
    out = tmp_path_factory.mktemp("modern")
    return maskwright.pretrain(
        prepared, out, **SMALL, family="modernbert", local_window=8, steps=40
    ).model


def test_the_newer_keys_are_read_and_every_layers_states_equal_transformers(tokenizer, tmp_path):
    thetas = {"full_attention": {"rope_theta": 500.0}, "sliding_attention": {"rope_theta": 30.0}}
    kinds = ["full_attention", "sliding_attention"] * 2
    theirs = saved_by_transformers(tmp_path, tokenizer, layer_types=kinds, rope_parameters=thetas)
    ids = np.random.default_rng(0).integers(5, 700, 300)
    expected = theirs(**their_inputs([ids], 1), output_hidden_states=True).hidden_states
    encoder = load_model(ModelInfo(tmp_path)).encoder
    for layer, states in enumerate(expected):
        ours = encoder.mean_of([layer], PackedBatch.of([ids]), None)
        torch.testing.assert_close(ours, states[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "change",
    [
        {"attention_bias": True},
        {"norm_bias": True},
        {"decoder_bias": False},
        {"layer_types": ["sliding_attention"] * 4},
        {"rope_parameters": {"full_attention": {"rope_type": "yarn", "factor": 2}}},
        {"classifier_activation": "mish"},
        {"classifier_pooling": "max"},
    ],
)
def test_a_variant_that_computes_otherwise_is_refused(change, tokenizer, tmp_path):
    saved_by_transformers(tmp_path, tokenizer)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=r"config.json: .*(not supported|must have)"):
        ModelInfo(tmp_path)


@pytest.mark.parametrize(("pooling", "every"), [("cls", 3), ("cls", 2), ("mean", 2)])
@pytest.mark.parametrize("side", ["left", "right"])
def test_long_texts_are_classified_as_in_transformers_before_and_after_export(
    pooling, every, side, tokenizer, tmp_path
):
    changes = {"classifier_pooling": pooling, "global_attn_every_n_layers": every}
    changes["classifier_activation"] = "silu" if side == "left" else "gelu"
    theirs = saved_by_transformers(tmp_path, tokenizer, "ForSequenceClassification", **changes)
    encode = transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = torch.cat([theirs(**encode(t, return_tensors="pt")).logits for t in TEXTS]).detach()
    scores = [one.score for one in maskwright.load(tmp_path).predict(TEXTS)]
    assert scores == pytest.approx(expected.softmax(1).amax(1).tolist(), abs=1e-5)

    folder = maskwright.export(tmp_path, tmp_path / "onnx").model
    feed = dict(encode(TEXTS, padding=True, padding_side=side, return_tensors="np"))
    assert feed["input_ids"].shape[1] > 256
    (logits,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feed)
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_int8_gives_a_text_the_same_result_in_any_batch(tokenizer, tmp_path):
    saved_by_transformers(tmp_path, tokenizer, "ForSequenceClassification")
    report = maskwright.export(tmp_path, tmp_path / "int8", int8=True, force=True)
    assert (report.products, report.float_products) == (24, 0)
    model = maskwright.load(report.model)
    alone = [model.predict([text])[0].score for text in TEXTS]
    assert [one.score for one in model.predict(TEXTS)] == pytest.approx(alone, abs=1e-6)
    assert alone == pytest.approx([p.score for p in maskwright.load(tmp_path).predict(TEXTS)], 0.1)


@pytest.mark.parametrize("task", TASKS)
def test_every_task_is_tuned_exported_and_used(task, modern, tmp_path):
    data = write_rows(tmp_path / "data.jsonl", toy_rows(task, 30))
    model = maskwright.finetune(modern, data, tmp_path / "run", task=task, steps=3, **QUICK).model
    exported = maskwright.export(model, tmp_path / "onnx", sample=data)
    assert exported.largest_difference < 1e-3
    scores = [
        [p.score or [e.score for e in p.entities or ()] for p in maskwright.predict(one, data)]
        for one in (model, exported.model)
    ]
    np.testing.assert_allclose(*map(np.hstack, scores), 1e-6, 1e-4)


def test_a_task_head_starts_from_the_masked_heads_hidden_layer(modern):
    model = load_model(ModelInfo(modern), ["mlm", "sentence"], new_head_seed=0, fresh=["sentence"])
    assert torch.equal(model.heads["sentence"].dense.weight, model.heads["mlm"].dense.weight)


def test_two_heads_that_share_a_name_in_transformers_are_both_kept(tokenizer, tmp_path):
    model = random_model(tokenizer, "modernbert", ["sentence", "mlm"], 2)
    ModelArtifact(model, tokenizer, 64, task=TaskSpec(TASKS["classification"], ("a", "b"))).save(
        tmp_path
    )
    again = load_model(ModelInfo(tmp_path), ["sentence", "mlm"])
    torch.testing.assert_close(again.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_a_resumed_run_ends_with_the_same_weights(prepared, tmp_path):
    options = SMALL | {"family": "modernbert", "local_window": 8, "dropout": 0.1, "steps": 6}
    options |= {"save_every": 3, "keep_checkpoints": 9}
    for name in "ab":
        maskwright.pretrain(prepared, tmp_path / name, **options)
    maskwright.pretrain(prepared, cut_back(tmp_path / "b", 3), **options)
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.hub("answerdotai/ModernBERT-base")
@pytest.mark.slow
def test_defaults_stay_small_beside_the_public_model(corpus):
    name = "answerdotai/ModernBERT-base"
    assert pretraining_plan(corpus, {"from_": name}, None).inputs.max_length == 512
    assert (
        pretraining_plan(corpus, {"teacher": name, "size": "small"}, None).config.positions
        == "rotary"
    )
    with pytest.raises(InputError, match="50,283 unused positions"):
        pretraining_plan(corpus, {"tokenizer": name, "family": "roberta"}, None)
    config, cpu = ModelInfo(name).config, torch.device("cpu")
    assert default_micro_batch_tokens(config, 8192, 0, cpu) == 1024


def test_a_window_is_refused_for_a_family_without_one(prepared, tmp_path, cli):
    flags = "--family", "bert", "--local-window", 16, "--out", tmp_path / "run"
    cli("pretrain", prepared, *flags).assert_refused("--local-window", "bert")
