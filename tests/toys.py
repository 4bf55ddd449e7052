"""Small labelled sets, one for each task, that a tiny model can learn in a few hundred steps."""

import csv
import json
import random

from support import random_model

from maskwright.model.init import init_usual
from maskwright.model.io import ModelArtifact
from maskwright.tasks import TASKS
from maskwright.tasks.base import TaskSpec

KEYS = ["class", "function", "object"]
FILLER = ["the", "a", "of", "is", "in", "to", "and", "be", "for", "with"]
QUICK = {"lr": 3e-3, "dropout": 0.0}


def filler(rng, count):
    return [rng.choice(FILLER) for _ in range(count)]


def around(rng, *words):
    return " ".join([*filler(rng, rng.randint(1, 3)), *words, *filler(rng, rng.randint(1, 3))])


def classification(rng, number):
    key = KEYS[number % 3]
    return [{"text": around(rng, key), "label": key.upper()}]


def multi_label(rng, number):
    return [{"text": around(rng, KEYS[number % 3]), "labels": KEYS[: number % 3]}]


def regression(rng, number):
    return [{"text": around(rng, KEYS[number % 3]), "price": 1000.5 + 250 * (number % 3)}]


def tagging(rng, number):
    words = around(rng, *rng.choice([["class", "name"], ["function"]])).split()
    tags = {"class": "B-TYPE", "name": "I-TYPE", "function": "B-CALL"}
    return [{"tokens": words, "tags": [tags.get(word, "O") for word in words]}]


def question_answering(rng, number):
    key = rng.choice(KEYS)
    context = around(rng, *([key] if number % 4 else []))
    answers = [{"text": key, "answer_start": context.index(key)}] if number % 4 else []
    return [{"id": f"q{number}", "question": "which is", "context": context, "answers": answers}]


def multiple_choice(rng, number):
    options = rng.sample(FILLER, rng.choice([1, 4]))
    options.insert(right := rng.randint(0, len(options)), "object")
    row = {"article": around(rng), "question": "it is _ here", "options": options}
    return [row | {"answer": "ABCDE"[right]}]


def ranking(rng, number):
    question = " ".join(filler(rng, 5))
    rows = [{"question": question, "sentence": around(rng), "label": "no"} for _ in range(2)]
    rows.insert(number % 3, rows[0] | {"sentence": around(rng, "object"), "label": "yes"})
    return rows


def pronouns(rng, number):
    before = filler(rng, 4)
    text, place = " ".join([*before, "it", *filler(rng, 2)]), {"span2_index": 4, "span2_text": "it"}
    return [
        {"text": text, "target": place | {"span1_text": key}, "label": key == "class"}
        for key in KEYS[:2]
    ]


def similarity(rng, number):
    first, second = KEYS[number % 3], KEYS[number // 3 % 3]
    score = 5 - 2.5 * abs(KEYS.index(first) - KEYS.index(second))
    texts = [around(rng, key, key, key) for key in (first, second)]
    return [{"sentence1": texts[0], "sentence2": texts[1], "score": score}]


MAKERS = {
    "classification": classification,
    "multi-label": multi_label,
    "regression": regression,
    "tagging": tagging,
    "question-answering": question_answering,
    "multiple-choice": multiple_choice,
    "ranking": ranking,
    "pronouns": pronouns,
    "similarity": similarity,
}


def toy_rows(task, count=120, seed=0):
    rng = random.Random(seed)
    return [row for number in range(count) for row in MAKERS[task](rng, number)]


def write_rows(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(rows[0]), **dialect)
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def save_untrained(folder, tokenizer):
    model = random_model(tokenizer, dropout=0.1, attention_dropout=0.1)
    init_usual(model, 0)
    for name, weight in model.named_parameters():
        if "norm" in name or name.endswith("mlm.bias"):
            weight.data.fill_(float(name.endswith("weight")))
    ModelArtifact(model, tokenizer, 64).save(folder)
    return folder


def save_random(folder, tokenizer, task, labels=(), family="roberta", **details):
    """A model with that task's head, whose outputs move with every token."""
    spec = TaskSpec(TASKS[task], tuple(labels), **details)
    model = random_model(tokenizer, family, spec.heads, outputs=spec.outputs)
    folder.mkdir(parents=True, exist_ok=True)
    ModelArtifact(model, tokenizer, 64, task=spec).save(folder)
    return folder
