"""Shared CLI arguments, and the conversion of declared options to flags."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any, TypeAlias

import typer

from maskwright.errors import InputError, flag
from maskwright.options.base import Option, Options, declared
from maskwright.options.parsing import with_paths

Corpus = Annotated[
    list[str], typer.Argument(metavar="CORPUS...", help="Files, folders or prepared corpora.")
]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A hub name, model folder, run folder or checkpoint.")
]
Out = Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder for the result.")]
Tokenizer = Annotated[str, typer.Option(metavar="MODEL", help="A model or a tokenizer folder.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Decides what is drawn.")]
Config = Annotated[
    str | None, typer.Option(metavar="FILE.toml", help="Settings; flags win over them.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A file or folder of texts.")]
Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace what this command wrote in --out, and start afresh."),
]


_Command: TypeAlias = Callable[..., None]
_SECOND_SPELLINGS = {"--start": ["--init"]}  # torchrun takes the first for its own --start-method
_PLACEHOLDERS = {int: "N", float: "X", str: "NAME"}


def with_flags(options: type[Options]) -> Callable[[_Command], _Command]:
    """Replaces a command's `**flags` with one Typer parameter per declared option."""

    def decorate(command: _Command) -> _Command:
        own = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in own if parameter.kind != parameter.VAR_KEYWORD]
        parameters += map(_parameter, declared(options).values())

        @wraps(command)
        def with_numbers(**flags: Any) -> None:
            command(**with_paths(_with_numbers(flags, options), options))

        with_numbers.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_numbers.__annotations__ = {p.name: p.annotation for p in parameters}
        return with_numbers

    return decorate


def _with_numbers(flags: Mapping[str, Any], options: type[Options]) -> dict[str, Any]:
    """Parses numeric flags. They arrive as text, so that 5e6 can be an integer and 3,1 a list."""
    known, values = declared(options), dict(flags)
    for name, value in flags.items():
        if value is None or name not in known or known[name].type not in (int, float):
            continue
        if known[name].repeats:
            values[name] = [_number(name, part) for item in value for part in item.split(",")]
        else:
            values[name] = _number(name, value)
    return values


def _number(name: str, text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(f"{flag(name)} must be a number, not {text!r}") from None


def _parameter(option: Option) -> inspect.Parameter:
    name, is_switch = flag(option.name), option.type is bool
    declaration = typer.Option(
        f"{name}/--no-{name[2:]}" if is_switch and option.default is None else name,
        *_SECOND_SPELLINGS.get(name, ()),
        help=option.help,
        metavar="PATH" if option.is_path else _PLACEHOLDERS.get(option.type),
        rich_help_panel=option.heading,
        show_default=False,
    )
    kind: Any = list[str] if option.repeats else bool if is_switch else str
    annotation: Any = Annotated[kind | None, declaration]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
