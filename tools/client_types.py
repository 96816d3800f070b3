"""Lists the types that `Client` takes and returns, and all that they hold, a promise to a line.

Each member of a union has its own line, so it may gain members, but what comes back may not gain None.
"""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property
from importlib import import_module
from itertools import product
from types import ModuleType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tools.surface import call_promises


def type_promises(client: type, recorded: Iterable[str] = ()) -> set[str]:
    """A type may move, as long as each import among the `recorded` promises still finds it."""
    walk = _Walk(client.__module__.partition(".")[0])
    walk.client("Client", client)
    types = {kind for kind, _ in walk.seen}
    for line in recorded:
        if place := re.fullmatch(r"from (\S+) import (\w+)", line):
            with suppress(ImportError, AttributeError):
                if getattr(import_module(place[1]), place[2]) in types:
                    walk.promises.add(line)
    return walk.promises


class _Walk:
    def __init__(self, package: str) -> None:
        self.package = package
        self.promises: set[str] = set()
        self.seen: set[tuple[type, bool]] = set()

    def client(self, name: str, kind: type) -> None:
        for attribute, member in inspect.getmembers(kind):
            if isinstance(member, cached_property):
                self.client(f"{name}.{attribute}", _hints(member.func)["return"])
            elif attribute == "__init__" and name == "Client":
                self.function(name, member)
            elif not attribute.startswith("_"):
                self.member(f"{name}.{attribute}", member)

    def member(self, name: str, member: object) -> None:
        if isinstance(member, property):
            self.gives(f"{name} is", _hints(member.fget)["return"])
        elif inspect.isfunction(member) or inspect.ismethod(member):
            self.function(name, member)

    def function(self, name: str, function: Any) -> None:
        self.promises.update(call_promises(name, function))
        for parameter, hint in _hints(function).items():
            if parameter == "return":
                self.gives(f"{name} returns", hint)
            else:
                self.promises.update(f"{name}({parameter}) takes {form}" for form in self.forms(hint, True))

    def gives(self, subject: str, hint: Any, taken: bool = False) -> None:
        forms = self.forms(hint, taken)
        self.promises.update(f"{subject} {form}" for form in forms)
        if "None" not in forms and not taken:
            self.promises.add(f"{subject} something, never None")

    def forms(self, hint: Any, taken: bool) -> list[str]:
        """A hint written without unions or modules, in each way that it can be."""
        origin, arguments = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            return [form for each in arguments for form in self.forms(each, taken)]
        if origin is Literal:
            return list(map(repr, arguments))
        if origin or isinstance(hint, list):
            inner = product(*(self.forms(each, taken) for each in (arguments if origin else hint)))
            return [f"{origin.__name__ if origin else ''}[{', '.join(each)}]" for each in inner]
        if hint in (None, type(None), ...):
            return ["..." if hint is ... else "None"]
        if inspect.isclass(hint) and hint.__module__.partition(".")[0] == self.package:
            self.own_type(hint, taken)
        return [hint.__name__]

    def own_type(self, kind: type, taken: bool) -> None:
        if (kind, taken) in self.seen:
            return
        self.seen.add((kind, taken))
        name = kind.__name__
        self.promises.add(f"from {kind.__module__} import {name}")
        if getattr(sys.modules[self.package], name, None) is kind:
            self.promises.add(f"from {self.package} import {name}")
        self.promises.update(
            f"{name} is a {base.__name__}" for base in (str, int, tuple, Enum) if issubclass(kind, base)
        )
        if issubclass(kind, Enum):
            self.promises.update(f"{name}.{key} = {each.value!r}" for key, each in kind.__members__.items())
            return
        if dataclasses.is_dataclass(kind):
            self.promises.add(f"{name} is a dataclass")
        # Callers unpack a tuple, but build only what they hand in.
        if fields := getattr(kind, "_fields", ()):
            self.promises.update(f"{name}[{place}] is {field}" for place, field in enumerate(fields))
        if taken:
            self.promises.update(call_promises(name, kind))
        for field, hint in _hints(kind).items():
            if not field.startswith("_"):
                self.gives(f"{name}.{field} is", hint, taken)
        for attribute, member in inspect.getmembers(kind):
            if not attribute.startswith("_"):
                self.member(f"{name}.{attribute}", member)


def _hints(thing: Any) -> dict[str, Any]:
    return get_type_hints(thing, localns=_names_for_hints(sys.modules[thing.__module__]))


@cache
def _names_for_hints(module: ModuleType) -> dict[str, Any]:
    """A module's names, with those that it imports only under TYPE_CHECKING."""
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body if "TYPE_CHECKING" in names else ():
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(ast.Module(node.body, [])), names)
    return names
