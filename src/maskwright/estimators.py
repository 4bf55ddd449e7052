"""Fine-tuning and embedding as scikit-learn estimators."""

from dataclasses import replace
from typing import Any, ClassVar, Self, Unpack

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from maskwright.arrays import Floats
from maskwright.data import frames
from maskwright.data.cells import name_of, number_of
from maskwright.data.labels import folded
from maskwright.data.settings import DataSettings
from maskwright.data.table import is_empty
from maskwright.errors import require
from maskwright.finetuning.auto import model_for
from maskwright.finetuning.fit import fit
from maskwright.finetuning.recipes import with_recipe
from maskwright.finetuning.splits import split_dataset, task_to_learn
from maskwright.inference.loaded import load
from maskwright.locations import ModelLike
from maskwright.options import keywords
from maskwright.options.base import Options, declared, takes
from maskwright.options.finetuning import EstimatorOptions, FinetuneOptions
from maskwright.options.inference import EmbedderOptions, LoadedPredictOptions, VectorOptions
from maskwright.options.parsing import parse, require_known
from maskwright.results import holding
from maskwright.tasks.reading import read_dataset

_USUAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class _TextEstimator(BaseEstimator):  # type: ignore[misc]
    """Keeps each option as an attribute, untouched, as `clone` and `set_params` expect."""

    _options: ClassVar[type[Options]]
    model: ModelLike

    def _keep(self, model: ModelLike, options: Any) -> None:
        require_known(options, self._options)
        defaults = {name: one.default for name, one in declared(self._options).items()}
        for name, value in (defaults | options | {"model": model}).items():
            setattr(self, name, value)

    def set_params(self, **params: Any) -> Self:
        require_known({k: v for k, v in params.items() if k != "model"}, self._options)
        super().set_params(**params)
        return self

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in declared(self._options)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        return tags


class _FinetuningEstimator(_TextEstimator):
    _options = EstimatorOptions

    @takes(EstimatorOptions)
    def __init__(
        self, model: ModelLike = _USUAL_MODEL, **options: Unpack[keywords.Estimator]
    ) -> None:
        """`model` is the one to start from: a hub name, a folder, a loaded model or a result."""
        self._keep(model, options)

    def _fit(self, texts: object, labels: list[Any], task: str, label_type: str | None) -> Self:
        options = with_recipe(parse(FinetuneOptions, self._keywords() | {"task": task}))
        rows = read_dataset(_rows(texts), options.into(DataSettings), labelled=False, name="X")
        count = len(rows.examples)
        require(count == len(labels), f"X has {count:,} rows, and y {len(labels):,}")
        for one in rows.examples:
            require(one.text, f"{one.place}: has no text")
        examples = [replace(one, label=y) for one, y in zip(rows.examples, labels, strict=True)]
        splits = split_dataset(replace(rows, examples=examples, label_type=label_type), options)
        info = model_for(self.model, splits, options)
        learned = task_to_learn(info, splits.spec, options)
        fitted = fit(info, learned, splits.train, splits.valid, options)
        self.result_ = holding(fitted.summary, fitted.predictor)
        return self

    def _predicting(self) -> dict[str, Any]:
        """Returns the options that bear on predicting."""
        check_is_fitted(self)
        return {
            name: getattr(self, name) for name in declared(LoadedPredictOptions) & vars(self).keys()
        }


class TextClassifier(ClassifierMixin, _FinetuningEstimator):  # type: ignore[misc]
    """Fine-tunes a model to classify texts or pairs, as a scikit-learn estimator.

    `y` has a class for each row, or is a 0-or-1 matrix for several labels a row. After `fit`,
    `result_` is the `Finetuned` result, with its validation scores and `save`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        labels = _targets(y)
        kind = type_of_target(labels, "y")
        self._several = kind == "multilabel-indicator"
        if self._several:
            self.classes_ = np.arange(labels.shape[1])
            names = [tuple(map(str, np.flatnonzero(row))) for row in labels]
            return self._fit(X, names, "multi-label", "int")
        require(kind in ("binary", "multiclass"), f"y must hold classes, and is {kind}")
        self.classes_ = np.unique(labels)
        plain = self.classes_.tolist()
        distinct = {folded(name_of(one)) for one in plain}
        require(len(distinct) == len(plain), "y has classes that differ only by case or spacing")
        label_type = None if isinstance(plain[0], str) else type(plain[0]).__name__
        return self._fit(X, list(map(name_of, labels.tolist())), "classification", label_type)

    def predict(self, X: Any) -> Any:
        options = self._predicting()
        said = [one.label for one in self.result_.predict(_rows(X), **options)]
        if self._several:
            return np.array([np.isin(self.classes_, one) for one in said], int)
        column = {name_of(one): at for at, one in enumerate(self.classes_.tolist())}
        return self.classes_[[column[name_of(label)] for label in said]]

    def predict_proba(self, X: Any) -> Floats:
        """Returns a column for each of `classes_`."""
        options = self._predicting()
        ours = self.result_.predict_proba(_rows(X), **options)
        column = {name_of(one): at for at, one in enumerate(self.classes_.tolist())}
        probabilities = np.zeros((len(ours), len(column)))  # a label that no row had keeps 0
        probabilities[:, [column[name_of(label)] for label in self.result_.labels]] = ours
        return probabilities

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class TextRegressor(RegressorMixin, _FinetuningEstimator):  # type: ignore[misc]
    """Fine-tunes a model to give a number for each text or pair, as a scikit-learn estimator.

    After `fit`, `result_` is the `Finetuned` result, with its validation scores and `save`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        numbers = [number_of(value) for value in _targets(y).tolist()]
        require(None not in numbers, "y must hold finite numbers")
        return self._fit(X, numbers, "regression", None)

    def predict(self, X: Any) -> Floats:
        options = self._predicting()
        return np.array([one.label for one in self.result_.predict(_rows(X), **options)])


class TextEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _TextEstimator):  # type: ignore[misc]
    """Turns texts into a model's vectors, as a scikit-learn transformer. It learns nothing."""

    _options = EmbedderOptions

    @takes(EmbedderOptions)
    def __init__(
        self, model: ModelLike = _USUAL_MODEL, **options: Unpack[keywords.Embedder]
    ) -> None:
        """`model` is a hub name, a folder, a loaded model or a result."""
        self._keep(model, options)

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Loads the model."""
        options = parse(EmbedderOptions, self._keywords())
        require(options.pooling != "none", "--pooling none gives no one vector for a text")
        self.model_ = load(self.model, device=options.device, precision=options.precision)
        self._n_features_out = len(self.model_.embed("a", **options.given(VectorOptions)))
        return self

    def transform(self, X: Any) -> Floats:
        check_is_fitted(self)
        options = {name: getattr(self, name) for name in declared(VectorOptions)}
        return self.model_.embed(_rows(X), **options)  # type: ignore[no-any-return]


def _rows(texts: Any) -> Any:
    single = isinstance(texts, str) or frames.is_record(texts, DataSettings())
    require(not single, "X must hold a text for each row, and is one string or record")
    require(not isinstance(texts, set | frozenset), "X is a set, whose rows have no order")
    return texts


def _targets(y: Any) -> Any:
    """Returns `y` as an array, and refuses a missing label, which NumPy would make a class."""
    rows = []
    for place, value in frames.items_of(y.toarray() if hasattr(y, "toarray") else y, "y"):
        cells = list(value.values()) if isinstance(value, dict) else value
        rows.append(cells if isinstance(cells, list) else [cells])
        require(
            len(rows[-1]) == len(rows[0]) > 0,
            "y must have one label a row, or be a 0-or-1 matrix such as MultiLabelBinarizer's",
        )
        require(not any(map(is_empty, rows[-1])), f"y, {place}: has no label")
    require(rows, "y holds no rows")
    return np.array(rows)[:, 0] if len(rows[0]) == 1 else np.array(rows)
