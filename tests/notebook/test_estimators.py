import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer
from toys import QUICK, toy_rows

import maskwright
from maskwright import InputError, TextClassifier, TextEmbedder, TextRegressor

FRAME = pd.DataFrame(toy_rows("classification"))
LEARNS = {"epochs": 14, **QUICK}


@pytest.fixture
def base(tuned):
    """An encoder that already tells the toy texts apart."""
    return tuned("classification")


def test_a_classifier_is_the_model_that_finetune_gives(untrained):
    model = TextClassifier(untrained, steps=3).fit(FRAME["text"], FRAME["label"])
    expected = maskwright.finetune(untrained, FRAME, steps=3)
    np.testing.assert_array_equal(model.predict_proba(FRAME["text"]), expected.predict_proba(FRAME))
    assert model.result_.loss == expected.loss and is_classifier(model)
    again = pickle.loads(pickle.dumps(model))
    assert again.predict(FRAME[["text"]]).tolist() == [one.label for one in expected.predict(FRAME)]


@pytest.mark.parametrize("names", [["b", "C", "a"], [10, 9, -1], ["10", "9", "x"], [2.0, 0.0, 1.0]])
def test_columns_follow_classes_in_scikit_learns_order(names, base):
    labels = np.array(names)[np.arange(120) % 3]
    model = TextClassifier(base, **LEARNS).fit(FRAME["text"].tolist(), labels)
    probabilities, said = model.predict_proba(FRAME["text"]), model.predict(FRAME["text"])
    assert model.classes_.tolist() == sorted(names) and said.dtype == labels.dtype
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(1)], said)
    assert model.score(FRAME["text"], labels) > 0.9 and log_loss(labels, probabilities) < 0.5


def test_cross_validation_and_a_grid_search_over_a_pipeline(base):
    model = TextClassifier(maskwright.load(base), **LEARNS)
    assert clone(model).get_params()["epochs"] == 14 and "epochs=14" in repr(model)
    assert cross_val_score(model, FRAME["text"], FRAME["label"], cv=2, n_jobs=2).min() > 0.9
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame["text"]), model)
    grid = {"textclassifier__lr": np.array([1e-9, 3e-3])}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", error_score="raise")
    assert search.fit(FRAME, FRAME["label"]).best_params_ == {"textclassifier__lr": 3e-3}
    assert search.best_estimator_.score(FRAME, FRAME["label"]) > 0.9


def test_a_matrix_of_marks_is_multi_label(base):
    rows = toy_rows("multi-label")
    texts = [row["text"] for row in rows]
    marks = MultiLabelBinarizer(classes=["unused", "class", "function"]).fit_transform(
        row["labels"] for row in rows
    )
    model = TextClassifier(base, **LEARNS).fit(texts, marks)
    np.testing.assert_array_equal(model.predict(texts), model.predict_proba(texts) > 0.5)
    assert model.score(texts, marks) > 0.9


def test_a_regressor_learns_from_pairs(base):
    frame = pd.DataFrame(toy_rows("regression"))
    pairs = [("is", text) for text in frame["text"]]
    model = TextRegressor(base, **LEARNS).fit(pairs, frame["price"])
    assert is_regressor(model) and model.score(pairs, frame["price"]) > 0.8


def test_an_embedder_feeds_other_estimators(tuned):
    embedder = TextEmbedder(tuned("classification"), normalize=True)
    columns = make_column_transformer((embedder, "text")).set_output(transform="pandas")
    pipeline = make_pipeline(columns, LogisticRegression()).fit(FRAME, FRAME["label"])
    assert pickle.loads(pickle.dumps(pipeline)).score(FRAME, FRAME["label"]) > 0.9
    expected = tuned("classification").embed(FRAME, normalize=True)
    np.testing.assert_array_equal(embedder.fit_transform(FRAME["text"]), expected)


def test_mistakes_are_named(untrained):
    texts, labels, model = FRAME["text"], FRAME["label"], TextClassifier(untrained, steps=1)
    with pytest.raises(NotFittedError):
        model.predict(texts)
    for call, words in (
        (lambda: TextClassifier(untrained, learning_rate=1), "did you mean 'lr'"),
        (lambda: model.fit(texts, labels[1:]), "X has 120 rows, and y 119"),
        (lambda: model.fit(texts, np.arange(120) / 7), "y must hold classes"),
        (lambda: model.fit(texts, ["a", "A"] * 60), "differ only by case"),
        (lambda: model.set_params(num_train_epochs=1), "did you mean 'epochs'"),
        (lambda: model.fit(texts, [np.nan, *labels[1:]]), "y, record 1: has no label"),
        (lambda: model.fit(texts, labels.where(labels.index != 7, "")), "y, index 7: has no label"),
        (lambda: model.fit(FRAME[["text"]].shift(), labels), "X, index 0: has no text"),
        (lambda: model.fit(texts, [["a"], ["a", "b"]] * 60), "MultiLabelBinarizer"),
        (lambda: model.fit(set(texts), labels), "no order"),
        (lambda: model.fit([], []), "no rows"),
        (lambda: model.fit("a.csv", labels), "one string"),
        (lambda: model.fit(np.zeros((120, 9)), labels), "9 values"),
        (lambda: TextRegressor(untrained).fit(texts, labels), "finite numbers"),
    ):
        with pytest.raises(InputError, match=words):
            call()


@pytest.mark.parametrize(("dtype", "kind"), [("Int64", "i"), ("boolean", "b")])
def test_nullable_labels_keep_their_type(dtype, kind, untrained):
    y = (FRAME["label"] == FRAME["label"][0]).astype(dtype)
    assert (
        TextClassifier(untrained, steps=1).fit(FRAME["text"], y).predict(["a"]).dtype.kind == kind
    )
