"""Predicting and embedding beside the peers: texts a second, from raw text to results.

    python benchmarks/inference.py DATA [sst-2] [bbc] [embedding]

DATA holds glue/SST-2 and corpora/bbc. The rivals take turns on the same texts, each in a process
of its own, and all cut a text at the model's limit. The ONNX Runtime peers run PyTorch's
export of the transformers model, with ONNX Runtime's own fusions and dynamic quantisation.
"""

import argparse
import logging
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from turns import in_turns

import maskwright

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 32


def sentences(data):
    lines = (data / "glue/SST-2/dev.tsv").read_text().splitlines()[1:]
    texts, labels = zip(*(line.split("\t") for line in lines), strict=True)
    return list(texts), np.array(labels, int)


def articles(data, count):
    paths = sorted((data / "corpora/bbc").glob("*/*.txt"))
    return [path.read_text() for path in paths[:: len(paths) // count][:count]]


def quiet_transformers():
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def our_classifier(model):
    loaded = maskwright.load(model, device="cpu")
    return lambda texts: [one.label == "POSITIVE" for one in loaded.predict(texts, long="truncate")]


def their_classifier():
    import torch

    transformers = quiet_transformers()
    tokenizer = transformers.AutoTokenizer.from_pretrained(CLASSIFIER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)

    @torch.inference_mode()
    def classify(texts):
        batches = (texts[at : at + BATCH] for at in range(0, len(texts), BATCH))
        inputs = (
            tokenizer(one, padding=True, truncation=True, return_tensors="pt") for one in batches
        )
        return torch.cat([model(**one).logits.argmax(1) for one in inputs]).numpy()

    return classify


def runtime_classifier(path, batch):
    import onnxruntime

    tokenizer = quiet_transformers().AutoTokenizer.from_pretrained(CLASSIFIER)
    session = onnxruntime.InferenceSession(path)

    def classify(texts):
        ids = tokenizer(texts, truncation=True)["input_ids"]
        order, labels = np.argsort([len(one) for one in ids]), np.zeros(len(texts), int)
        for rows in np.split(order, range(batch, len(order), batch)):
            inputs = tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="np")
            labels[rows] = session.run(None, dict(inputs))[0].argmax(1)
        return labels

    return classify


def export_peers(folder):
    import torch
    from onnxruntime.quantization import quantize_dynamic

    model = quiet_transformers().AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    names, ids = ["input_ids", "attention_mask"], torch.tensor([[101, 2000, 102], [101, 102, 0]])
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (ids, (ids > 0).long()),
            folder / "peer.onnx",
            input_names=names,
            dynamic_axes={name: {0: "batch", 1: "tokens"} for name in names},
            dynamo=False,
        )
    quantize_dynamic(folder / "peer.onnx", folder / "peer-int8.onnx")


def our_embedder(model):
    return partial(maskwright.load(model, device="cpu").embed, long="truncate")


def their_embedder():
    quiet_transformers()
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(EMBEDDER, device="cpu").encode


def rival(make, parts, results, turn):
    logging.getLogger("maskwright").setLevel(logging.ERROR)
    run = make()
    run(parts[0][:BATCH])
    for part in parts:
        with turn():
            np.save(results, run(part))


def race(title, makers, parts, folder):
    """Prints each rival's rate. Returns its seconds for each part, and its results for the last."""
    files = {name: folder / f"{number}.npy" for number, name in enumerate(makers)}
    rivals = {name: partial(rival, make, parts, files[name]) for name, make in makers.items()}
    timings = in_turns(rivals, len(parts))
    print(f"\n{title}")
    for name, timing in timings.items():
        rate = sum(map(len, parts)) / timing.seconds.sum()
        print(f"  {name:28}{rate:8.1f} texts/s")
    seconds = {name: timing.seconds for name, timing in timings.items()}
    return seconds, {name: np.load(file) for name, file in files.items()}


def show_ratio(seconds, ours, peer):
    """A peer that ran in several ways counts at its fastest."""
    best = min((name for name in seconds if name.startswith(peer)), key=lambda n: seconds[n].sum())
    each, ratio = seconds[best] / seconds[ours], seconds[best].sum() / seconds[ours].sum()
    print(f"  {ours} is {ratio:.2f}x {best} ({each.min():.2f} to {each.max():.2f})")


def classify(title, parts, batches, folder, gold=None):
    makers = {
        "ours, PyTorch": partial(our_classifier, CLASSIFIER),
        "ours, fp32": partial(our_classifier, folder / "fp32"),
        "ours, int8": partial(our_classifier, folder / "int8"),
        "transformers": their_classifier,
    }
    for name, file in (("fp32", "peer.onnx"), ("int8", "peer-int8.onnx")):
        for batch in batches:
            made = partial(runtime_classifier, folder / file, batch)
            makers[f"ONNX Runtime {name}, batch {batch}"] = made
    seconds, labels = race(title, makers, parts, folder)
    show_ratio(seconds, "ours, PyTorch", "transformers")
    show_ratio(seconds, "ours, fp32", "transformers")
    show_ratio(seconds, "ours, fp32", "ONNX Runtime fp32")
    show_ratio(seconds, "ours, int8", "ONNX Runtime int8")
    for name in labels if gold is not None else ():
        print(f"  {name:28}accuracy {np.mean(labels[name] == gold):.4f}")


def embed(title, parts, folder):
    makers = {
        "ours, PyTorch": partial(our_embedder, EMBEDDER),
        "ours, fp32": partial(our_embedder, folder / "vectors-fp32"),
        "ours, int8": partial(our_embedder, folder / "vectors-int8"),
        "sentence-transformers": their_embedder,
    }
    seconds, vectors = race(title, makers, parts, folder)
    for name in list(makers)[:-1]:
        show_ratio(seconds, name, "sentence-transformers")
        difference = np.abs(vectors[name] - vectors["sentence-transformers"]).max()
        print(f"    largest difference {difference:.1e}")


def main(data, works, folder):
    logging.getLogger("maskwright").setLevel(logging.ERROR)
    (texts, gold), sample = sentences(data), data / "glue/SST-2/train.tsv"
    if {"sst-2", "bbc"} & set(works):
        export_peers(folder)
        maskwright.export(CLASSIFIER, folder / "fp32")
        maskwright.export(CLASSIFIER, folder / "int8", int8=True, sample=sample)
    if "sst-2" in works:
        classify("SST-2 dev", [texts] * 5, (8, BATCH), folder, gold)
    if "bbc" in works:
        classify("32 BBC articles", [articles(data, 32)] * 3, (1, 8), folder)
    if "embedding" in works:
        maskwright.export(EMBEDDER, folder / "vectors-fp32")
        maskwright.export(EMBEDDER, folder / "vectors-int8", int8=True, sample=sample)
        embed("Embedding SST-2 dev", [texts] * 9, folder)
        embed("Embedding 96 BBC articles", [articles(data, 96)] * 9, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("works", nargs="*", default=["sst-2", "bbc", "embedding"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.data, arguments.works, Path(scratch))
