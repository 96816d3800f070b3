"""Host lists in which `*` stands for any text, as an overlay names nodes and interfaces."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import fnmatchcase

from intents.errors import InputError
from intents.syntax import hostlist

MAX_WILDCARDS = 256


class NamePattern:
    def __init__(self, expression: str) -> None:
        names = hostlist.expand(expression)
        self.exact = [name for name in names if "*" not in name]
        self.wildcards = [name for name in names if "*" in name]
        if len(self.wildcards) > MAX_WILDCARDS:
            raise InputError(f"at most {MAX_WILDCARDS} names in a list may have a *")

    def among(self, names: Collection[str]) -> list[str]:
        """The names that it matches. Those that it spells out come first, in its order."""
        found = [name for name in self.exact if name in names]
        for wildcard in self.wildcards:
            found += [name for name in names if fnmatchcase(name, wildcard)]
        return list(dict.fromkeys(found))
