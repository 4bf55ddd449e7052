"""From keywords, flags and TOML tables to checked options."""

import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

from maskwright.errors import InputError, first_line, flag, require, suggestion
from maskwright.options.base import Option, Options, Paths, declared
from maskwright.results import short
from maskwright.storage import PathLike

Merge: TypeAlias = Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]
_Options = TypeVar("_Options", bound=Options)
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
# What transformers, scikit-learn, Keras and SetFit call our options.
_OTHER_NAMES = {
    "lr": "learning_rate",
    "epochs": "num_train_epochs num_epochs n_epochs max_epochs",
    "steps": "max_steps",
    "batch_size": "per_device_train_batch_size train_batch_size",
    "warmup": "warmup_ratio",
    "clip": "max_grad_norm",
    "beta1": "adam_beta1",
    "beta2": "adam_beta2",
    "epsilon": "adam_epsilon",
    "max_length": "max_seq_length max_len",
    "seed": "random_state",
    "text": "text_column",
    "label": "label_column target",
    "valid": "eval_dataset validation_data",
    "valid_share": "validation_split validation_fraction test_size",
    "eval_every": "eval_steps",
    "save_every": "save_steps",
    "patience": "early_stopping_patience n_iter_no_change",
    "metric": "metric_for_best_model",
    "mask_rate": "mlm_probability",
    "precision": "fp16 bf16",
    "checkpoint_activations": "gradient_checkpointing",
    "normalize": "normalize_embeddings",
    "from_": "model",
    "out": "output_dir",
    "overwrite": "overwrite_output_dir",
}


def parse(
    options: type[_Options],
    keywords: Mapping[str, object],
    config: PathLike | None = None,
    merge: Merge = lambda flags, file: file | flags,
) -> _Options:
    """Checks the keywords, which win over the TOML file `config` by the rule `merge`."""
    values = _checked(keywords, options, objects=True)
    if config is not None:
        table = read_toml(config)
        try:
            file = checked_table(table, options)
        except InputError as error:
            raise InputError(f"{config}: {error}") from None
        values = merge(values, with_paths(file, options))
    lists = {name for name, value in values.items() if type(value) is list}
    return options(**values | {name: tuple(values[name]) for name in lists})


def checked_table(table: Mapping[str, object], options: type[Options]) -> dict[str, Any]:
    """Returns a TOML table's keys by their options' names, with values of the declared types."""
    return _checked({option_name(key): value for key, value in table.items()}, options, False)


def _checked(keywords: Mapping[str, Any], options: type[Options], objects: bool) -> dict[str, Any]:
    require_known(keywords, options)
    known, values = declared(options), {}
    for name, value in keywords.items():
        if value is None or (known[name].repeats and type(value) in (list, tuple) and not value):
            continue
        option = known[name]
        if not (objects and option.takes_objects):
            values[name] = _value(option, value)
        elif option.repeats and isinstance(value, str):  # one string is a path, never a text
            values[name] = as_paths(value)
        else:
            values[name] = value
    return values


def require_known(keywords: Mapping[str, object], options: type[Options]) -> None:
    known = declared(options)
    for name in (name for name in keywords if name not in known):
        ours = next((one for one, others in _OTHER_NAMES.items() if name in others.split()), name)
        offered = [*known, "out", "overwrite"] if ours != name else known
        raise InputError(f"unknown setting {name!r}" + suggestion(ours, offered))


def _value(option: Option, value: Any) -> object:
    if not option.repeats:
        return _scalar(option, value)
    many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return [_scalar(option, item) for item in (value if many else [value])]


def _scalar(option: Option, value: Any) -> object:
    import msgspec

    kind: Any = option.type
    value = value.tolist() if hasattr(value, "tolist") else value  # as from a NumPy grid
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif kind is str and type(value) is int and not option.is_path:  # a column or a label
        value = str(value)
    elif option.name == "positive" and isinstance(value, bool | float):  # as labels are named
        value = str(value).lower().removesuffix(".0")
    elif kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    elif kind is float:  # the bounds shut out NaN and infinity
        value = float(value) if isinstance(value, Fraction) else value
        kind = Annotated[float, msgspec.Meta(gt=-1e300, lt=1e300)]
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, TypeError):
        wanted = _KINDS[option.type]
        raise InputError(f"{flag(option.name)} must be {wanted}, not {short(value)}") from None


def with_paths(values: dict[str, Any], options: type[Options]) -> dict[str, Any]:
    """Marks lists of strings as paths, for callers whose strings can never be texts."""
    lists = [name for name, one in declared(options).items() if one.repeats and one.takes_objects]
    return values | {name: as_paths(values[name]) for name in lists if values.get(name)}


def read_toml(config: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(as_path(config).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{config}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{config}: is not valid TOML: {first_line(error)}") from None


def option_name(key: str) -> str:
    return "from_" if key == "from" else key.replace("-", "_")


def as_paths(paths: Paths) -> list[Path]:
    return list(map(as_path, [paths] if isinstance(paths, str | os.PathLike) else paths))


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a path is needed here, not {type(path).__name__}")
    require(os.fspath(path), "a path is empty")
    return Path(path).expanduser()
