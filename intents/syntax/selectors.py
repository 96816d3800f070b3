"""Label selectors, as in Kubernetes: `rack=r1`, `rack!=r2`, `pod in (a, b)`, `pod notin (c)`, `!drained`.

Commas join requirements, and all must hold. A bare key, which requires that the label exists, counts only
beside another requirement: alone it is the name of a host or a group.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from intents.errors import InputError, quoted

_WORD = r"[^\s,=!()]+"
_EQUALITY = re.compile(rf"({_WORD})\s*(==?|!=)([^,=!()]*)")
_MEMBERSHIP = re.compile(rf"({_WORD})\s+(in|notin|not\s+in)\s*\(([^()]+)\)", re.IGNORECASE)
_EXISTENCE = re.compile(rf"(!?)\s*({_WORD})")


class Requirement(NamedTuple):
    key: str
    # None is any value.
    values: frozenset[str] | None
    negated: bool

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        return (value is not None and (self.values is None or value in self.values)) != self.negated


def is_selector(expression: str) -> bool:
    return re.search(r"[=!]|\s(?:not)?in\s*\(", expression, re.IGNORECASE) is not None


def parse_selector(expression: str) -> tuple[Requirement, ...]:
    parts = re.findall(r"(?:\([^()]*\)|[^,(]+|\()+", expression)
    return tuple(_requirement(part.strip()) for part in parts if part.strip())


def _requirement(text: str) -> Requirement:
    if match := _EQUALITY.fullmatch(text):
        return Requirement(match[1], frozenset({_value(match[3])}), match[2] == "!=")
    if match := _MEMBERSHIP.fullmatch(text):
        return Requirement(match[1], frozenset(map(_value, match[3].split(","))), match[2].lower() != "in")
    if match := _EXISTENCE.fullmatch(text):
        return Requirement(match[2], None, bool(match[1]))
    raise InputError(
        f"{quoted(text)} is not a label requirement such as rack=r1, rack!=r2 or rack in (r1, r2)"
    )


def _value(text: str) -> str:
    return text.strip().strip("\"'")
