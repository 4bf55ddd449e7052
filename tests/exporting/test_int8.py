import numpy as np
import onnx
import pytest
import torch
from support import DATA, needs_data, prose, write_jsonl
from toys import save_random

import maskwright
from maskwright.exporting.parity import LEAST
from maskwright.model.io import ModelArtifact, load_model
from maskwright.spec.info import ModelInfo
from maskwright.tasks import TASKS

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [text[: 5 + 6 * number] for number, text in enumerate(prose()[:32])]


@pytest.fixture
def embedder(tokenizer, tmp_path):
    return save_random(tmp_path / "model", tokenizer, "similarity")


def changed(folder, change):
    stored = ModelInfo(folder)
    model = load_model(stored, stored.task.heads)
    with torch.no_grad():
        change(model.encoder.layers)
    ModelArtifact(model, stored.tokenizer, 64, task=stored.task).save(folder)
    return folder


@pytest.mark.parametrize("task", TASKS)
def test_every_trained_task_keeps_its_score(task, tuned, tmp_path):
    model = tuned(task).model
    data = model.parents[1] / "data.jsonl"
    report = maskwright.export(model, tmp_path, int8=True, sample=data)
    assert report.float_products < report.products and report.largest_difference > 0
    ours, before = (
        getattr(maskwright.evaluate(m, data), tuned(task).metric) for m in (tmp_path, model)
    )
    assert ours == pytest.approx(before, abs=0.02)


def test_the_saved_products_cannot_saturate(embedder, tmp_path):
    report = maskwright.export(embedder, tmp_path / "int8", int8=True, force=True)
    graph = onnx.load(report.model / "model.onnx").graph
    constants = {one.name: onnx.numpy_helper.to_array(one) for one in graph.initializer}
    weights = [constants[node.input[1]] for node in graph.node if "Integer" in node.op_type]
    assert len(weights) == report.products == 12
    assert all(2 * 255 * np.abs(one.astype(int)).max() < 2**15 for one in weights)


def test_a_vector_is_the_same_alone_and_among_31_others(embedder, tmp_path):
    maskwright.export(embedder, tmp_path / "int8", int8=True, force=True)
    loaded = maskwright.load(tmp_path / "int8")
    np.testing.assert_allclose(loaded.embed(TEXTS), list(map(loaded.embed, TEXTS)), atol=1e-6)


def test_an_outlier_channel_is_shared_with_the_weights(embedder, tmp_path):
    def with_outlier(layers):
        for layer in layers:  # the same function, with one channel 300 times as large
            layer.value.weight[3] *= 300
            layer.value.bias[3] *= 300
            layer.attention_out.weight[:, 3] /= 300

    report = maskwright.export(changed(embedder, with_outlier), tmp_path / "int8", int8=True)
    assert report.float_products == 0 and report.agreement > 0.999


def test_the_product_that_hurts_stays_in_float_unless_forced(embedder, tmp_path):
    def with_outlier(layers):
        layers[0].ffn_in.bias[5] = 3000
        layers[0].ffn_out.weight[:, 5] = 0

    model = changed(embedder, with_outlier)
    kept, forced = (
        maskwright.export(model, tmp_path / str(force), int8=True, force=force)
        for force in (False, True)
    )
    assert (kept.float_products, forced.float_products) == (1, 0)
    assert forced.agreement < 0.99 < kept.agreement


def test_too_little_agreement_is_refused(embedder, tmp_path, monkeypatch, cli):
    monkeypatch.setitem(LEAST, "cosine", 0.999_999_9)
    done = cli("export", embedder, "--out", tmp_path / "int8", "--int8")
    done.assert_refused("6 of 12 products in fp32", "--force")
    assert "without --sample" in done.err and not (tmp_path / "int8").exists()


def test_a_masked_model_keeps_its_loss(trained, tmp_path):
    sample = write_jsonl(tmp_path / "a.jsonl", prose()[:40])
    report = maskwright.export(trained, tmp_path / "int8", int8=True, sample=sample)
    ours, before = (maskwright.evaluate(model, sample).loss for model in (report.model, trained))
    assert ours == pytest.approx(before, abs=0.01) and ours != before


@needs_data
@pytest.mark.hub(SST2)
@pytest.mark.slow
def test_sst2_keeps_its_accuracy_and_each_text_its_score(tmp_path):
    lines = (DATA / "glue/SST-2/train.tsv").read_text().splitlines()[1:200]
    texts = [line.split("\t")[0] for line in lines]
    sample = write_jsonl(tmp_path / "a.jsonl", texts)
    report = maskwright.export(SST2, tmp_path / "int8", int8=True, sample=sample)
    assert report.bytes < 0.3 * report.original_bytes
    assert maskwright.evaluate(report.model, DATA / "glue/SST-2/dev.tsv").accuracy > 0.9
    loaded, texts = maskwright.load(report.model), texts[:30] + prose()[:2]
    together = [one.score for one in loaded.predict(texts)]
    assert together == pytest.approx([loaded.predict(text).score for text in texts], abs=1e-6)
