"""The peers of `time_to_accuracy.py`: what people run today, from a raw file to a saved model.

Each is a function of a work and an output folder. It returns a function that gives the test score,
and the clock's reading when it reached its best, where that was before its end.
"""

import json
import pickle
import time

import numpy as np
import pandas


def trainer(work, out):
    """transformers' Trainer, with batches of like length, fused AdamW and early stopping."""
    import transformers

    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.model)
    prepare = {"tagging": _tagging, "question-answering": _answering}.get(work.task, _sentences)
    model, train, valid, collator, measure = prepare(work, tokenizer, transformers)
    reached = []

    class Clock(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, metrics, **_):
            reached.append((metrics["eval_score"], time.time()))

    rate, batch_size, epochs = work.trainer
    arguments = transformers.TrainingArguments(
        out / "checkpoints",
        learning_rate=rate,
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=32,
        num_train_epochs=epochs,
        warmup_steps=0.06,
        weight_decay=0.01,
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length",
        eval_strategy="epoch",
        save_strategy="best",
        save_only_model=True,
        load_best_model_at_end=True,
        metric_for_best_model="score",
        report_to=[],
        disable_tqdm=True,
    )
    running = transformers.Trainer(
        model,
        arguments,
        collator,
        train,
        valid,
        processing_class=tokenizer,
        compute_metrics=lambda one: {"score": measure(*one)},
        callbacks=[Clock(), transformers.EarlyStoppingCallback(2)],
    )
    running.train()
    running.save_model(out / "model")
    return lambda: work.score(out / "model"), max(reached, key=lambda one: one[0])[1]


def _held_out(rows, strata=None):
    from sklearn.model_selection import train_test_split

    size = min(len(rows) // 10, 2000)
    return train_test_split(rows, test_size=size, random_state=0, stratify=strata)


def _table(path, work):
    if path.suffix == ".tsv":
        frame = pandas.read_csv(path, sep="\t", quoting=3, encoding="utf-8-sig")
    else:
        frame = pandas.read_csv(path)
    *texts, labels = (frame[column].tolist() for column in work.columns)
    return texts, labels


def _rows(encoded, **columns):
    columns = {**encoded, **columns}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _naming(names):
    names = list(map(str, names))
    return {"id2label": dict(enumerate(names)), "label2id": {n: i for i, n in enumerate(names)}}


def _sentences(work, tokenizer, transformers):
    texts, labels = _table(work.train, work)
    if work.task == "regression":
        head, strata = {"num_labels": 1}, None
    else:
        names, strata = np.unique(labels, return_inverse=True)
        head, labels = _naming(names), strata.tolist()

    def measure(outputs, truths):
        if work.task == "regression":
            return np.corrcoef(outputs.ravel(), truths)[0, 1]
        return np.mean(outputs.argmax(1) == truths)

    model = transformers.AutoModelForSequenceClassification.from_pretrained(work.model, **head)
    rows = _rows(tokenizer(*texts, truncation=True), labels=labels)
    return model, *_held_out(rows, strata), transformers.DataCollatorWithPadding(tokenizer), measure


def _tagged(path):
    sentences = [[]]
    for line in path.read_text(encoding="utf-8").split("\n"):
        if line.strip():
            sentences[-1].append(line.split("\t"))
        else:
            sentences.append([])
    return [tuple(zip(*one, strict=True)) for one in sentences if one]


def _tagging(work, tokenizer, transformers):
    from seqeval.metrics import f1_score

    train, valid = _tagged(work.train), _tagged(work.valid)
    names = sorted({tag for _, tags in train for tag in tags})

    def row(words, tags):
        encoded = tokenizer(" ".join(words), truncation=True)
        labels, start = [-100] * len(encoded["input_ids"]), 0
        for word, tag in zip(words, tags, strict=True):
            if (token := encoded.char_to_token(start)) is not None:
                labels[token] = names.index(tag)
            start += len(word) + 1
        return {**encoded, "labels": labels}

    def measure(outputs, truths):
        def named(rows):
            return [[names[i] for i in r[t >= 0]] for r, t in zip(rows, truths, strict=True)]

        return f1_score(named(truths), named(outputs.argmax(2)))

    model = transformers.AutoModelForTokenClassification.from_pretrained(
        work.model, **_naming(names)
    )
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    return model, [row(*one) for one in train], [row(*one) for one in valid], collator, measure


def _answering(work, tokenizer, transformers):
    articles = json.loads(work.train.read_text(encoding="utf-8"))["data"]
    parts = _held_out([paragraph for one in articles for paragraph in one["paragraphs"]])

    def rows(paragraphs):
        asked = [(one["context"], qa) for one in paragraphs for qa in one["qas"]]
        encoded = tokenizer(
            [qa["question"] for _, qa in asked],
            [context for context, _ in asked],
            truncation="only_second",
            max_length=384,
            stride=128,
            return_overflowing_tokens=True,
        )
        spans = []
        for window, owner in enumerate(encoded.pop("overflow_to_sample_mapping")):
            answer = asked[owner][1]["answers"][0]
            ends = answer["answer_start"], answer["answer_start"] + len(answer["text"]) - 1
            span = [encoded.char_to_token(window, end, 1) for end in ends]
            spans.append((0, 0) if None in span else span)
        starts, ends = zip(*spans, strict=True)
        return _rows(encoded, start_positions=starts, end_positions=ends)

    def measure(outputs, truths):  # the loss is lowest well before the answers are best
        return np.mean(np.all(np.argmax(outputs, 2) == truths, 0))

    model = transformers.AutoModelForQuestionAnswering.from_pretrained(work.model)
    return model, *map(rows, parts), transformers.DataCollatorWithPadding(tokenizer), measure


def _accuracy(work, predict):
    (texts,), labels = _table(work.test, work)
    return lambda: (float(np.mean(np.array(predict(texts)) == labels)), None)


def regression(work, out):
    """sentence-transformers' vectors, and scikit-learn's regression at a tuned strength."""
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    (texts,), labels = _table(work.train, work)
    encoder = SentenceTransformer(work.model)
    head = LogisticRegression(C=50, max_iter=1000).fit(encoder.encode(texts), labels)
    encoder.save(str(out / "model"))
    (out / "head.pickle").write_bytes(pickle.dumps(head))
    return _accuracy(work, lambda texts: head.predict(encoder.encode(texts))), None


def setfit(work, out):
    """SetFit, on its paper's 20 pairs of each kind a row. Its default is all of 585,000 pairs."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    (texts,), labels = _table(work.train, work)
    model = SetFitModel.from_pretrained(work.model, head_params={"C": 50, "max_iter": 1000})
    arguments = TrainingArguments(
        str(out / "checkpoints"), num_iterations=20, save_strategy="no", report_to="none"
    )
    Trainer(model, arguments, Dataset.from_dict({"text": texts, "label": labels})).train()
    model.save_pretrained(out / "model")
    return _accuracy(work, model.predict), None
