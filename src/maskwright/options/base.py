"""Options as frozen dataclasses. One field is a flag, a TOML key and a Python argument.

A field is `name: Annotated[type, "help"] = default`. A default of None means that it depends on
the model, the data or the machine. A class's docstring is its heading in `--help`.
"""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, fields
from functools import cache
from types import NoneType
from typing import Any, TypeAlias, TypeVar, dataclass_transform, get_args, get_origin

from maskwright.locations import ModelHolder
from maskwright.storage import PathLike

Paths: TypeAlias = PathLike | Sequence[PathLike]
Data: TypeAlias = PathLike | Iterable[Any] | Sized  # a file or folder, or rows in memory
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Settings = TypeVar("_Settings")


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Options:
    """Makes each subclass a frozen dataclass with keyword-only fields."""

    def __init_subclass__(cls) -> None:
        # Generating `__repr__` and `__eq__` for every group would slow `--help` down.
        dataclass(cls, frozen=True, kw_only=True, repr=False, eq=False)

    def __repr__(self) -> str:
        changed = ", ".join(f"{name}={value!r}" for name, value in self.given().items())
        return f"{type(self).__name__}({changed})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def given(self, group: "type[Options] | None" = None) -> dict[str, Any]:
        """Returns the options that differ from their defaults, of all or of one group."""
        return {
            one.name: value
            for one in fields(group or self)  # type: ignore[arg-type]
            if (value := getattr(self, one.name)) is not one.default
            and (one.default is None or value != one.default)
        }

    def into(self, settings: type[_Settings], **changes: Any) -> _Settings:
        """Builds another dataclass from the fields that the two share, where they are set."""
        names = (one.name for one in fields(settings))  # type: ignore[arg-type]
        shared = {name: value for name in names if (value := vars(self).get(name)) is not None}
        return settings(**shared | changes)


@dataclass(frozen=True)
class Option:
    """What one field declares."""

    name: str
    hint: Any
    help: str
    default: Any
    heading: str | None

    @property
    def types(self) -> set[Any]:
        return set(_members(self.hint)) - {NoneType}

    @property
    def repeats(self) -> bool:
        return any(get_origin(one) is Sequence for one in (self.hint, *get_args(self.hint)))

    @property
    def is_path(self) -> bool:
        return os.PathLike[str] in self.types

    @property
    def takes_objects(self) -> bool:
        """Whether Python may give rows or a loaded model in place of a path."""
        return not self.types.isdisjoint({Sized, ModelHolder})

    @property
    def type(self) -> type:
        return next((kind for kind in (bool, int, float) if self.types == {kind}), str)


def _members(hint: Any) -> Iterable[Any]:
    if get_args(hint) and get_origin(hint) not in (os.PathLike, Iterable):
        return (member for inner in get_args(hint) for member in _members(inner))
    return [hint]


def declared(options: type[Options]) -> dict[str, Option]:
    """Returns every option of a class: its own, and then those of its bases, by heading."""
    order = options.__mro__
    headings = [group.__doc__ for group in order]
    # Under one heading, the most basic group comes first.
    groups = sorted(order, key=lambda g: (headings.index(g.__doc__), -order.index(g)))
    return _declared(tuple(groups))


@cache
def _declared(groups: tuple[type, ...]) -> dict[str, Option]:
    found: dict[str, Option] = {}
    for group in groups:
        for name, annotation in inspect.get_annotations(group).items():
            (hint, text), default = get_args(annotation), getattr(group, name)
            if default not in (None, ()) and default is not False:
                text += f" Default {default}."
            found.setdefault(name, Option(name, hint, text, default, group.__doc__))
    return found


def takes(options: type[Options]) -> Callable[[_Function], _Function]:
    """Lists a function's `**options` in its signature and docstring, where `help()` finds them."""

    def decorate(function: _Function) -> _Function:
        signature, listed = inspect.signature(function), declared(options).values()
        own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
        kind = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(one.name, kind, default=one.default) for one in listed]
        function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        lines = "\n".join(f"{one.name}: {one.help}" for one in listed)
        lines = lines.replace("Repeat ", "Give a list ")  # only a flag can be repeated
        function.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:\n{textwrap.indent(lines, '  ')}"
        return function

    return decorate
