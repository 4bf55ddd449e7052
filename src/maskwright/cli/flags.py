"""Turning the declared options into a command's flags."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any, TypeAlias

import typer

from maskwright.errors import InputError, flag
from maskwright.options import finetuning as finetune_options
from maskwright.options import inference as use_options
from maskwright.options import pretraining as corpus_options
from maskwright.options import studies as study_options
from maskwright.options.parsing import Option, declared

_Command: TypeAlias = Callable[..., None]
_PLACEHOLDERS = {int: "N", float: "X", str: "NAME"}


def with_flags(options: type) -> Callable[[_Command], _Command]:
    """Shows typer a parameter for each option, in place of the command's `**flags`."""

    def decorate(command: _Command) -> _Command:
        own = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in own if parameter.kind != parameter.VAR_KEYWORD]
        panels = _panels(options)
        # The command's own options come before the groups that it shares.
        ordered = sorted(
            declared(options).values(), key=lambda o: panels[o.name] != options.__doc__
        )
        parameters += [_parameter(option, panels[option.name]) for option in ordered]

        @wraps(command)
        def with_numbers(**given: Any) -> None:
            command(**_parsed(given, options))

        with_numbers.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_numbers.__annotations__ = {p.name: p.annotation for p in parameters}
        return with_numbers

    return decorate


def _parsed(flags: Mapping[str, Any], options: type) -> dict[str, Any]:
    """Numbers come as text, so that 5e6 is a whole number and 3,1 a list."""
    known = declared(options)
    values: dict[str, Any] = {}
    for name, value in flags.items():
        option = known.get(name)
        if value is None or option is None or option.type not in (int, float):
            values[name] = value
        elif option.repeats:
            values[name] = [_number(name, part) for item in value for part in item.split(",")]
        else:
            values[name] = _number(name, value)
    return values


def _number(name: str, text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(f"{flag(name)} must be a number, not {text!r}") from None


def _panels(options: type) -> dict[str, str | None]:
    """An option is listed under the docstring of the first of the command's groups that has it."""
    panels: dict[str, str | None] = {}
    modules = corpus_options, use_options, finetune_options, study_options
    for group in (group for module in modules for group in vars(module).values()):
        is_group = isinstance(group, type) and issubclass(group, dict)
        if is_group and group.__annotations__.items() <= options.__annotations__.items():
            panels = dict.fromkeys(group.__annotations__, group.__doc__) | panels
    return panels


def _parameter(option: Option, panel: str | None) -> inspect.Parameter:
    name = flag(option.name)
    declaration = typer.Option(
        f"{name}/--no-{name[2:]}" if option.negatable else name,
        help=option.help,
        metavar="PATH" if option.is_path else _PLACEHOLDERS.get(option.type),
        rich_help_panel=panel,
        show_default=False,
    )
    kind: Any = list[str] if option.repeats else bool if option.type is bool else str
    annotation: Any = Annotated[kind | None, declaration]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
