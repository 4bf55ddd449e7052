"""--precision in the verbs that use a model, and the outputs that are reduced on the device."""

import numpy as np
import pytest
import torch
from devices import on_each_device
from hypothesis import given
from hypothesis import strategies as st
from servers import serving

import maskwright
from maskwright import InputError
from maskwright.corpus.inputs import Input
from maskwright.inference.backends import pytorch
from maskwright.inference.backends.reductions import HiddenTokens, Likeliest, Pooled
from maskwright.model.kernels import shapes
from maskwright.tasks.pooling import MODES
from maskwright.tasks.windows import Window, by_window

TEXTS = ["The class has a method.", "A function returns a value to its caller.", "None"]


@pytest.fixture(scope="module")
def verbs(trained, tuned, corpus):
    """Each gives numbers."""
    labeller = tuned("classification").model
    return {
        "predict": lambda **o: [one.score for one in maskwright.predict(labeller, TEXTS, **o)],
        "embed": lambda **o: maskwright.embed(trained, TEXTS, **o).vectors,
        "layers": lambda **o: maskwright.embed(trained, TEXTS, layer=[1, 2], **o).vectors,
        "search": lambda **o: [one.score for one in maskwright.search(trained, TEXTS, "a", **o)],
        "score": lambda **o: [one.log_likelihood for one in maskwright.score(trained, TEXTS, **o)],
        "fill": lambda **o: [
            one.log_score for one in maskwright.fill(trained, "A <mask>.", **o)[0]
        ],
        "evaluate": lambda **o: maskwright.evaluate(trained, TEXTS * 2, **o).loss,
        "load": lambda **o: maskwright.load(trained, **o).embed(TEXTS),
    }


@on_each_device
@pytest.mark.parametrize(("precision", "error"), [("fp16", 5e-3), ("bf16", 4e-2)])
def test_every_verb_takes_16_bits_and_stays_near_fp32(verbs, device, precision, error):
    for name, verb in verbs.items():
        exact, rough = verb(device="cpu"), verb(device=device, precision=precision)
        difference = np.linalg.norm(np.subtract(rough, exact)) / np.linalg.norm(exact)
        assert 0 < difference < error, name


def test_padding_for_a_mac_changes_no_verbs_result(verbs, monkeypatch):
    expected = {name: verb(device="cpu") for name, verb in verbs.items()}
    monkeypatch.setattr(shapes, "GRAPH_DEVICES", {"cpu"})
    for name, verb in verbs.items():
        np.testing.assert_allclose(verb(device="cpu"), expected[name], atol=1e-4, err_msg=name)


def test_the_server_and_a_loaded_model_keep_their_precision(trained):
    model = maskwright.load(trained, device="cpu", precision="bf16")
    expected = model.embed(TEXTS)
    np.testing.assert_array_equal(maskwright.embed(model, TEXTS).vectors, expected)
    assert not np.array_equal(maskwright.embed(model, TEXTS, precision="fp32").vectors, expected)
    with serving(trained, "--precision=bf16", "--device=cpu") as client:
        answer = client.post("/v1/embeddings", json={"input": TEXTS}).json()
    np.testing.assert_allclose([one["embedding"] for one in answer["data"]], expected, atol=1e-5)


def test_a_precision_that_cannot_be_had_is_refused(trained, tuned, cli):
    cli("fill", trained, "A <mask>.", "--precision", "fp8").assert_refused("--precision", "fp8")
    with pytest.raises(InputError, match="as it was exported"):
        maskwright.load(maskwright.export(trained), precision="fp16")


def test_a_model_that_overflows_fp16_goes_on_in_fp32_unless_fp16_was_asked(
    trained, monkeypatch, capsys
):
    def overflowing(**options):
        model = maskwright.load(trained, device="cpu", **options)
        model.__predictor__().backend.model.encoder.layers[0].ffn_in.weight.data *= 2.0**20
        return model.embed(TEXTS)

    expected = overflowing()
    with pytest.raises(InputError, match=r"overflows.*bf16"):
        overflowing(precision="fp16")
    monkeypatch.setattr(pytorch, "inference_dtype", lambda *given: torch.float16)
    np.testing.assert_allclose(overflowing(), expected, atol=1e-4)
    assert capsys.readouterr().err.count("goes on in fp32") == 1


@pytest.mark.parametrize("reduction", [Pooled(MODES), HiddenTokens(), Likeliest((7, 2), 3, 10)])
@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_a_reduction_is_the_same_on_the_device_and_on_the_host(reduction, lengths):
    rng = np.random.default_rng(0)
    windows = [
        Window(Input(np.zeros(n), 0), np.arange(n), rng.integers(12, size=n)) for n in lengths
    ]
    rows = rng.normal(size=(sum(lengths), 12)).astype(np.float32)
    each = map(reduction.on_host, by_window(rows, windows), windows)
    ours, expected = (
        reduction.on_device(torch.from_numpy(rows), windows).numpy(),
        np.vstack(list(each)),
    )
    if isinstance(reduction, Likeliest):  # its best tokens come in any order
        ours, expected = (
            np.array([[*row[:2], *np.ravel(sorted(reduction.best(row)))] for row in one])
            for one in (ours, expected)
        )
    np.testing.assert_allclose(ours, expected, atol=1e-5)
