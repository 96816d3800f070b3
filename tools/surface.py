"""Lists what a script may rely on in the `weft` command and the Python client, a promise to a line."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cached_property
from unittest.mock import Mock

import click

import intents
from controller.cli.main import main as weft
from intents.client import errors


def surface_promises() -> set[str]:
    public = {name: getattr(intents, name) for name in intents.__all__}
    public |= {
        f"errors.{name}": each
        for name, each in vars(errors).items()
        if inspect.isclass(each) and issubclass(each, intents.ApiError)
    }
    client = intents.Client.__new__(intents.Client)
    client.connection = Mock()
    for name, member in vars(intents.Client).items():
        if isinstance(member, cached_property):
            public[f"Client.{name}"] = type(getattr(client, name))
    promises = set(command_promises("weft", weft))
    for name, each in public.items():
        promises.update(python_promises(name, each))
    return promises


def command_promises(name: str, command: click.Command) -> Iterator[str]:
    needed = [each.human_readable_name for each in command.params if each.required]
    yield f"{name}: {_needs(needed)}"
    # An argument may become optional, as long as it is still taken.
    for parameter in command.params:
        if isinstance(parameter, click.Argument) and not parameter.required:
            needed.append(parameter.human_readable_name)
            yield f"{name}: {_needs(needed)}"
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            value = "" if parameter.is_flag else " VALUE"
            yield from (f"{name} {flag}{value}" for flag in (*parameter.opts, *parameter.secondary_opts))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            if inner := command.get_command(context, word):
                yield from command_promises(f"{name} {word}", inner)


def python_promises(name: str, thing: object) -> Iterator[str]:
    yield name
    if inspect.isfunction(thing):
        yield from call_promises(name, thing)
    elif inspect.isclass(thing) and issubclass(thing, Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in thing)
    elif inspect.isclass(thing):
        if dataclasses.is_dataclass(thing):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
        yield from (f"{name}.{field}" for field in getattr(thing, "_fields", ()))
        for attribute, member in vars(thing).items():
            if attribute == "__init__" and not name.startswith("Client."):
                yield from call_promises(name, member)
            elif not attribute.startswith("_"):
                yield from python_promises(
                    f"{name}.{attribute}", member if inspect.isfunction(member) else None
                )


def call_promises(name: str, function: Callable[..., object]) -> Iterator[str]:
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{name}: {_needs([each.name for each in named if each.default is each.empty])}"
    for position, each in enumerate(named):
        yield f"{name}({each.name}=)"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name}({each.name} at {position})"


def _needs(names: list[str]) -> str:
    return f"needs {', '.join(sorted(names)) or 'nothing'}"
