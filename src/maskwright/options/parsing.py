"""Checking options against their declarations, wherever they came from."""

import numbers
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from maskwright.errors import InputError, first_line, flag, require, suggestion
from maskwright.storage import PathLike

Paths: TypeAlias = PathLike | Sequence[PathLike]
_Settings = TypeVar("_Settings")
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclass(frozen=True)
class Option:
    name: str
    type: type  # int, float, bool or str
    help: str
    repeats: bool = False
    negatable: bool = False  # a switch whose default is not always off
    is_path: bool = False

    def checked(self, value: Any) -> Any:
        if not self.repeats:
            return self._one(value)
        many = isinstance(value, Sequence) and not isinstance(value, str)
        return [self._one(item) for item in (value if many else [value])]

    def _one(self, value: Any) -> object:
        if self.type is str and isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if self.type is bool and isinstance(value, bool):
            return value
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if (
            number
            and abs(value) < 1e300
            and self.type in (int, float)
            and (self.type is float or value == int(value))
        ):
            return self.type(value)
        raise InputError(f"{flag(self.name)} must be {_KINDS[self.type]}, not {value!r}")


def declared(options: type) -> dict[str, Option]:
    found = {}
    for name, hint in get_type_hints(options, include_extras=True).items():
        kind, text = get_args(hint)
        repeats = get_origin(kind) is Sequence
        kind = get_args(kind)[0] if repeats else kind
        negatable, is_path = kind == bool | None, kind == PathLike
        plain = bool if negatable else str if is_path else kind
        found[name] = Option(name, plain, text, repeats, negatable, is_path)
    return found


def checked(given: Mapping[str, object], options: type) -> dict[str, Any]:
    """The options that were set, as plain values."""
    known = declared(options)
    for name in given:
        require(name in known, f"unknown setting {name!r}" + suggestion(name, known))
    values = {name: known[name].checked(v) for name, v in given.items() if v is not None}
    require_seed(values.get("seed", 0))
    return {name: value for name, value in values.items() if value != []}


def require_seed(seed: int) -> None:
    require(seed >= 0, f"--seed must be 0 or more, not {seed}")


def read_toml(config: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(config).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{config}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{config}: is not valid TOML: {first_line(error)}") from None


def option_names(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {"from_" if key == "from" else key.replace("-", "_"): v for key, v in keys.items()}


def read_config(config: PathLike, options: type) -> dict[str, Any]:
    named = option_names(read_toml(config))
    try:
        return checked(named, options)
    except InputError as error:
        raise InputError(f"{config}: {error}") from None


def settings_from(values: Mapping[str, Any], settings: type[_Settings]) -> _Settings:
    """The dataclass, built from those of the values that are its fields."""
    names = [field.name for field in fields(settings)]  # type: ignore[arg-type]
    return settings(**{name: values[name] for name in names if name in values})


def as_paths(paths: Paths) -> list[Path]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    require(all(map(os.fspath, listed)), "a path is empty")
    return [Path(path).expanduser() for path in listed]


def as_path(path: PathLike) -> Path:
    return as_paths(path)[0]


def refuse_given(given: Mapping[str, Any], names: Iterable[str], because: str) -> None:
    for name in names:
        require(name not in given, f"{flag(name)} cannot be set, since {because}")
