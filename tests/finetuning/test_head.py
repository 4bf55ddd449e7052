import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from maskwright.data.examples import TextExample
from maskwright.finetuning.fast import regression
from maskwright.finetuning.fast.regression import Regression
from maskwright.tasks import TASKS
from maskwright.tasks.windows import InputEncoder

EVERY = np.arange(300)


def problem(tokenizer, task, x, labels):
    examples = [TextExample(place="", cells={}, text="a", label=label) for label in labels]
    learned = TASKS[task](TASKS[task].spec_for(examples), InputEncoder(tokenizer, 16))
    instances = learned.instances(examples, learned.encode(examples))
    return Regression(learned, torch.tensor(x).float(), instances, learned.spec.outputs)


@pytest.fixture
def classes():
    x, y = make_classification(300, 40, n_informative=12, n_classes=4, flip_y=0.1, random_state=0)
    return 3 * x + 7, y


@pytest.mark.parametrize("at_once", [1 << 23, 200])
def test_the_head_is_scikit_learns_logistic_regression(at_once, classes, tokenizer, monkeypatch):
    monkeypatch.setattr(regression, "_LOGITS_AT_ONCE", at_once)
    x, y = classes
    weight, bias = problem(tokenizer, "classification", x, map(str, y)).layer(EVERY, 10, None)
    theirs = LogisticRegression(C=0.1, tol=1e-8).fit(scale(x), y).predict_proba(scale(x))
    ours = (torch.tensor(x).float() @ weight.T + bias).softmax(1).numpy()
    assert ours == pytest.approx(theirs, abs=0.01)


def test_for_amounts_it_is_a_ridge_regression(tokenizer):
    x, y = make_regression(300, 30, noise=40, random_state=0)
    weight, bias = problem(tokenizer, "regression", x, y.tolist()).layer(EVERY, 100, None)
    theirs = Ridge(alpha=50).fit(scale(x), scale(y)).predict(scale(x))
    assert (x @ weight.numpy().T + bias.numpy())[:, 0] == pytest.approx(theirs, abs=0.01)


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_strength_has_the_lowest_held_out_loss(shuffled, classes, tokenizer):
    x, y = classes
    y = np.random.default_rng(0).permutation(y) if shuffled else y
    folds = [(np.delete(EVERY, EVERY[fold::3]), EVERY[fold::3]) for fold in range(3)]
    fitted = problem(tokenizer, "classification", x, map(str, y))

    def their_loss(strength):
        models = [LogisticRegression(C=1 / strength).fit(scale(x)[a], y[a]) for a, _ in folds]
        pairs = zip(models, folds, strict=True)
        return np.mean([log_loss(y[b], one.predict_proba(scale(x)[b])) for one, (_, b) in pairs])

    tuned = fitted.tuned(folds)
    assert tuned.loss == pytest.approx(their_loss(tuned.strength), rel=0.01)
    assert tuned.loss < 1.015 * min(map(their_loss, np.logspace(-1, 5, 7)))
    shares = np.bincount(y) / len(y)
    assert fitted.constant_loss(EVERY) == pytest.approx(-(shares * np.log(shares)).sum(), rel=1e-3)
